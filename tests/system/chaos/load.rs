//! Clients that stream one answer after another through every gateway, and never retry.

use std::ops::Range;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::Shared;
use super::api::{self, Reply};
use super::fleet::{Fleet, ROLLING, STEADY};
use super::writes::Register;
use crate::harness::Caller;

const WHOLE_ANSWER: &str = "abcdefghij";

#[derive(Debug)]
pub struct Failure {
    pub request: u64,
    pub gateway: &'static str,
    pub during: Range<Instant>,
    pub reply: Reply,
}

pub fn start(workers: &mut JoinSet<Vec<Register>>, fleet: &Fleet, history: &Shared) {
    for (gateway, caller) in &fleet.entrances {
        for endpoint in [STEADY, ROLLING, ROLLING] {
            workers.spawn(stream(gateway, caller.clone(), endpoint, history.clone()));
        }
    }
}

async fn stream(
    gateway: &'static str,
    caller: Caller,
    endpoint: &str,
    history: Shared,
) -> Vec<Register> {
    while !history.lock().ending {
        let request = {
            let mut history = history.lock();
            history.requests_sent += 1;
            history.requests_sent
        };
        let (path, sent) = (format!("/e/{endpoint}/tokens?{request}"), Instant::now());
        match api::call(&caller, "POST", &path, "prompt".into()).await {
            Reply::Whole { status: 200, text } => {
                assert_eq!(text, WHOLE_ANSWER, "a cut stream was passed off as whole");
                *history.lock().whole_streams.entry(gateway).or_default() += 1;
            }
            reply => {
                let during = sent..Instant::now();
                history.lock().failures.push(Failure { request, gateway, during, reply });
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
    Vec::new()
}
