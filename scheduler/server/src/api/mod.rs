//! The native API: JSON over HTTP, translated onto commands and views.

mod caller;
mod deployments;
mod logs;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use berth_model::access::{MemberRole, Role};
use berth_model::api::{
    GatewayStatus, IssuedToken, JoinTokenRequest, RaftRole, SchedulerStatus, Status,
};
use berth_model::command::Rejection;
use berth_model::limits::MAX_SPEC_FILE_BYTES;
use berth_policy::View;
use berth_wire::clock::steady_now;

use self::caller::Caller;
use crate::consensus::WriteError;
use crate::node::Node;
use crate::{enrolment, status};

/// Rides out an election. After this a read is answered from what is known, and marked stale.
const READ_LIMIT: Duration = Duration::from_secs(1);

struct Api {
    node: Arc<Node>,
    dev: bool,
}

type Shared = State<Arc<Api>>;

pub fn router(node: Arc<Node>, dev: bool) -> Router {
    Router::new()
        .route("/api/v1/status", get(cluster_status))
        .route("/api/v1/join-tokens", post(create_join_token))
        .route("/api/v1/apply", post(deployments::apply))
        .route("/api/v1/deployments/{name}", get(deployments::watch).delete(deployments::delete))
        .route("/api/v1/deployments/{name}/logs", get(logs::tail))
        .fallback(async || {
            ApiError(
                StatusCode::NOT_FOUND,
                "models are at /e/NAME/..., and the API at /api/v1/...".into(),
            )
        })
        .layer(DefaultBodyLimit::max(MAX_SPEC_FILE_BYTES))
        .with_state(Arc::new(Api { node, dev }))
}

struct ApiError(StatusCode, String);

type ApiResult<T> = Result<Json<T>, ApiError>;

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        berth_proxy::body::error(self.0, &self.1).into_response()
    }
}

impl From<WriteError> for ApiError {
    fn from(error: WriteError) -> Self {
        let status = match error {
            WriteError::Rejected(Rejection::NoSuchDeployment(_)) => StatusCode::NOT_FOUND,
            WriteError::Rejected(_) => StatusCode::BAD_REQUEST,
            WriteError::NoQuorum => StatusCode::SERVICE_UNAVAILABLE,
            WriteError::Unconfirmed => StatusCode::GATEWAY_TIMEOUT,
        };
        Self(status, error.to_string())
    }
}

async fn cluster_status(State(api): Shared, caller: Caller) -> ApiResult<Status> {
    caller.require(Role::Read)?;
    let stale = !api.node.confirm(READ_LIMIT).await;
    let now = steady_now();
    let inner = api.node.lock();
    let (consensus, view) = (inner.core.consensus(), inner.core.view(now));
    let schedulers = view.state.schedulers.iter().map(|(id, address)| SchedulerStatus {
        name: view.state.members[id].name.clone(),
        address: address.to_string(),
        role: match consensus.leader() {
            Some(leader) if leader == *id => RaftRole::Leader,
            _ if consensus.image().voters.contains(&id.0) => RaftRole::Follower,
            _ => RaftRole::Learner,
        },
        reachable: inner.peers.reaches(*id),
    });
    let gateways =
        view.state.members.iter().filter(|(_, member)| member.role == MemberRole::Gateway);
    let gateways = gateways.map(|(id, member)| GatewayStatus {
        name: member.name.clone(),
        state: status::presence(inner.subscribers.hears_gateway(*id, now)),
    });
    let (mut schedulers, mut gateways): (Vec<_>, Vec<_>) =
        (schedulers.collect(), gateways.collect());
    let (state, seen) = (view.state.clone(), view.seen.clone());
    // The rest grows with the fleet, and must not hold up Raft.
    drop(inner);

    let view = View { state: &state, seen: &seen, now };
    let mut hosts: Vec<_> =
        state.hosts.iter().map(|(id, host)| status::host(view, *id, host)).collect();
    schedulers.sort_by(|a, b| a.address.cmp(&b.address));
    gateways.sort_by(|a, b| a.name.cmp(&b.name));
    hosts.sort_by(|a, b| (&a.zone, &a.name).cmp(&(&b.zone, &b.name)));
    let readable =
        state.deployments.iter().filter(|(key, _)| caller.grant.allows(Role::Read, &key.project));
    let deployments = readable.map(|(key, each)| status::deployment(view, key, each)).collect();
    Ok(Json(Status { stale, schedulers, gateways, hosts, deployments }))
}

async fn create_join_token(
    State(api): Shared,
    caller: Caller,
    Json(JoinTokenRequest { role, ttl_seconds, uses }): Json<JoinTokenRequest>,
) -> ApiResult<IssuedToken> {
    caller.require(Role::Admin)?;
    if uses == 0 || ttl_seconds == 0 {
        let message = "a join token needs at least one use, and a lifetime of at least 1s";
        return Err(ApiError(StatusCode::BAD_REQUEST, message.into()));
    }
    let token =
        enrolment::create_join_token(&api.node, role, Duration::from_secs(ttl_seconds), uses)
            .await?;
    Ok(Json(IssuedToken { token }))
}
