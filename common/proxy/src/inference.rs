//! What a gateway offers to an API other than its own. None of it needs a scheduler.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use berth_model::access::{Grant, Role};
use berth_model::ids::{Key, Name};
use berth_model::routes::Route;
use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, Request, Response, StatusCode};

use crate::body::{self, Body};

pub trait Inference: Send + Sync {
    /// What the token among these headers may do.
    fn grant(&self, headers: &HeaderMap) -> Result<Grant, Refusal>;

    fn endpoint(&self, key: &Key) -> Option<Arc<dyn Endpoint>>;
}

/// As it was when it was looked up. A deployment is named by its place in the route's splits.
#[async_trait]
pub trait Endpoint: Send + Sync {
    fn route(&self) -> &Route;

    /// By the traffic split. `None` if no deployment has traffic.
    fn draw(&self) -> Option<usize>;

    /// The model gets neither the token nor hop-by-hop headers.
    async fn send(
        &self,
        split: usize,
        path: Path<'_>,
        request: Request<Bytes>,
    ) -> Result<Response<Body>, Refusal>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path<'a> {
    /// What the caller put in front of `rest`, if the caller chose it.
    pub prefix: Option<&'a str>,
    /// The model's path and query. It may lack its leading slash.
    pub rest: &'a str,
}

/// Why there is no answer from a model.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), retry_after: None }
    }

    pub fn unless_it_may_infer(grant: &Grant, project: &Name) -> Result<(), Self> {
        if grant.allows(Role::Infer, project) {
            return Ok(());
        }
        let message = format!("this token may not call models in project {project}");
        Err(Self::new(StatusCode::FORBIDDEN, message))
    }

    pub fn answer(self) -> Response<Body> {
        let mut response = body::error(self.status, &self.message);
        set_retry_after(response.headers_mut(), self.retry_after);
        response
    }
}

pub fn set_retry_after(headers: &mut HeaderMap, pause: Option<Duration>) {
    if let Some(pause) = pause {
        headers.insert(RETRY_AFTER, (pause.as_secs_f64().ceil() as u64).max(1).into());
    }
}
