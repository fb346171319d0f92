//! Watching batch jobs. They are made, cancelled and deleted through the Vertex API.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use berth_model::access::Role;
use berth_model::api::{JobStatus, Whereabouts};
use berth_model::command::Rejection;
use berth_model::ids::Name;

use super::{ApiError, ApiResult, Caller, Shared};
use crate::consensus::WriteError;
use crate::status;

/// A scheduler that may be behind cannot tell "gone" from "not here yet".
fn missing(caller: &Caller, what: Rejection) -> ApiError {
    match caller.stale {
        true => WriteError::NoQuorum.into(),
        false => ApiError(StatusCode::NOT_FOUND, what.to_string()),
    }
}

pub async fn list(State(api): Shared, caller: Caller) -> ApiResult<Vec<JobStatus>> {
    caller.require(Role::Read)?;
    Ok(Json(status::jobs(&api.node.state(), |key| key.project == caller.project, usize::MAX)))
}

pub async fn show(
    State(api): Shared,
    caller: Caller,
    Path(name): Path<Name>,
) -> ApiResult<JobStatus> {
    caller.require(Role::Read)?;
    let (key, state) = (caller.key(name), api.node.state());
    let job = state.job(&key).map_err(|what| missing(&caller, what))?;
    Ok(Json(status::job(&state, &key, job)))
}

pub async fn find_model(
    State(api): Shared,
    caller: Caller,
    Path(name): Path<Name>,
) -> ApiResult<Whereabouts> {
    caller.require(Role::Read)?;
    let key = caller.key(name);
    let location = match api.node.state().uploaded_model(&key) {
        Ok(model) => Some(model.location.clone()),
        Err(Rejection::OfSpec(..)) => None,
        Err(what) => return Err(missing(&caller, what)),
    };
    Ok(Json(Whereabouts { project: key.project, location }))
}
