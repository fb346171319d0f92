//! The native API: JSON over HTTP, translated onto commands and views.

mod access;
mod caller;
mod cluster;
mod control;
mod deployments;
mod history;
mod jobs;
mod limits;
mod logs;
mod machines;
mod metrics;
mod overview;
mod projects;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use berth_model::api::STALE_HEADER;
use berth_model::command::{Command, Outcome, Rejection};
use berth_model::control::Denial;
use berth_model::ids::Name;
use berth_model::limits::MAX_SPEC_FILE_BYTES;
use berth_model::spec::Template;
use berth_wire::token;

use self::caller::{Caller, StaleMark};
use crate::consensus::{WriteError, WriteResult};
use crate::metrics::Metrics;
use crate::node::Node;

/// Ends the call of a client that sends its body slowly, or never.
const CALL_LIMIT: Duration = Duration::from_secs(25);

pub struct Api {
    pub node: Arc<Node>,
    pub metrics: Arc<Metrics>,
    pub dev: bool,
}

type Shared = State<Arc<Api>>;

pub fn router(api: Arc<Api>) -> Router {
    let calls = Router::new()
        .route("/status", get(overview::status))
        .route("/apply", post(deployments::apply))
        .route("/deployments/{name}", get(deployments::watch).delete(deployments::delete))
        .route("/deployments/{name}/history", get(history::get))
        .route("/deployments/{name}/logs", get(logs::tail))
        .route("/deployments/{name}/metrics/{metric}", put(metrics::push))
        .route("/join-tokens", post(access::create_join_token))
        .route("/tokens", get(access::list_tokens).post(access::create_token))
        .route("/tokens/{name}", delete(access::revoke_token))
        .route("/secrets", get(access::list_secrets))
        .route("/secrets/{name}", put(access::set_secret).delete(access::delete_secret))
        .route("/trusted-projects/{name}", put(access::trust_project).delete(access::trust_project))
        .route("/projects/{name}", get(projects::show).post(projects::change))
        .route("/machine-types", get(machines::list))
        .route("/machine-types/{name}", put(machines::add).delete(machines::remove))
        .route("/default-machine-type", put(machines::set_default))
        .route("/hosts/{name}/mode", put(cluster::set_host_mode))
        .route("/gpus/{uuid}/quarantine", delete(cluster::clear_quarantine))
        .route("/members/{role}/{name}", delete(cluster::remove_member))
        .route("/pause", put(cluster::set_paused).delete(cluster::set_paused))
        .route("/jobs", get(jobs::list))
        .route("/jobs/{name}", get(jobs::show))
        .route("/models/{name}", get(jobs::find_model))
        .route("/quotas", get(limits::quotas))
        .route("/quotas/{project}", put(limits::set_quota))
        .route("/undeploy-after", put(limits::set_undeploy_after))
        .route("/audit", get(cluster::audit))
        .route("/export", get(cluster::export));
    Router::new()
        .nest("/api/v1", calls)
        .fallback(async || {
            ApiError(
                StatusCode::NOT_FOUND,
                "models are at /e/NAME/..., and the API at /api/v1/...".into(),
            )
        })
        .layer(DefaultBodyLimit::max(MAX_SPEC_FILE_BYTES))
        .layer(middleware::from_fn(bounded_and_json))
        .layer(middleware::from_fn(marked_if_stale))
        .with_state(api)
}

async fn marked_if_stale(mut request: Request, next: Next) -> Response {
    let mark = StaleMark::default();
    request.extensions_mut().insert(mark.clone());
    let mut response = next.run(request).await;
    if mark.0.load(Relaxed) {
        response.headers_mut().insert(STALE_HEADER, HeaderValue::from_static("true"));
    }
    response
}

/// axum's own refusals are plain text.
async fn bounded_and_json(request: Request, next: Next) -> Result<Response, ApiError> {
    let too_slow =
        |_| ApiError(StatusCode::REQUEST_TIMEOUT, "the request took too long to arrive".into());
    let response = tokio::time::timeout(CALL_LIMIT, next.run(request)).await.map_err(too_slow)?;
    let status = response.status();
    if status.is_success()
        || response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/json")
    {
        return Ok(response);
    }
    let text = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    Err(ApiError(
        status,
        if text.is_empty() { status.to_string() } else { String::from_utf8_lossy(&text).into() },
    ))
}

impl Api {
    async fn write(
        &self,
        caller: &Caller,
        action: String,
        command: Command,
    ) -> Result<Outcome, ApiError> {
        Ok(self.record(&caller.name, caller.stale, action, command).await?)
    }

    /// Writes under the name of a token. A caller that is not `stale` has just confirmed.
    async fn record(
        &self,
        by: &Name,
        stale: bool,
        action: String,
        command: Command,
    ) -> WriteResult {
        let command = Command::Audited { by: by.clone(), action, command: command.into() };
        if stale { self.node.write(command).await } else { self.node.propose(command).await }
    }

    /// For a call that would start `templates`. Any host process can reach any model's port.
    fn require_trust<'a>(
        &self,
        project: &Name,
        mut templates: impl Iterator<Item = &'a Template>,
    ) -> Result<(), Denial> {
        if self.dev
            || self.node.state().trusted_projects.contains(project)
            || templates.all(|template| template.model.container.is_some())
        {
            return Ok(());
        }
        let message = format!(
            "project {project} may not run host processes until an admin runs \
             `berth project trust {project}`; a spec with an `image` needs no trust"
        );
        Err(Denial::Forbidden(message))
    }

    /// A write with nothing to tell.
    async fn change(&self, caller: &Caller, action: String, command: Command) -> ApiResult<()> {
        self.write(caller, action, command).await.map(|_| Json(()))
    }
}

pub struct ApiError(StatusCode, String);

type ApiResult<T> = Result<Json<T>, ApiError>;

fn refuse_unless(holds: bool, message: impl Into<String>) -> Result<(), ApiError> {
    if holds { Ok(()) } else { Err(ApiError::bad_request(message.into())) }
}

impl ApiError {
    fn bad_request(message: String) -> Self {
        Self(StatusCode::BAD_REQUEST, message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        berth_proxy::body::error(self.0, &self.1).into_response()
    }
}

impl From<Denial> for ApiError {
    fn from(denial: Denial) -> Self {
        let status = match denial {
            Denial::UnknownToken => return Self(StatusCode::UNAUTHORIZED, token::NEEDED.into()),
            Denial::Forbidden(_) => StatusCode::FORBIDDEN,
            Denial::Rejected(
                Rejection::NoSuchDeployment(_) | Rejection::NoSuchToken(_) | Rejection::Missing(..),
            ) => StatusCode::NOT_FOUND,
            Denial::Rejected(_) | Denial::Unfit(_) => StatusCode::BAD_REQUEST,
            Denial::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Denial::Unconfirmed(_) => StatusCode::GATEWAY_TIMEOUT,
        };
        Self(status, denial.to_string())
    }
}

impl From<WriteError> for ApiError {
    fn from(error: WriteError) -> Self {
        Denial::from(error).into()
    }
}
