//! Pushing a custom metric's value.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use berth_model::access::Role;
use berth_model::ids::Name;
use berth_model::spec::{CustomMetric, MetricSource};

use super::deployments::missing;
use super::{ApiError, ApiResult, Caller, Shared, refuse_unless};
use crate::consensus::WriteError;
use crate::metrics::in_force;

/// The body is one JSON number, whatever type it claims.
pub async fn push(
    State(api): Shared,
    caller: Caller,
    Path((deployment, name)): Path<(Name, Name)>,
    body: Bytes,
) -> ApiResult<()> {
    caller.require(Role::Deploy)?;
    let amount = serde_json::from_slice(&body)
        .map_err(|_| "the body must be one JSON number, like 42".into())
        .and_then(CustomMetric::value)
        .map_err(|why| ApiError(StatusCode::BAD_REQUEST, why))?;
    // The value would not reach the leader, and another scheduler may do better.
    if caller.stale {
        return Err(WriteError::NoQuorum.into());
    }
    let (key, state) = (caller.key(deployment), api.node.state());
    let Some(metrics) = in_force(&state, &key) else {
        let message = format!("{key} is not running; see `berth why {}`", key.name);
        refuse_unless(!state.deployments.contains_key(&key), message)?;
        return Err(missing(key));
    };
    let Some(metric) = metrics.get(&name) else {
        let message = format!(
            "{key} has no metric {name}; add `{name}: {{target: N, push: true}}` under \
             scaling.utilization.metrics"
        );
        return Err(ApiError(StatusCode::NOT_FOUND, message));
    };
    refuse_unless(
        metric.source == MetricSource::Push,
        format!("metric {name} of {key} has another source; only one with `push: true` is pushed"),
    )?;
    api.metrics.push((key, name), amount);
    Ok(Json(()))
}
