//! Sends a request to a replica, and to another whenever one provably has not taken it.

use std::error::Error;
use std::sync::Arc;

use berth_model::ids::{Key, Name};
use berth_proxy::body::{self, Body};
use berth_proxy::hop;
use berth_proxy::inference::Refusal;
use http::request::Parts;
use http::{Request, Response, StatusCode};

use crate::pool::{Lease, Pool};
use crate::refusal::{self, Reason};
use crate::replay::Replay;
use crate::traffic::Visit;

pub async fn forward(
    endpoint: &Key,
    deployment: &Name,
    pool: &Arc<Pool>,
    head: Parts,
    body: Replay,
) -> Result<Response<Body>, Refusal> {
    let mut visit = pool.arrive();
    loop {
        let mut lease = match lease(pool, &visit, &head, &body).await {
            Ok(Some(lease)) => lease,
            Ok(None) => return Err(cut_off()),
            Err(reason) => {
                let refusal =
                    refusal::explain(endpoint, deployment, reason, pool.retry_after(&visit));
                visit.turn_away();
                body.discard();
                return Err(refusal);
            }
        };
        let Some(attempt) = body.attempt() else {
            visit.turn_away();
            return Err(failed(&body, "a replica refused the request after reading part of it"));
        };
        visit.dispatch();
        let mut request = Request::from_parts(head.clone(), attempt);
        request.headers_mut().insert(hop::REPLICA, lease.link.replica.clone());
        match lease.link.sender.try_send_request(request).await {
            Ok(response) if !response.headers().contains_key(hop::REFUSED) => {
                body.admitted();
                return Ok(response.map(|answer| body::holding(answer, (visit, lease), drop)));
            }
            Err(error) if error.message().is_none() && !was_never_taken(error.error()) => {
                let (replica, cause) = (&lease.link.replica, body::causes(error.error()));
                return Err(failed(&body, &format!("replica {replica:?} gave no answer: {cause}")));
            }
            Ok(_) | Err(_) => lease.refused(),
        }
        visit.take_back();
    }
}

/// `None` if its body broke off while it waited.
async fn lease(
    pool: &Arc<Pool>,
    visit: &Visit,
    head: &Parts,
    body: &Replay,
) -> Result<Option<Lease>, Reason> {
    if let Some(lease) = pool.lease_at_once(visit)? {
        return Ok(Some(lease));
    }
    let booked = body.most_held();
    let mut place = pool.room.enter(head, booked)?;
    let broken_off = async {
        body.read_ahead().await;
        if !body.client_failed() {
            place.give_back(booked.saturating_sub(body.most_held()));
            std::future::pending().await
        }
    };
    tokio::select! {
        biased;
        lease = pool.lease_in_turn(visit) => lease.map(Some),
        () = broken_off => Ok(None),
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

fn failed(body: &Replay, message: &str) -> Refusal {
    if body.client_failed() { cut_off() } else { Refusal::new(StatusCode::BAD_GATEWAY, message) }
}

fn cut_off() -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "the request's body was cut off or malformed")
}
