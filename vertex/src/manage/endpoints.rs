//! Creating and changing endpoints, and their traffic splits.

use std::collections::BTreeMap;

use berth_model::edit::{About, Annex, Edit, Serving, TrafficSplit};
use berth_model::ids::Name;
use berth_model::state::State;

use super::models::outdated_etag;
use super::resources::EndpointName;
use super::values::{self, require, stated};
use super::view::endpoint_etags;
use crate::error::{Error, Result};
use crate::names::{self, Parent};
use crate::pb;

/// In a deploy's split, the model that is being deployed.
const NEWCOMER: &str = "0";

/// With the endpoint's id, which is `random_id` unless the request has one.
pub fn create(
    parent: &Parent,
    request: &pb::CreateEndpointRequest,
    random_id: Name,
) -> Result<(Name, Edit)> {
    let endpoint = stated(&request.endpoint_id).map_or(Ok(random_id), |id| {
        let is_number = values::is_digits(id, 1..=9) && !id.starts_with('0');
        require(
            is_number || (values::is_word(id, "-") && !id.ends_with('-')),
            "endpointId",
            "use a-z, 0-9 and inner hyphens and start with a letter, or use a number of 1 to 9 digits",
        )?;
        names::name("endpointId", id)
    })?;
    let given = request.endpoint.clone().unwrap_or_default();
    let message = "a new endpoint has no deployed models; send it with deployModel";
    require(given.traffic_split.is_empty(), "endpoint.trafficSplit", message)?;
    let inference_timeout = inference_timeout(&given)?;
    let serving = Serving { dedicated: given.dedicated_endpoint_enabled, inference_timeout };
    let pb::Endpoint { display_name, description, labels, .. } = given;
    let about = About { display_name, description, labels };
    values::check_about(&about).map_err(|error| error.under("endpoint"))?;
    let (location, annex) = (parent.location.clone(), Annex::Null);
    Ok((endpoint.clone(), Edit::CreateEndpoint { endpoint, location, about, serving, annex }))
}

fn inference_timeout(given: &pb::Endpoint) -> Result<Option<std::time::Duration>> {
    let span = given.client_connection_config.and_then(|config| config.inference_timeout);
    values::duration("endpoint.clientConnectionConfig.inferenceTimeout", span, 1..=3600)
}

pub fn update<'a>(
    state: &State,
    name: &EndpointName,
    given: &pb::Endpoint,
    mask: impl Iterator<Item = &'a str>,
) -> Result<Edit> {
    let endpoint = name.find(state)?;
    let (mut traffic, [of_traffic, of_rest]) = (endpoint.traffic.clone(), endpoint_etags(endpoint));
    let details = state.endpoint_details(&name.key)?;
    let (mut about, mut serving) = (details.about.clone(), details.serving);
    for path in mask {
        let is_current = match path {
            "traffic_split" => given.etag.starts_with(&of_traffic),
            _ => given.etag.ends_with(&of_rest),
        };
        if !is_current && !given.etag.is_empty() {
            return Err(outdated_etag("endpoint"));
        }
        match path {
            "display_name" => about.display_name.clone_from(&given.display_name),
            "description" => about.description.clone_from(&given.description),
            "labels" => about.labels.clone_from(&given.labels),
            "traffic_split" => {
                let split = split(state, name, &given.traffic_split, None);
                traffic = split.map_err(|error| error.under("endpoint"))?.unwrap_or_default();
            }
            "client_connection_config" | "client_connection_config.inference_timeout" => {
                serving.inference_timeout = inference_timeout(given)?;
            }
            "dedicated_endpoint_enabled" => serving.dedicated = given.dedicated_endpoint_enabled,
            // It can only be empty here, and it is already off.
            "predict_request_response_logging_config" => {}
            _ => {
                let others = "display_name, description, labels, traffic_split, \
                              client_connection_config and dedicated_endpoint_enabled";
                return Err(values::cannot_change(path, others));
            }
        }
    }
    values::check_about(&about).map_err(|error| error.under("endpoint"))?;
    let (endpoint, revision, annex) =
        (name.key.name.clone(), details.revision, details.annex.clone());
    Ok(Edit::UpdateEndpoint { endpoint, revision, about, serving, annex, traffic })
}

/// By deployment and not by id. A `newcomer` has its id and its deployment's name.
pub fn split(
    state: &State,
    name: &EndpointName,
    given: &BTreeMap<String, i32>,
    newcomer: Option<(&Name, &Name)>,
) -> Result<Option<TrafficSplit>> {
    const FIELD: &str = "trafficSplit";
    let shares = name.find(state)?.shares();
    let id_of = |deployment| state.deployments[&name.key.sibling(deployment)].id().as_str();
    let mut known: BTreeMap<_, _> = shares.map(|(it, _)| (id_of(it), it)).collect();
    if let Some((id, deployment)) = newcomer {
        known.extend([(NEWCOMER, deployment), (id.as_str(), deployment)]);
    }
    let share = |(id, percent): (&String, &i32)| {
        let unknown = || Error::invalid(FIELD, format!("{id:?} is not deployed to this endpoint"));
        let deployment = *known.get(id.as_str()).ok_or_else(unknown)?;
        require((0..=100).contains(percent), FIELD, "a percentage is from 0 to 100")?;
        Ok((deployment.clone(), *percent as u32))
    };
    let split: TrafficSplit = given.iter().map(share).collect::<Result<_>>()?;
    Ok(Some(split).filter(|split| !split.is_empty()))
}
