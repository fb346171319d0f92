//! Models, endpoints and deployed models, as Vertex AI shows them.

use std::collections::BTreeMap;

use berth_model::api::{DeploymentStatus, Factor, ReplicaState};
use berth_model::edit::About;
use berth_model::ids::Key;
use berth_model::spec::{Check, MetricSource, Model};
use berth_model::state::{Deployment, Endpoint, Phase, State};

use super::container::{HOST_PROCESS, Runnable};
use super::resources::{EndpointName, FoundModel, ModelName};
use super::values::{from_annex, show_duration, show_time};
use super::{machines, scaling};
use crate::error::Result;
use crate::names::Parent;
use crate::pb;
use crate::pb::model::DeploymentResourcesType;

const PROBLEMS_SHOWN: usize = 3;

/// Readings, which are not part of the state.
pub type Statuses<'a> = &'a (dyn Fn(&Key) -> Option<DeploymentStatus> + Sync);

/// Of what all versions share, and of the version. They go by content, so that a client's copy is
/// not outdated by a new version or a moved alias.
pub fn etags(found: &FoundModel) -> [String; 2] {
    [&found.model.about, &found.version().about].map(tag)
}

/// Of its traffic, and of the rest, so that a deploy does not outdate a change of labels.
pub fn endpoint_etags(endpoint: &Endpoint) -> [String; 2] {
    let rest = endpoint.details.as_ref().map(|it| (&it.about, it.serving));
    [tag(&endpoint.traffic), tag(rest)]
}

fn tag(content: impl serde::Serialize) -> String {
    format!("{:08x}", crc32fast::hash(serde_json::json!(content).to_string().as_bytes()))
}

pub fn labels(found: &FoundModel) -> BTreeMap<String, String> {
    let mut labels = found.model.about.labels.clone();
    labels.extend(found.version().about.labels.clone());
    labels
}

pub fn model(state: &State, found: &FoundModel, names_version: bool) -> Result<pb::Model> {
    let (model, version) = (&found.model, found.version());
    let ModelName { parent, key, .. } = &found.name;
    let kept = match found.runnable(state)? {
        Runnable::Uploaded(kept) => *kept,
        Runnable::OfSpec(template) => {
            pb::Model { container_spec: Some(container_spec(template.model)), ..Default::default() }
        }
    };
    let users = state.deployments_in(&key.project).filter(|(user, it)| {
        let is_listed = || {
            let endpoint = state.endpoints.get(&key.sibling(&it.endpoint));
            endpoint.is_some_and(|at| at.shares().any(|(name, _)| *name == user.name))
        };
        it.model == key.name && model_version(it) == version.number && is_listed()
    });
    let users = users.map(|(_, it)| {
        let details = state.endpoint_details(&key.sibling(&it.endpoint));
        let location = details.map_or(&parent.location, |details| &details.location).clone();
        let at = EndpointName::of(&Parent { location, ..parent.clone() }, &it.endpoint);
        pb::DeployedModelRef { endpoint: at.to_string(), deployed_model_id: it.id().to_string() }
    });
    let number = version.number.to_string();
    Ok(pb::Model {
        name: ModelName { version: names_version.then(|| number.clone()), ..found.name.clone() }
            .to_string(),
        display_name: model.about.display_name.clone(),
        description: model.about.description.clone(),
        labels: labels(found),
        etag: etags(found).concat(),
        create_time: show_time(model.created),
        update_time: show_time(model.updated),
        version_id: number,
        version_aliases: version.aliases.clone(),
        version_description: version.about.description.clone(),
        version_create_time: show_time(version.created),
        version_update_time: show_time(version.updated),
        // With automatic resources here too, the SDK would drop `spot`, `required_replica_count`
        // and a min of 0 from any deploy that names no machine.
        supported_deployment_resources_types: vec![
            DeploymentResourcesType::DedicatedResources.into(),
        ],
        supported_input_storage_formats: vec!["jsonl".into(), "csv".into()],
        supported_output_storage_formats: vec!["jsonl".into()],
        deployed_models: users.collect(),
        ..kept
    })
}

/// Without variables and artifacts, which a spec's author does not expect every reader to see.
fn container_spec(model: Model) -> pb::ModelContainerSpec {
    let container = model.container.as_ref();
    let port = container.map(|it| pb::Port { container_port: it.port.into() });
    pb::ModelContainerSpec {
        image_uri: container.map_or(HOST_PROCESS, |it| &it.image).into(),
        ports: port.into_iter().collect(),
        predict_route: model.predict_route().into(),
        health_route: if let Check::Http(path) = model.probes.ready.check {
            path
        } else {
            String::new()
        },
        command: model.command,
        args: model.args,
        ..Default::default()
    }
}

/// Without its deployed models, its traffic and whether it is dedicated.
pub fn bare_endpoint(state: &State, name: &EndpointName) -> Result<pb::Endpoint> {
    let endpoint = name.find(state)?;
    let (About { display_name, description, labels }, created, updated) =
        name.about(state, endpoint);
    let details = endpoint.details.as_ref();
    let timeout = show_duration(details.and_then(|it| it.serving.inference_timeout));
    Ok(pb::Endpoint {
        name: name.to_string(),
        display_name,
        description,
        labels,
        etag: endpoint_etags(endpoint).concat(),
        create_time: show_time(created),
        update_time: show_time(updated),
        client_connection_config: timeout
            .map(|it| pb::ClientConnectionConfig { inference_timeout: Some(it) }),
        ..Default::default()
    })
}

pub fn endpoint(state: &State, name: &EndpointName, statuses: Statuses) -> Result<pb::Endpoint> {
    let (endpoint, mut shown) = (name.find(state)?, bare_endpoint(state, name)?);
    let listed = endpoint.details.as_ref().map(|details| &details.deployments[..]);
    for deployment in listed.unwrap_or(std::slice::from_ref(&name.key.name)) {
        let model = deployed_model(state, &name.parent, &name.key.sibling(deployment), statuses)?;
        let share = endpoint.traffic.iter().find(|(named, _)| named == deployment);
        shown.traffic_split.extend(share.map(|(_, percent)| (model.id.clone(), *percent as i32)));
        shown.deployed_models.push(model);
    }
    Ok(shown)
}

fn model_version(deployment: &Deployment) -> u32 {
    deployment.listing().map_or(1, |listing| listing.model_version)
}

/// Those that no mutation changes.
pub fn fixed_fields(state: &State, deployment: &Deployment) -> Result<pb::DeployedModel> {
    if let Some(listing) = deployment.listing() {
        return from_annex(&listing.annex);
    }
    let machine = machines::describe(&state.template(deployment.version.template).resources);
    let resources = pb::DedicatedResources { machine_spec: Some(machine), ..Default::default() };
    Ok(pb::DeployedModel { dedicated_resources: Some(resources), ..Default::default() })
}

pub fn deployed_model(
    state: &State,
    parent: &Parent,
    key: &Key,
    statuses: Statuses,
) -> Result<pb::DeployedModel> {
    let deployment = &state.deployments[key];
    let (settings, listing) = (&deployment.version.settings, deployment.listing());
    let fixed = fixed_fields(state, deployment)?;
    let dedicated = fixed.dedicated_resources.map(|it| scaling::show_dedicated(settings, it));
    let created = deployment.created;
    Ok(pb::DeployedModel {
        id: deployment.id().to_string(),
        model: ModelName::of(parent, &deployment.model).to_string(),
        model_version_id: model_version(deployment).to_string(),
        display_name: listing.map_or(key.name.to_string(), |it| it.display_name.clone()),
        create_time: show_time(created),
        dedicated_resources: dedicated.transpose()?,
        automatic_resources: fixed.automatic_resources.map(|_| scaling::show_automatic(settings)),
        enable_access_logging: settings.access_log,
        enable_container_logging: settings.logging,
        disable_container_logging: !settings.logging,
        status: statuses(key).map(|status| pb::deployed_model::Status {
            message: troubles(deployment, &status).join("; "),
            last_update_time: show_time(deployment.resizes.back().map_or(created, |it| it.at)),
            available_replica_count: status.ready as i32,
        }),
        ..fixed
    })
}

fn troubles(deployment: &Deployment, status: &DeploymentStatus) -> Vec<String> {
    let DeploymentStatus { name, project, ready, min, .. } = status;
    let mut all = Vec::from_iter(match &deployment.phase {
        Phase::RolledBack(failure) => {
            Some(format!("the last change was undone: {}", failure.message))
        }
        Phase::Failed(failure) => Some(format!("the deploy failed: {}", failure.message)),
        Phase::Undeployed(reason) => Some(reason.clone()),
        _ => (ready < min).then(|| format!("{ready} of min {min} replicas are ready")),
    });
    let quota = status.steps.iter().find(|step| step.factor == Factor::Quota);
    let capped = || quota.map(|step| format!("it cannot grow: {}", step.text));
    all.extend(status.pending_reason.clone().or_else(capped));
    let unready = status.replicas.iter().filter(|it| it.state != ReplicaState::Stopping);
    let problems =
        unready.filter_map(|it| Some(format!("replica {}: {}", it.id, it.problem.as_ref()?)));
    let setbacks = status.setbacks.iter().map(|it| format!("on {}: {}", it.host, it.cause));
    all.extend(problems.chain(setbacks).take(PROBLEMS_SHOWN));
    for (metric, own) in &deployment.version.settings.scaling.utilization.metrics {
        if own.source == MetricSource::Push && status.metrics.get(metric) == Some(&None) {
            all.push(format!(
                "it cannot shrink without a value for {metric}; send one with \
                 `berth metric push --project {project} {name} {metric} NUMBER`"
            ));
        }
    }
    all
}
