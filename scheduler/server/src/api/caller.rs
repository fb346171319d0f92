//! Who is calling, and in which project.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use berth_model::access::{Grant, Role};
use berth_model::ids::{Key, Name};
use berth_wire::token;
use serde::Deserialize;

use super::{Api, ApiError, READ_LIMIT};

pub struct Caller {
    pub grant: Grant,
    pub project: Name,
}

impl Caller {
    pub fn require(&self, role: Role) -> Result<(), ApiError> {
        if self.grant.allows(role, &self.project) {
            return Ok(());
        }
        let message = format!("this token may not do that in project {}", self.project);
        Err(ApiError(StatusCode::FORBIDDEN, message))
    }

    pub fn key(&self, name: Name) -> Key {
        Key { project: self.project.clone(), name }
    }
}

#[derive(Deserialize)]
struct Scope {
    project: Option<Name>,
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, ApiError> {
        let unauthorized = || ApiError(StatusCode::UNAUTHORIZED, token::NEEDED.into());
        let header = parts.headers.get(AUTHORIZATION);
        let hash =
            header.and_then(|it| token::hash_of_bearer(it.as_bytes())).ok_or_else(unauthorized)?;
        // This scheduler may simply be behind.
        if !api.node.state().tokens.contains_key(&hash) {
            api.node.confirm(READ_LIMIT).await;
        }
        let tokens = api.node.state().tokens;
        if tokens.is_empty() {
            let message = "this scheduler has not caught up with the cluster yet";
            return Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, message.into()));
        }
        let grant = tokens.get(&hash).ok_or_else(unauthorized)?.clone();
        let Query(Scope { project }) = Query::try_from_uri(&parts.uri)
            .map_err(|error| ApiError(StatusCode::BAD_REQUEST, error.body_text()))?;
        Ok(Self { project: project.unwrap_or_else(|| grant.home_project()), grant })
    }
}
