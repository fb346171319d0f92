//! Requests to the sample model, at a rate that rises and falls.

use std::f64::consts::TAU;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio::time::Instant;

const PERIOD: Duration = Duration::from_secs(60);
const TROUGH: f64 = 3.0;
pub const CREST: f64 = 100.0;
/// Bounds memory if the machine cannot keep up.
const MAX_OPEN: usize = 256;

/// Requests per second.
pub fn rate(elapsed: Duration) -> f64 {
    let rise = (1.0 - (TAU * elapsed.div_duration_f64(PERIOD)).cos()) / 2.0;
    TROUGH + (CREST - TROUGH) * rise
}

#[derive(Default)]
pub struct Tally {
    pub answered: AtomicU64,
    pub failed: AtomicU64,
}

pub async fn send(gateway: SocketAddr, token: &str, start: Instant, tally: Arc<Tally>) -> ! {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let (mut open, mut due) = (JoinSet::new(), start);
    loop {
        // After a pause, carry on from now and not with a burst.
        due = (due + Duration::from_secs_f64(1.0 / rate(start.elapsed()))).max(Instant::now());
        tokio::time::sleep_until(due).await;
        while open.try_join_next().is_some() {}
        if open.len() >= MAX_OPEN {
            open.join_next().await;
        }
        let request = Request::post(format!("http://{gateway}/e/{}/embed", super::NAME))
            .header(http::header::AUTHORIZATION, format!("Bearer {token}"))
            .body(format!(
                "Ship number {} asks for a berth before the tide turns.",
                fastrand::u16(..)
            ));
        let (answer, tally) = (client.request(request.expect("a valid request")), tally.clone());
        open.spawn(async move {
            let answered = match answer.await {
                Ok(response) => response.status().is_success() && response.collect().await.is_ok(),
                Err(_) => false,
            };
            if answered { &tally.answered } else { &tally.failed }.fetch_add(1, Relaxed);
        });
    }
}
