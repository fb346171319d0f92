//! `berth dev --demo`. It uses the cluster through the same API and gateway as any user.

pub mod sample_model;
mod view;
mod wave;

use std::convert::Infallible;
use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_model::api::Status;
use http::Method;
use tokio::time::Instant;

use self::view::{Moment, Screen};
use self::wave::Tally;
use crate::client::{Client, ClientConfig};
use crate::commands::apply::{SpecFile, submit};
use crate::services::SimulatedHost;
use crate::terminal;

/// Unlikely to be one of the user's own, which the demo would replace and then delete.
const NAME: &str = "berth-demo";
const MAX_REPLICAS: u32 = 10;

pub fn hosts() -> Vec<SimulatedHost> {
    ["a:l4:4", "b:l4:4", "c:l4:4"].map(|host| host.parse().expect("a valid host")).into()
}

pub async fn run(config: &Path, gateway: SocketAddr) -> Result<Infallible> {
    let config = ClientConfig::read(config)?;
    let mut client = Client::new(&config)?;
    let spec = serde_json::json!({
        "name": NAME,
        "command": [std::env::current_exe()?.to_string_lossy(), "sample-model"],
        "resources": {"gpu": {"count": 1}},
        "scaling": {"max": MAX_REPLICAS, "utilization": {"interval": "2s", "window": "6s"}},
    });
    let file = SpecFile { text: spec.to_string().into(), folder: "/".into(), name: "demo".into() };
    submit(&mut client, file).await?;
    let (start, tally) = (Instant::now(), Arc::new(Tally::default()));
    tokio::select! {
        never = wave::send(gateway, &config.token, start, tally.clone()) => never,
        ended = show(client, start, &tally) => ended,
    }
}

async fn show(mut client: Client, start: Instant, tally: &Tally) -> Result<Infallible> {
    let mut screen = std::io::stdout().is_terminal().then(Screen::default);
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    loop {
        seconds.tick().await;
        let Status { hosts, deployments, .. } = client.get("status").await?;
        let deployment = deployments.into_iter().find(|each| each.name.as_str() == NAME);
        let deployment = deployment.context("the demo's deployment was deleted")?;
        if let Some(failure) = &deployment.failure {
            bail!("the sample model did not start: {}", failure.message);
        }
        let (answered, failed) = (tally.answered.load(Relaxed), tally.failed.load(Relaxed));
        let now = Moment { rate: wave::rate(start.elapsed()), answered, failed, deployment, hosts };
        match &mut screen {
            Some(screen) => terminal::redraw(&screen.next(&now)),
            None => terminal::print(&now.line()),
        }
    }
}

/// Keeps the sample model out of later runs in the same data directory.
pub async fn clean_up(dir: &Path) {
    if let Ok(mut client) =
        ClientConfig::read(&ClientConfig::path_in(dir)).and_then(|it| Client::new(&it))
    {
        let _ = client.change(Method::DELETE, &format!("deployments/{NAME}")).await;
    }
}
