//! Applying, watching and deleting deployments.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use berth_model::access::Role;
use berth_model::api::Watched;
use berth_model::command::{Applied, Command, Outcome, Rejection};
use berth_model::control::Denial;
use berth_model::ids::{Key, Name};
use berth_model::spec::Spec;
use berth_policy::View;
use berth_wire::clock::steady_now;

use super::{Api, ApiError, ApiResult, Caller, Shared, refuse_unless};
use crate::consensus::WriteError;
use crate::status;

/// Readings change without any commit, so a watcher looks again this often.
const WATCH_LIMIT: Duration = Duration::from_millis(500);

const NAMES_AUDITED: usize = 8;

pub fn missing(key: Key) -> ApiError {
    WriteError::from(Rejection::NoSuchDeployment(key)).into()
}

/// The body is a spec file.
pub async fn apply(State(api): Shared, caller: Caller, file: Bytes) -> ApiResult<Vec<Applied>> {
    caller.require(Role::Deploy)?;
    let types = api.node.state().machine_types;
    let parsed = tokio::task::spawn_blocking(move || berth_spec::parse_with(&file, &types)).await;
    let mut specs = (parsed.expect("parsing does not panic"))
        .map_err(|problems| ApiError(StatusCode::BAD_REQUEST, problems.to_string()))?;
    api.check_specs(&caller.project, &specs)?;
    let is_monitored = api.node.state().project(&caller.project).monitoring.is_some();
    for spec in &mut specs {
        for (name, metric) in &spec.settings.scaling.utilization.metrics {
            refuse_unless(
                is_monitored || !metric.is_left_to_project(),
                format!(
                    "{}: scaling.utilization.metrics.{name}.pubsub.credentials: put a service \
                     account's JSON key in a secret and write {{secret: NAME}}, or have an admin \
                     run `berth project monitoring`",
                    spec.name
                ),
            )?;
        }
        spec.template.model.folder = caller.options.folder.clone().filter(|_| api.dev);
    }
    let names: Vec<_> = specs
        .iter()
        .take(NAMES_AUDITED)
        .map(|spec| caller.key(spec.name.clone()).to_string())
        .collect();
    let action = format!(
        "apply {}{}",
        names.join(", "),
        if specs.len() > names.len() { ", ..." } else { "" }
    );
    match api
        .write(&caller, action, Command::Apply { project: caller.project.clone(), specs })
        .await?
    {
        Outcome::Applied(applied) => Ok(Json(applied)),
        other => unreachable!("applying cannot end in {other:?}"),
    }
}

impl Api {
    /// What is asked before specs are proposed, and not when they are applied.
    pub(super) fn check_specs(&self, project: &Name, specs: &[Spec]) -> Result<(), Denial> {
        self.require_trust(project, specs.iter().map(|spec| &spec.template))?;
        let (now, inner) = (steady_now(), self.node.lock());
        let view = inner.core.view(now);
        let (state, seen) = (view.state.clone(), view.seen.clone());
        // The rest grows with the fleet, and must not hold up Raft.
        drop(inner);
        let view = View { state: &state, seen: &seen, now };
        specs.iter().try_for_each(|spec| {
            let key = Key { project: project.clone(), name: spec.name.clone() };
            (berth_policy::check_offered(view, &key, spec))
                .and_then(|()| self.metrics.check(&spec.settings))
                .map_err(|why| Denial::Unfit(format!("{}: {why}", spec.name)))
        })
    }
}

pub async fn delete(State(api): Shared, caller: Caller, Path(name): Path<Name>) -> ApiResult<()> {
    caller.require(Role::Deploy)?;
    let key = caller.key(name);
    api.change(&caller, format!("delete {key}"), Command::Delete(key)).await
}

pub async fn watch(
    State(api): Shared,
    caller: Caller,
    Path(name): Path<Name>,
) -> ApiResult<Watched> {
    caller.require(Role::Read)?;
    if let Some(after) = caller.options.after {
        let newer = api.node.state_where(|state| state.stamp.revision > after);
        let _ = tokio::time::timeout(WATCH_LIMIT, newer).await;
    }
    let (key, inner) = (caller.key(name), api.node.lock());
    let view = inner.core.view(steady_now());
    let Some(deployment) = view.state.deployments.get(&key) else {
        // A scheduler that is behind cannot tell "gone" from "not here yet".
        let behind = caller.options.after.is_some_and(|after| view.state.stamp.revision < after);
        return Err(if behind || caller.stale {
            WriteError::NoQuorum.into()
        } else {
            missing(key)
        });
    };
    let deployment = status::deployment(view, &key, deployment);
    Ok(Json(Watched { revision: view.state.stamp.revision, stale: caller.stale, deployment }))
}
