//! Probing the model server, and what a run of probes means.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Request;
use http::header::{CONNECTION, HOST};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

const PROBE_LIMIT: Duration = Duration::from_secs(5);
pub const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// Failures in a row that take a ready server out of rotation.
pub const FAILURES_TOLERATED: u32 = 3;

pub enum Probe {
    Passed,
    Failed(String),
    TimedOut,
}

/// A quick server is noticed at once, and a slow one is not pestered.
pub fn pause_while_starting(elapsed: Duration) -> Duration {
    (elapsed / 16).clamp(Duration::from_millis(1), Duration::from_millis(500))
}

pub async fn probe(port: u16, path: Option<&str>) -> Probe {
    match tokio::time::timeout(PROBE_LIMIT, ask(port, path)).await {
        Ok(Ok(())) => Probe::Passed,
        Ok(Err(error)) => Probe::Failed(format!("{error:#}")),
        Err(_) => Probe::TimedOut,
    }
}

async fn ask(port: u16, path: Option<&str>) -> Result<()> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.ok();
    // With no listener, a connection can be given its own target as its source port.
    let stream = stream.filter(|stream| stream.local_addr().is_ok_and(|own| own.port() != port));
    let stream =
        stream.with_context(|| format!("nothing listens on 127.0.0.1:{port}, its PORT"))?;
    let Some(path) = path else { return Ok(()) };
    let request = Request::get(path)
        .header(HOST, format!("127.0.0.1:{port}"))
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

/// Whether the server listens on every address. Only then is the port taken on another one too.
pub fn is_exposed(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::new(127, 66, 66, 66), port))
        .is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
}
