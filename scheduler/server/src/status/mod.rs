//! Builds the native API's view of hosts and deployments.

mod hosts;
mod jobs;

use berth_model::api::{
    DeployedModelStatus, DeploymentState, DeploymentStatus, Presence, ReplicaState, ReplicaStatus,
    ResizeStatus, SetbackStatus, StartupStatus,
};
use berth_model::ids::{Address, Key};
use berth_model::report::{Condition, ReplicaUse};
use berth_model::state::{Deployment, Phase, Replica, Stage};
use berth_model::units::{Amount, Load};
use berth_policy::View;

pub use self::hosts::host;
pub use self::jobs::{job, jobs};

pub fn presence(heard: bool) -> Presence {
    if heard { Presence::Ready } else { Presence::Suspect }
}

pub fn deployment<'a>(view: View<'a>, key: &Key, deployment: &'a Deployment) -> DeploymentStatus {
    let (state, failure) = match &deployment.phase {
        Phase::Deploying { .. } => (DeploymentState::Deploying, None),
        Phase::Deployed => (DeploymentState::Deployed, None),
        Phase::RolledBack(failure) => (DeploymentState::RolledBack, Some(failure.clone())),
        Phase::Failed(failure) => (DeploymentState::Failed, Some(failure.clone())),
        Phase::Deleting => (DeploymentState::Deleting, None),
        Phase::Undeployed(_) => (DeploymentState::Undeployed, None),
    };
    let explanation = berth_policy::explain(view, key, deployment);
    let mut replicas: Vec<_> = view.state.replicas_of(deployment).collect();
    replicas.sort_by_key(|replica| replica.created);
    let uses: Vec<_> = replicas.iter().filter_map(|replica| view.usage(replica)).collect();
    let mean = |reading: fn(&ReplicaUse) -> Option<Load>| {
        Load::mean(uses.iter().filter_map(|usage| reading(usage))).map(Load::as_percent)
    };
    let resizes = deployment.resizes.iter().map(|resize| ResizeStatus {
        seconds_ago: view.now.since(resize.at).as_secs(),
        from: resize.from,
        to: resize.to,
        reason: resize.reason.clone(),
    });
    let setbacks =
        berth_policy::recent_setbacks(view, deployment).map(|(host, it)| SetbackStatus {
            host: view.state.hosts[&host].name.clone(),
            count: it.count,
            cause: it.cause.clone(),
            seconds_ago: view.now.since(it.at).as_secs(),
            retry_seconds: berth_policy::retry_at(it).since(view.now).as_secs_f64().ceil() as u64,
        });
    let sample = view.sample(key, deployment);
    let (flow, rounded) =
        (Some(sample.flow).filter(|it| it.complete), |it| Amount::of(it).as_f64());
    DeploymentStatus {
        name: key.name.clone(),
        project: key.project.clone(),
        state,
        generation: deployment.generation,
        min: explanation.min,
        max: explanation.max,
        required: Some(explanation.required),
        desired: deployment.desired,
        ready: uses.len() as u32,
        pending: explanation.pending.as_ref().map_or(0, |pending| pending.count),
        cpu_percent: mean(|usage| usage.cpu),
        gpu_percent: mean(|usage| usage.gpu),
        requests_per_second: flow.map(|flow| rounded(flow.arrived)),
        running: flow.map(|flow| rounded(flow.running)),
        waiting: flow.map(|flow| flow.waiting_now),
        metrics: sample.custom.into_iter().map(|(name, total)| (name, total.known())).collect(),
        startup_seconds: deployment.past.usual_startup().map(|took| took.as_secs_f64()),
        reason: explanation.count,
        steps: explanation.steps,
        pending_reason: explanation.pending.map(|pending| pending.reason),
        failure,
        warnings: explanation.warnings,
        resizes: resizes.collect(),
        setbacks: setbacks.collect(),
        replicas: replicas.into_iter().map(|each| replica(view, deployment, each)).collect(),
        deployed_model: deployed_model(view, key, deployment),
    }
}

fn deployed_model(view: View, key: &Key, deployment: &Deployment) -> Option<DeployedModelStatus> {
    let listing = deployment.listing()?;
    let endpoint = view.state.endpoints.get(&key.sibling(&deployment.endpoint));
    let share = endpoint.and_then(|it| it.traffic.iter().find(|(name, _)| *name == key.name));
    Some(DeployedModelStatus {
        endpoint: deployment.endpoint.clone(),
        id: listing.id.clone(),
        model: deployment.model.clone(),
        model_version: listing.model_version,
        traffic_percent: share.map_or(0, |(_, percent)| *percent),
    })
}

fn replica(view: View, deployment: &Deployment, replica: &Replica) -> ReplicaStatus {
    let (life, usage) = (view.report(replica).map(|report| &report.life), view.usage(replica));
    let host = &view.state.hosts[&replica.host];
    let unreachable = view.gateways().find_map(|(id, report)| {
        let (trouble, gateway) =
            (report.unreachable.get(&replica.id)?, view.state.members.get(&id)?);
        Some(format!("{} {} cannot reach it at {trouble}", gateway.role, gateway.name))
    });
    let host_is_silent = view.host(replica.host).is_none();
    let condition = life.map(|life| &life.condition);
    let state = match condition {
        _ if host.lost => ReplicaState::Lost,
        _ if replica.is_stopping() => ReplicaState::Stopping,
        _ if host_is_silent => ReplicaState::Unknown,
        _ if usage.is_some() => ReplicaState::Ready,
        None if replica.stage != Stage::Starting => ReplicaState::Unknown,
        Some(Condition::Draining) => ReplicaState::Stopping,
        Some(Condition::Unhealthy) => ReplicaState::Unhealthy,
        Some(Condition::BackingOff | Condition::Broken | Condition::Unprepared) => {
            ReplicaState::Crashed
        }
        Some(
            Condition::Waiting(_)
            | Condition::Preparing(_)
            | Condition::Starting
            | Condition::Ready,
        )
        | None => ReplicaState::Starting,
    };
    let problem = match condition {
        _ if host_is_silent => Some("its host is not reporting".into()),
        Some(Condition::Waiting(shortage)) => Some(format!("waiting, because {shortage}")),
        _ => {
            life.and_then(|life| Some(life.last_failure.as_ref()?.message.clone())).or(unreachable)
        }
    };
    ReplicaStatus {
        id: replica.id.clone(),
        state,
        host: host.name.clone(),
        zone: view.state.zone_of(replica).clone(),
        devices: replica
            .booking
            .claims
            .iter()
            .filter_map(|claim| host.inventory.device_of(claim))
            .cloned()
            .collect(),
        pid: life.and_then(|life| life.pid),
        address: match replica.stage {
            Stage::Routed { port } => {
                Some(Address { host: host.inventory.address.clone(), port }.to_string())
            }
            _ => None,
        },
        outdated: replica.template != deployment.version.template,
        age_seconds: view.now.since(replica.created).as_secs(),
        restarts: life.map_or(0, |life| life.restarts),
        cpu_percent: usage.and_then(|usage| usage.cpu).map(Load::as_percent),
        gpu_percent: usage.and_then(|usage| usage.gpu).map(Load::as_percent),
        gpu_memory_bytes: view.report(replica).and_then(|it| Some(it.usage.gpu_memory?.0)),
        progress: match condition {
            Some(Condition::Preparing(text)) if !replica.is_stopping() => Some(text.clone()),
            _ => None,
        },
        startup: life.and_then(|life| life.startup).map(|took| StartupStatus {
            pull_seconds: took.pull.as_secs_f64(),
            fetch_seconds: took.fetch.as_secs_f64(),
            load_seconds: took.load.as_secs_f64(),
        }),
        reason: replica.reason.clone(),
        problem,
    }
}
