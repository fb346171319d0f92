//! Applying, watching and deleting deployments.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use berth_model::access::Role;
use berth_model::api::Watched;
use berth_model::command::{Applied, Command, Outcome, Rejection};
use berth_model::ids::{Key, Name};
use berth_wire::clock::steady_now;
use serde::Deserialize;

use super::{ApiError, ApiResult, Caller, READ_LIMIT, Shared};
use crate::consensus::WriteError;
use crate::status;

/// Readings change without any commit, so a watcher looks again this often.
const WATCH_LIMIT: Duration = Duration::from_millis(500);

pub fn missing(key: Key) -> ApiError {
    WriteError::from(Rejection::NoSuchDeployment(key)).into()
}

#[derive(Deserialize)]
pub struct ApplyQuery {
    folder: Option<String>,
}

/// The body is a spec file.
pub async fn apply(
    State(api): Shared,
    caller: Caller,
    Query(query): Query<ApplyQuery>,
    file: Bytes,
) -> ApiResult<Vec<Applied>> {
    caller.require(Role::Deploy)?;
    // Any host process can reach any model's loopback port.
    if !api.dev && caller.project != Name::default_project() {
        let message = "only the project `default` may run host processes";
        return Err(ApiError(StatusCode::FORBIDDEN, message.into()));
    }
    let parsed = tokio::task::spawn_blocking(move || berth_spec::parse(&file)).await;
    let mut specs = (parsed.expect("parsing does not panic"))
        .map_err(|problems| ApiError(StatusCode::BAD_REQUEST, problems.to_string()))?;
    for spec in &mut specs {
        spec.template.model.folder = query.folder.clone().filter(|_| api.dev);
    }
    match api.node.write(Command::Apply { project: caller.project, specs }).await? {
        Outcome::Applied(applied) => Ok(Json(applied)),
        other => unreachable!("applying cannot end in {other:?}"),
    }
}

pub async fn delete(State(api): Shared, caller: Caller, Path(name): Path<Name>) -> ApiResult<()> {
    caller.require(Role::Deploy)?;
    api.node.write(Command::Delete(caller.key(name))).await?;
    Ok(Json(()))
}

#[derive(Deserialize)]
pub struct WatchQuery {
    /// Wait a moment for a revision past this one.
    after: Option<u64>,
}

pub async fn watch(
    State(api): Shared,
    caller: Caller,
    Path(name): Path<Name>,
    Query(query): Query<WatchQuery>,
) -> ApiResult<Watched> {
    caller.require(Role::Read)?;
    if let Some(after) = query.after {
        let newer = api.node.state_where(|state| state.stamp.revision > after);
        let _ = tokio::time::timeout(WATCH_LIMIT, newer).await;
    }
    let stale = !api.node.confirm(READ_LIMIT).await;
    let (key, inner) = (caller.key(name), api.node.lock());
    let view = inner.core.view(steady_now());
    let Some(deployment) = view.state.deployments.get(&key) else {
        // A scheduler that is behind cannot tell "gone" from "not here yet".
        let behind = query.after.is_some_and(|after| view.state.stamp.revision < after);
        return Err(if behind { WriteError::NoQuorum.into() } else { missing(key) });
    };
    let deployment = status::deployment(view, &key, deployment);
    Ok(Json(Watched { revision: view.state.stamp.revision, stale, deployment }))
}
