//! The status of the whole cluster.

use axum::Json;
use axum::extract::State;
use berth_model::access::{MemberRole, Role};
use berth_model::api::{GatewayStatus, RaftRole, SchedulerStatus, Status};
use berth_model::state::Automation;
use berth_model::units::Timestamp;
use berth_policy::View;
use berth_wire::clock::{steady_now, wall_now};

use super::{ApiResult, Caller, Shared};
use crate::node::{Inner, Node};
use crate::status;

const ENDED_JOBS_SHOWN: usize = 3;

pub async fn status(State(api): Shared, caller: Caller) -> ApiResult<Status> {
    caller.require(Role::Read)?;
    let (now, inner) = (steady_now(), api.node.lock());
    let (schedulers, mut warnings) = (schedulers(&inner), local_warnings(&api.node, &inner, now));
    let view = inner.core.view(now);
    let (state, seen) = (view.state.clone(), view.seen.clone());
    // The rest grows with the fleet, and must not hold up Raft.
    drop(inner);

    let view = View { state: &state, seen: &seen, now };
    let gateways = state.members.iter().filter(|(_, member)| member.role == MemberRole::Gateway);
    let gateways = gateways.map(|(id, member)| GatewayStatus {
        name: member.name.clone(),
        state: status::presence(view.gateways().any(|(heard, _)| heard == *id)),
    });
    let hosts = state.hosts.iter().map(|(id, host)| status::host(view, *id, host, &caller.grant));
    let (mut gateways, mut hosts): (Vec<_>, Vec<_>) = (gateways.collect(), hosts.collect());
    gateways.sort_by(|a, b| a.name.cmp(&b.name));
    hosts.sort_by(|a, b| (&a.zone, &a.name).cmp(&(&b.zone, &b.name)));
    let readable =
        state.deployments.iter().filter(|(key, _)| caller.grant.allows(Role::Read, &key.project));
    warnings.extend(cluster_warning(view).map(String::from));
    Ok(Json(Status {
        stale: caller.stale,
        time: wall_now(),
        epoch: state.stamp.epoch,
        version: state.version,
        automation: state.automation,
        undeploy_after_seconds: state.undeploy_after.map(|limit| limit.as_secs()),
        warnings,
        schedulers,
        gateways,
        hosts,
        deployments: readable.map(|(key, each)| status::deployment(view, key, each)).collect(),
        jobs: status::jobs(
            &state,
            |key| caller.grant.allows(Role::Read, &key.project),
            ENDED_JOBS_SHOWN,
        ),
    }))
}

fn schedulers(inner: &Inner) -> Vec<SchedulerStatus> {
    let consensus = inner.core.consensus();
    let all = consensus.state().schedulers.iter().map(|(id, record)| SchedulerStatus {
        name: consensus.state().members[id].name.clone(),
        address: record.address.to_string(),
        role: match consensus.leader() {
            Some(leader) if leader == *id => RaftRole::Leader,
            _ if consensus.image().voters.contains(&id.0) => RaftRole::Follower,
            _ => RaftRole::Learner,
        },
        reachable: inner.peers.reaches(*id),
    });
    let mut all: Vec<_> = all.collect();
    all.sort_by(|a, b| a.address.cmp(&b.address));
    all
}

/// What only the scheduler that answers knows.
fn local_warnings(node: &Node, inner: &Inner, now: Timestamp) -> Vec<String> {
    let members = &inner.core.consensus().state().members;
    let clones = node.claims.refused(now).into_iter().filter_map(|(id, from)| {
        let member = members.get(&id)?;
        Some(format!(
            "a copy of {} {} at {from} was refused, and told to stop",
            member.role, member.name
        ))
    });
    clones.chain(inner.disk_fault.clone()).collect()
}

fn cluster_warning(view: View) -> Option<&'static str> {
    match view.state.automation {
        Automation::Paused => Some("nothing scales, moves or deploys until `berth cluster resume`"),
        Automation::Restored => Some(
            "the cluster was restored; hosts and gateways carry on as they were until `berth cluster resume`",
        ),
        Automation::Running => berth_policy::is_braked(view).then_some(
            "most hosts are silent, so none is given up on; remove any that are gone for good",
        ),
    }
}
