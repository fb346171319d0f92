//! Who is calling, in which project, and with which options.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use berth_model::access::{Grant, Role};
use berth_model::control::{Control, Denial, Session, require_role};
use berth_model::ids::{Key, Name, ReplicaId};
use berth_model::state::Token;
use berth_wire::token;
use serde::Deserialize;

use super::{Api, ApiError};

/// Rides out an election. After this a read is answered from what is known, and marked stale.
pub const READ_LIMIT: Duration = Duration::from_secs(1);

pub struct Caller {
    pub name: Name,
    pub grant: Grant,
    pub project: Name,
    pub options: Options,
    /// The state may lack changes that were acknowledged before this call.
    pub stale: bool,
}

/// Carries [`Caller::stale`] out to the response.
#[derive(Clone, Default)]
pub struct StaleMark(pub Arc<AtomicBool>);

/// Every query parameter of the API, so that a misspelt one is an error.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    project: Option<Name>,
    pub folder: Option<String>,
    #[serde(default)]
    pub force: bool,
    pub after: Option<u64>,
    pub lines: Option<u32>,
    pub replica: Option<ReplicaId>,
}

impl Caller {
    pub fn require(&self, role: Role) -> Result<(), ApiError> {
        Ok(require_role(&self.name, &self.grant, role, &self.project)?)
    }

    pub fn key(&self, name: Name) -> Key {
        Key { project: self.project.clone(), name }
    }
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let header = parts.headers.get(AUTHORIZATION);
        let hash = header.and_then(|it| token::hash_of_bearer(it.as_bytes()));
        let Session { token: Token { name, grant, .. }, stale, .. } =
            api.identify(hash.ok_or(Denial::UnknownToken)?).await?;
        if let Some(mark) = parts.extensions.get::<StaleMark>() {
            mark.0.store(stale, Relaxed);
        }
        let Query(options): Query<Options> = Query::try_from_uri(&parts.uri)
            .map_err(|error| ApiError(StatusCode::BAD_REQUEST, error.body_text()))?;
        let project = options.project.clone().unwrap_or_else(|| grant.home_project());
        Ok(Self { name, grant, project, options, stale })
    }
}
