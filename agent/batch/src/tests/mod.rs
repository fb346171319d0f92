mod instances;
mod jobs;
mod predicting;
mod reading;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::StatusCode;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::Result;
use crate::predictor::{Answer, Predictor, Server};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Its timers take no time.
fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap()
}

/// Answers each batch as its function does.
struct Model<F>(F);

#[async_trait]
impl<F: Fn(&[Value]) -> Answer + Send + Sync> Server for Model<F> {
    async fn predict(&self, body: Bytes) -> Result<Answer> {
        tokio::task::yield_now().await;
        let sent: Value = serde_json::from_slice(&body).unwrap();
        Ok(self.0(sent["instances"].as_array().unwrap()))
    }
}

fn predictor(model: impl Fn(&[Value]) -> Answer + Send + Sync + 'static) -> Arc<Predictor> {
    Predictor::new(Box::new(Model(model)), None, 4).into()
}

fn echo(instances: &[Value]) -> Answer {
    Answer::Given(StatusCode::OK, format!("{:#}", json!({ "predictions": instances })).into())
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
