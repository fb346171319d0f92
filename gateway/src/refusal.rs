//! What a request is told when it gets no replica.

use std::time::Duration;

use berth_model::ids::{Key, Name};
use berth_model::units::show_duration;
use berth_proxy::inference::Refusal;
use http::StatusCode;

use crate::room::{BYTES_PER_DEPLOYMENT, BYTES_PER_GATEWAY, REQUESTS_PER_DEPLOYMENT};

/// Vertex AI's words, which its clients look for.
const NOT_READY: &str =
    "Model is not yet ready for inference. Please wait and then try your request again";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// There is no replica, and the deployment does not hold requests.
    Cold,
    TooManyRequests,
    TooManyBytes,
    GatewayFull,
    /// After waiting this long.
    NoRoom(Duration),
    NotStarted(Duration),
    Gone,
}

pub fn explain(
    endpoint: &Key,
    deployment: &Name,
    reason: Reason,
    retry_after: Option<Duration>,
) -> Refusal {
    let about = |trouble: &str| format!("{endpoint}: {trouble}; see `berth why {deployment}`");
    let full = |trouble: String| (StatusCode::TOO_MANY_REQUESTS, about(&trouble));
    let timed_out = |trouble: &str, waited| {
        let limit = show_duration(waited);
        (
            StatusCode::SERVICE_UNAVAILABLE,
            about(&format!("{trouble} within the {limit} wait limit")),
        )
    };
    let (status, message) = match reason {
        Reason::Cold => (StatusCode::TOO_MANY_REQUESTS, NOT_READY.into()),
        Reason::TooManyRequests => {
            full(format!("{REQUESTS_PER_DEPLOYMENT} requests are already waiting"))
        }
        Reason::TooManyBytes => full(format!(
            "its waiting requests already fill their {} MiB of memory",
            BYTES_PER_DEPLOYMENT >> 20
        )),
        Reason::GatewayFull => full(format!(
            "waiting requests already fill this gateway's {} MiB for all deployments",
            BYTES_PER_GATEWAY >> 20
        )),
        Reason::NoRoom(waited) => timed_out("no replica was reachable and had room", waited),
        Reason::NotStarted(waited) => timed_out("no replica became ready", waited),
        Reason::Gone => (
            StatusCode::SERVICE_UNAVAILABLE,
            about("it was undeployed or deleted, or its deploy failed"),
        ),
    };
    Refusal { status, message, retry_after }
}
