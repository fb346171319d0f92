//! A small text embedding server. Texts that share spellings get similar vectors.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_proxy::body::{self, Body};
use berth_proxy::serve::{self, Handler};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::sync::Mutex;

/// The arithmetic runs on the CPU. This stands for the time that a real model's kernels would take.
pub const GPU_TIME: Duration = Duration::from_millis(50);
const DIMENSIONS: usize = 128;
const MAX_TEXT_BYTES: usize = 64 << 10;

/// A random projection of the text's character trigrams, scaled to length 1.
fn embed(text: &str) -> Vec<f32> {
    let letters: Vec<_> = format!("  {text}  ").to_lowercase().chars().collect();
    let mut vector = vec![0f32; DIMENSIONS];
    for trigram in letters.windows(3) {
        let mut hasher = DefaultHasher::new();
        trigram.hash(&mut hasher);
        let mut weights = fastrand::Rng::with_seed(hasher.finish());
        vector.iter_mut().for_each(|sum| *sum += weights.f32() - 0.5);
    }
    let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt();
    vector.iter().map(|x| x / length).collect()
}

#[derive(Default)]
struct SampleModel {
    gpu: Mutex<()>,
}

impl Handler for SampleModel {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        if (request.method(), request.uri().path()) != (&Method::POST, "/embed") {
            return body::error(StatusCode::NOT_FOUND, "POST text to /embed");
        }
        let Ok(text) = Limited::new(request.into_body(), MAX_TEXT_BYTES).collect().await else {
            return body::error(StatusCode::PAYLOAD_TOO_LARGE, "send at most 64 KiB");
        };
        let _turn = self.gpu.lock().await;
        let embedding = embed(&String::from_utf8_lossy(&text.to_bytes()));
        tokio::time::sleep(GPU_TIME).await;
        body::answer(StatusCode::OK, format!("{{\"embedding\": {embedding:?}}}\n"))
    }
}

pub async fn serve() -> Result<()> {
    let port: u16 =
        std::env::var("PORT").ok().and_then(|port| port.parse().ok()).context("set PORT")?;
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    crate::terminal::note(&format!("the sample model is listening on port {port}"));
    serve::serve(listener, None, Arc::new(SampleModel::default()), Default::default()).await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alike_texts_are_closer_than_unlike_ones() {
        let similarity = |a, b| embed(a).iter().zip(embed(b)).map(|(x, y)| x * y).sum::<f32>();
        assert!(similarity("the ship is in the harbour", "A ship in the harbour") > 0.6);
        assert!(similarity("the ship is in the harbour", "quarterly tax forms") < 0.3);
    }
}
