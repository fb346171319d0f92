//! Finding the deployment that a prediction goes to, and calling it.

use std::sync::Arc;
use std::time::Duration;

use berth_model::access::Grant;
use berth_model::ids::Key;
use berth_model::routes::Served;
use berth_model::units::show_duration;
use berth_proxy::body::{self, Body};
use berth_proxy::inference::{Endpoint, Inference, Path, Refusal};
use bytes::Bytes;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::time::{Instant, timeout_at};

use super::PAYLOAD_BYTES;
use crate::error::{Code, Error, Result};
use crate::names::Parent;

/// Vertex AI's, for a dedicated endpoint.
const USUAL_TIMEOUT: Duration = Duration::from_secs(600);

/// What `apply` makes is in every location.
pub fn find(inference: &dyn Inference, parent: &Parent, key: &Key) -> Result<Arc<dyn Endpoint>> {
    let missing = |more: &str| {
        let message = format!("endpoint {parent}/endpoints/{} does not exist{more}", key.name);
        Error::new(Code::NotFound, message)
    };
    let endpoint = inference.endpoint(key).ok_or_else(|| missing(""))?;
    match endpoint.route().details.as_ref().map(|details| &details.location) {
        Some(other) if *other != parent.location => Err(missing(&format!("; it is in {other}"))),
        _ => Ok(endpoint),
    }
}

pub struct Target {
    parent: Parent,
    key: Key,
    endpoint: Arc<dyn Endpoint>,
    split: usize,
    pub served: Served,
    pub deadline: Deadline,
}

#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: Instant,
    limit: Duration,
}

impl Deadline {
    pub fn after(limit: Duration) -> Self {
        Self { at: Instant::now() + limit, limit }
    }

    pub fn missed(self) -> Error {
        let message = format!(
            "the model did not answer within the endpoint's inference timeout of {}",
            show_duration(self.limit)
        );
        Error::new(Code::DeadlineExceeded, message)
    }
}

impl Target {
    /// The traffic split chooses, unless a deployed model is named.
    pub fn choose(
        inference: &dyn Inference,
        grant: &Grant,
        name: &str,
        deployed_model: Option<&str>,
    ) -> Result<Self> {
        let (parent, id) = Parent::of("endpoint", name, "endpoints")?;
        Refusal::unless_it_may_infer(grant, &parent.project)?;
        let key = parent.key("endpoint", id)?;
        let endpoint = find(inference, &parent, &key)?;
        let route = endpoint.route();
        let refuse = |code, trouble: &str| Error::new(code, format!("endpoint {id} {trouble}"));
        let split = match deployed_model {
            Some(wanted) => (route.splits.iter())
                .position(|split| split.served.as_ref().is_some_and(|it| it.id.as_str() == wanted))
                .ok_or_else(|| refuse(Code::NotFound, &format!("has no deployed model {wanted}"))),
            None if route.splits.is_empty() => {
                Err(refuse(Code::FailedPrecondition, "has no deployed model; deploy one first"))
            }
            None => endpoint.draw().ok_or_else(|| {
                refuse(Code::FailedPrecondition, "gives no model traffic; set its trafficSplit")
            }),
        }?;
        let served = route.splits[split].served.0.clone().ok_or_else(|| {
            refuse(Code::FailedPrecondition, "comes from an older scheduler; upgrade them all")
        })?;
        let timeout = route.details.as_ref().and_then(|it| it.serving.inference_timeout);
        let deadline = Deadline::after(timeout.unwrap_or(USUAL_TIMEOUT));
        Ok(Self { parent, key, endpoint, split, served, deadline })
    }

    pub fn model_name(&self) -> String {
        format!("{}/models/{}", self.parent, self.served.model)
    }

    pub fn predict_route(&self) -> Path<'_> {
        Path { prefix: None, rest: &self.served.predict_route }
    }

    /// Passes the caller's headers on, and returns once the answer has begun.
    pub async fn send(
        &self,
        path: Path<'_>,
        mut head: Parts,
        body: Bytes,
    ) -> Result<Response<Body>> {
        // Many model servers cannot read a body whose length is not given.
        let is_expected = head.method == Method::POST || head.headers.contains_key(CONTENT_LENGTH);
        if is_expected || !body.is_empty() {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        let answer = self.endpoint.send(self.split, path, Request::from_parts(head, body));
        let (began, answer) = (Instant::now(), timeout_at(self.deadline.at, answer).await);
        let answer = answer.map_err(|_| self.deadline.missed()).and_then(|it| Ok(it?));
        if self.served.access_log {
            let status = answer.as_ref().map_or_else(|it| it.code.in_rest().0, Response::status);
            let (endpoint, id, status) = (&self.key, &self.served.id, status.as_u16());
            let millis = began.elapsed().as_millis();
            tracing::info!(
                "prediction at {endpoint} by deployed model {id}: {status} in {millis} ms"
            );
        }
        answer
    }

    /// For a body that berth has unwrapped, and an answer that it will read. An answer that is not
    /// a success is an error.
    pub async fn ask(
        &self,
        mut head: Parts,
        content_type: Option<HeaderValue>,
        body: Bytes,
    ) -> Result<Response<Body>> {
        let is_about_the_wrapping = |name: &&HeaderName| {
            [ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE].contains(name)
                || name.as_str().starts_with("grpc-")
        };
        for name in head.headers.keys().filter(is_about_the_wrapping).cloned().collect::<Vec<_>>() {
            head.headers.remove(name);
        }
        head.headers.extend(content_type.map(|kind| (CONTENT_TYPE, kind)));
        let answer = self.send(self.predict_route(), head, body).await?;
        if answer.headers().get(CONTENT_ENCODING).is_some_and(|it| it != "identity") {
            return Err(Error::new(
                Code::FailedPrecondition,
                "the model compressed its answer unasked",
            ));
        }
        if answer.status().is_success() {
            return Ok(answer);
        }
        let (head, body) = answer.into_parts();
        let text = self.gather(body).await.unwrap_or_default();
        let message = format!(
            "the model answered {}: {}",
            head.status,
            String::from_utf8_lossy(&text).trim()
        );
        let seconds = head.headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        Err(Error {
            retry_after: seconds.map(Duration::from_secs),
            ..Error::new(Code::of_http(head.status), message)
        })
    }

    pub async fn gather(&self, answer: Body) -> Result<Bytes> {
        let answer = body::boxed(Limited::new(answer, PAYLOAD_BYTES));
        match timeout_at(self.deadline.at, answer.collect()).await {
            Ok(Ok(whole)) => Ok(whole.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                let message = format!(
                    "the model's answer is larger than the limit of {} MiB; streamRawPredict has none",
                    PAYLOAD_BYTES >> 20
                );
                Err(Error::new(Code::FailedPrecondition, message))
            }
            Ok(Err(error)) => Err(broke_off(&*error)),
            Err(_) => Err(self.deadline.missed()),
        }
    }

    /// Says who answered, in place of whatever the model claims.
    pub fn sign(&self, headers: &mut HeaderMap) {
        for (name, value) in [
            ("x-vertex-ai-endpoint-id", self.key.name.to_string()),
            ("x-vertex-ai-deployed-model-id", self.served.id.to_string()),
            ("x-vertex-ai-model", self.model_name()),
            ("x-vertex-ai-model-version-id", self.served.model_version.to_string()),
        ] {
            headers.insert(name, value.try_into().expect("names are plain"));
        }
    }
}

pub fn broke_off(error: &(dyn std::error::Error + 'static)) -> Error {
    Error::new(Code::Unavailable, format!("the model's answer broke off: {}", body::causes(error)))
}
