//! Fetching replicas' output from their hosts.

use std::time::Duration;

use anyhow::Context;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use berth_model::access::Role;
use berth_model::api::ReplicaLog;
use berth_model::ids::{Name, ReplicaId};
use berth_model::limits::MAX_LOG_TAIL_LINES;
use berth_model::state::Phase;
use berth_wire::codec;
use berth_wire::protocol::{LogAnswer, LogQuery};
use tokio::task::JoinSet;

use super::deployments::missing;
use super::{ApiError, ApiResult, Caller, Shared, refuse_unless};

const HOST_LIMIT: Duration = Duration::from_secs(5);
/// Bounds the memory that one call takes, however many replicas there are.
const LINES_PER_CALL: u32 = 100_000;

pub async fn tail(
    State(api): Shared,
    caller: Caller,
    Path(name): Path<Name>,
) -> ApiResult<Vec<ReplicaLog>> {
    caller.require(Role::Read)?;
    let query = &caller.options;
    let (key, state) = (caller.key(name), api.node.state());
    let deployment = state.deployments.get(&key).ok_or_else(|| missing(key.clone()))?;
    refuse_unless(
        deployment.version.settings.logging,
        format!("logging is off for {key}; apply its spec with `logging: true` to keep its output"),
    )?;
    let is_wanted = |id: &ReplicaId| query.replica.as_ref().is_none_or(|wanted| wanted == id);
    let replicas: Vec<_> =
        state.replicas_of(deployment).filter(|replica| is_wanted(&replica.id)).collect();
    if let (Some(wanted), []) = (&query.replica, &replicas[..]) {
        return Err(ApiError(StatusCode::NOT_FOUND, format!("{key} has no replica {wanted}")));
    }
    let lines = query.lines.unwrap_or(100);
    let most = MAX_LOG_TAIL_LINES.min(LINES_PER_CALL / replicas.len().max(1) as u32);
    if lines > most {
        let message = format!("at most {most} lines of each of these replicas can be shown");
        return Err(ApiError(StatusCode::BAD_REQUEST, message));
    }

    let mut calls = JoinSet::new();
    for replica in replicas {
        let (agent, id) = (
            api.node.lock().subscribers.get(replica.host).map(|it| it.connection.clone()),
            replica.id.clone(),
        );
        calls.spawn(async move {
            let answer = tokio::time::timeout(
                HOST_LIMIT,
                ask(agent, LogQuery { replica: id.clone(), lines }),
            );
            let answer = answer.await.ok().and_then(Result::ok);
            let answer = answer.unwrap_or_else(|| Err("its host does not answer".into()));
            ReplicaLog {
                replica: Some(id),
                error: answer.clone().err(),
                lines: answer.unwrap_or_default(),
            }
        });
    }
    let mut logs = calls.join_all().await;
    if let (Phase::Failed(failure) | Phase::RolledBack(failure), None) =
        (&deployment.phase, &query.replica)
    {
        let kept = &failure.log[failure.log.len().saturating_sub(lines as usize)..];
        logs.push(ReplicaLog { replica: None, lines: kept.to_vec(), error: None });
    }
    logs.sort_by(|a, b| a.replica.cmp(&b.replica));
    Ok(Json(logs))
}

async fn ask(agent: Option<quinn::Connection>, query: LogQuery) -> anyhow::Result<LogAnswer> {
    let (mut send, mut receive) = agent.context("not connected")?.open_bi().await?;
    codec::write(&mut send, &query).await?;
    Ok(codec::read(&mut receive, codec::REPORT_FRAME).await?)
}
