//! The one call that needs Podman's own API.

use std::path::Path;

use anyhow::{Result, bail};
use http::Request;
use http::header::{CONNECTION, CONTENT_TYPE, HOST};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::UnixStream;

pub async fn create_container(socket: &Path, spec: &Value) -> Result<()> {
    let request = Request::post("/v4.0.0/libpod/containers/create")
        .header(HOST, "podman")
        .header(CONNECTION, "close")
        .header(CONTENT_TYPE, "application/json")
        .body(spec.to_string())?;
    let stream = TokioIo::new(UnixStream::connect(socket).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let response =
        tokio::time::timeout(crate::REQUEST_LIMIT, sender.send_request(request)).await??;
    let status = response.status();
    if !status.is_success() {
        let body = response.into_body().collect().await?.to_bytes();
        let error: Value = serde_json::from_slice(&body).unwrap_or_default();
        bail!("{}", error["message"].as_str().unwrap_or(status.as_str()));
    }
    Ok(())
}
