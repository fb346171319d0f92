//! `EndpointService`.

use berth_model::access::Role;
use berth_model::edit::Edit;
use berth_model::state::{State, in_project};

use super::{commit, read, start, until_in_force};
use crate::call::Call;
use crate::error::Result;
use crate::manage::listing::{self, Query, Row};
use crate::manage::receipts::{Deployed, Work};
use crate::manage::resources::EndpointName;
use crate::manage::values::{self, random_id};
use crate::manage::{deploys, endpoints, mutations, view};
use crate::names::Parent;
use crate::{pb, predict};

pub(super) fn show(call: &Call, state: &State, name: &EndpointName) -> Result<pb::Endpoint> {
    let shown = match call.allows(Role::Read, &name.parent.project) {
        true => view::endpoint(state, name, &|key| call.control.status(key))?,
        false => {
            let (bare, routes) = (view::bare_endpoint(state, name)?, state.routes([&name.key]));
            let routes = routes.endpoints.values().flatten();
            routes.fold(bare, |shown, route| predict::with_models(shown, &name.parent, route))
        }
    };
    let dns = call.dedicated_dns(&name.parent.project, name.find(state)?.details.as_ref());
    Ok(pb::Endpoint {
        dedicated_endpoint_enabled: dns.is_some(),
        dedicated_endpoint_dns: dns.unwrap_or_default().into(),
        ..shown
    })
}

pub async fn create_endpoint(
    call: &Call,
    request: pb::CreateEndpointRequest,
) -> Result<pb::Operation> {
    let parent = Parent::parse("parent", &request.parent)?;
    let plan = |_: &State| {
        let (id, edit) = endpoints::create(&parent, &request, random_id())?;
        Ok(((id, Work::CreateEndpoint), edit))
    };
    start(call, &parent, plan).await
}

/// The SDK calls this before it predicts.
pub async fn get_endpoint(call: &Call, request: pb::GetEndpointRequest) -> Result<pb::Endpoint> {
    let name = EndpointName::parse("name", &request.name)?;
    let role =
        if call.allows(Role::Infer, &name.parent.project) { Role::Infer } else { Role::Read };
    read(call, role, &name.parent, |state| show(call, state, &name))
}

pub async fn list_endpoints(
    call: &Call,
    request: pb::ListEndpointsRequest,
) -> Result<pb::ListEndpointsResponse> {
    let pb::ListEndpointsRequest { parent, filter, page_size, page_token, read_mask, order_by } =
        &request;
    let parent = Parent::parse("parent", parent)?;
    read(call, Role::Read, &parent, |state| {
        let own = in_project(&state.endpoints, &parent.project);
        let rows = own.filter_map(|(key, _)| {
            let name = EndpointName::of(&parent, &key.name);
            let (about, created, updated) = name.about(state, name.find(state).ok()?);
            let (id, labels) = (key.name.to_string(), about.labels);
            let texts = vec![id.clone(), about.display_name];
            Some(Row { id, texts, labels, created, updated, item: name })
        });
        let query = Query { filter, order_by, page_size: *page_size, page_token };
        let (endpoints, next_page_token) =
            listing::page(query, &["endpoint", "display_name"], rows, |name| {
                show(call, state, name)
            })?;
        let endpoints = listing::masked(endpoints, read_mask.as_ref())?;
        Ok(pb::ListEndpointsResponse { endpoints, next_page_token })
    })
}

pub async fn update_endpoint(
    call: &Call,
    request: pb::UpdateEndpointRequest,
) -> Result<pb::Endpoint> {
    let given = request.endpoint.unwrap_or_default();
    let name = EndpointName::parse("endpoint.name", &given.name)?;
    let plan = |state: &State| {
        let mask = values::mask(request.update_mask.as_ref())?;
        Ok(((), endpoints::update(state, &name, &given, mask)?))
    };
    let ((), _, state) = commit(call, &name.parent, plan, |_| None).await?;
    until_in_force(call, &state, &name.key).await;
    show(call, &state, &name)
}

/// It has no mask, and is for the connection's settings alone.
pub async fn update_endpoint_long_running(
    call: &Call,
    request: pb::UpdateEndpointLongRunningRequest,
) -> Result<pb::Operation> {
    let given = request.endpoint.unwrap_or_default();
    let name = EndpointName::parse("endpoint.name", &given.name)?;
    let plan = |state: &State| {
        let edit =
            endpoints::update(state, &name, &given, ["client_connection_config"].into_iter())?;
        Ok(((name.key.name.clone(), Work::UpdateEndpoint), edit))
    };
    start(call, &name.parent, plan).await
}

pub async fn delete_endpoint(
    call: &Call,
    request: pb::DeleteEndpointRequest,
) -> Result<pb::Operation> {
    let name = EndpointName::parse("name", &request.name)?;
    let plan = |state: &State| {
        let endpoint = name.find(state).map(|_| name.key.name.clone())?;
        Ok(((endpoint.clone(), Work::DeleteEndpoint), Edit::DeleteEndpoint { endpoint }))
    };
    start(call, &name.parent, plan).await
}

pub async fn deploy_model(call: &Call, request: pb::DeployModelRequest) -> Result<pb::Operation> {
    let name = EndpointName::parse("endpoint", &request.endpoint)?;
    let plan = |state: &State| {
        let deploy = deploys::deploy(state, &name, &request, call.version, &random_id())?;
        let deployed = Deployed { deployment: deploy.spec.name.clone(), id: deploy.id.clone() };
        Ok(((name.key.name.clone(), Work::Deploy(deployed)), Edit::Deploy(deploy.into())))
    };
    start(call, &name.parent, plan).await
}

pub async fn mutate_deployed_model(
    call: &Call,
    request: pb::MutateDeployedModelRequest,
) -> Result<pb::Operation> {
    let name = EndpointName::parse("endpoint", &request.endpoint)?;
    let plan = |state: &State| {
        let (deployed, edit) = mutations::mutate(state, &name, &request)?;
        Ok(((name.key.name.clone(), Work::Mutate(deployed)), edit))
    };
    start(call, &name.parent, plan).await
}

pub async fn undeploy_model(
    call: &Call,
    request: pb::UndeployModelRequest,
) -> Result<pb::Operation> {
    let name = EndpointName::parse("endpoint", &request.endpoint)?;
    let work = || (name.key.name.clone(), Work::Undeploy);
    start(call, &name.parent, |state| Ok((work(), deploys::undeploy(state, &name, &request)?)))
        .await
}
