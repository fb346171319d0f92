//! Sends a request to a replica, and to another whenever one provably has not taken it.

use std::error::Error;
use std::sync::Arc;

use berth_model::ids::Key;
use berth_model::units::show_duration;
use berth_proxy::body::{self, Body};
use berth_proxy::hop;
use http::header::RETRY_AFTER;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::time::Instant;

use crate::pool::{MAX_WAITING, NoReplica, Pool, WAIT_LIMIT};
use crate::replay::Replay;

pub async fn forward(
    endpoint: &Key,
    pool: &Arc<Pool>,
    request: Request<Incoming>,
) -> Response<Body> {
    let (head, body) = request.into_parts();
    let (body, arrived) = (Replay::new(body), Instant::now());
    let mut retry = false;
    loop {
        let mut lease = match pool.lease(arrived, retry).await {
            Ok(lease) => lease,
            Err(why) => return no_replica(endpoint, why),
        };
        let Some(attempt) = body.attempt() else {
            return failed(&body, "a replica refused the request after reading part of it");
        };
        let mut request = Request::from_parts(head.clone(), attempt);
        request.headers_mut().insert(hop::REPLICA, lease.link.replica.clone());
        match lease.link.sender.try_send_request(request).await {
            Ok(response) if !response.headers().contains_key(hop::REFUSED) => {
                body.admitted();
                return response.map(|answer| body::holding(answer, lease, drop));
            }
            Err(error) if error.message().is_none() && !was_never_taken(error.error()) => {
                let (replica, cause) = (&lease.link.replica, body::causes(error.error()));
                return failed(&body, &format!("replica {replica:?} gave no answer: {cause}"));
            }
            Ok(_) | Err(_) => lease.refused(),
        }
        retry = true;
    }
}

/// HTTP/2 promises this of a refused stream, and of one that a graceful GOAWAY left out.
fn was_never_taken(error: &hyper::Error) -> bool {
    let Some(error) = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()) else {
        return false;
    };
    error.is_remote()
        && match error.reason() {
            Some(h2::Reason::REFUSED_STREAM) => true,
            Some(h2::Reason::NO_ERROR) => error.is_go_away(),
            _ => false,
        }
}

fn failed(body: &Replay, message: &str) -> Response<Body> {
    if body.client_failed() {
        return body::error(StatusCode::BAD_REQUEST, "the request's body was cut off or malformed");
    }
    body::error(StatusCode::BAD_GATEWAY, message)
}

fn no_replica(endpoint: &Key, why: NoReplica) -> Response<Body> {
    let (status, message) = match why {
        NoReplica::QueueFull => {
            (StatusCode::TOO_MANY_REQUESTS, format!("{MAX_WAITING} requests are already waiting"))
        }
        NoReplica::WaitedTooLong => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!(
                "no replica was ready, reachable and had room within {}",
                show_duration(WAIT_LIMIT)
            ),
        ),
        NoReplica::Gone => {
            (StatusCode::SERVICE_UNAVAILABLE, "its deploy failed, or it was deleted".into())
        }
    };
    let name = &endpoint.name;
    let mut response =
        body::error(status, &format!("{endpoint}: {message}; see `berth why {name}`"));
    if why != NoReplica::Gone {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
