//! One try of a probe.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_model::spec::{Check, Probe};
use http::Request;
use http::header::{CONNECTION, HOST};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::server::Server;

pub enum Outcome {
    Passed,
    Failed(String),
    TimedOut,
    /// It could not be tried, through no fault of the server's.
    Unknown(String),
}

/// A quick server is noticed at once, and a slow one is not pestered.
pub fn pause_while_starting(probe: &Probe, elapsed: Duration) -> Duration {
    let longest = match probe.check {
        Check::Tcp | Check::Http(_) => probe.interval / 4,
        Check::Exec(_) => probe.interval,
    };
    (elapsed / 16).min(longest).max(Duration::from_millis(1))
}

pub async fn probe(server: &Server<'_>, probe: &Probe) -> Outcome {
    let asking = async {
        match &probe.check {
            Check::Tcp => server.connect(probe.port).await.map(drop),
            Check::Http(path) => get(server.connect(probe.port).await?, path).await,
            Check::Exec(command) => server.exec(command).await,
        }
    };
    match tokio::time::timeout(probe.timeout, asking).await {
        Ok(Ok(())) => Outcome::Passed,
        Ok(Err(error)) if error.is::<berth_engine::Unreachable>() => {
            Outcome::Unknown(format!("{error:#}"))
        }
        Ok(Err(error)) => Outcome::Failed(format!("{error:#}")),
        Err(_)
            if matches!(probe.check, Check::Exec(_))
                && let Err(error) = server.check_engine().await =>
        {
            Outcome::Unknown(format!("{error:#}"))
        }
        Err(_) => Outcome::TimedOut,
    }
}

async fn get(stream: TcpStream, path: &str) -> Result<()> {
    let request = Request::get(path)
        .header(HOST, crate::upstream::host_header(stream.peer_addr()?))
        .header(CONNECTION, "close")
        .body(String::new())?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let exchange = async {
        let response = sender.send_request(request).await?;
        let status = response.status();
        // Hanging up on an unread answer makes some servers log an error.
        let mut body = response.into_body();
        while let Some(Ok(_)) = http_body_util::BodyExt::frame(&mut body).await {}
        hyper::Result::Ok(status)
    };
    let status = tokio::join!(exchange, connection).0.with_context(|| format!("GET {path}"))?;
    ensure!(status.is_success(), "GET {path} answered {status}");
    Ok(())
}
