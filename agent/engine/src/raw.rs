//! The two calls that bollard does not make.

use std::path::Path;

use anyhow::{Context, Result, bail};
use bollard::ClientVersion;
use http::header::{CONNECTION, CONTENT_TYPE, HOST, SERVER};
use http::request::Builder;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::UnixStream;

use crate::Unreachable;

pub struct Greeting {
    pub api: ClientVersion,
    pub is_podman: bool,
    pub version: String,
}

/// From the headers of a ping. To answer `/version`, Docker runs three programs.
pub async fn greet(socket: &Path) -> Result<Greeting> {
    let response = send(socket, Request::get("/_ping"), String::new()).await?;
    let header = |name: &str| response.headers().get(name)?.to_str().ok();
    let read = || {
        let (major, minor) = header("api-version")?.split_once('.')?;
        let api = ClientVersion {
            major_version: major.parse().ok()?,
            minor_version: minor.parse().ok()?,
        };
        // Such as `Docker/28.2.2 (linux)`.
        let version = header(SERVER.as_str()).and_then(|it| it.split(['/', ' ']).nth(1));
        let is_podman = header("libpod-api-version").is_some();
        Some(Greeting { api, is_podman, version: version.unwrap_or_default().into() })
    };
    read().context("it is neither Docker nor Podman")
}

pub async fn create_podman_container(socket: &Path, spec: &Value) -> Result<()> {
    let request =
        Request::post("/v4.0.0/libpod/containers/create").header(CONTENT_TYPE, "application/json");
    let response =
        tokio::time::timeout(crate::REQUEST_LIMIT, send(socket, request, spec.to_string())).await;
    let response = response.context(Unreachable)?.context(Unreachable)?;
    let status = response.status();
    if !status.is_success() {
        let body = response.into_body().collect().await?.to_bytes();
        let error: Value = serde_json::from_slice(&body).unwrap_or_default();
        bail!("{}", error["message"].as_str().unwrap_or(status.as_str()));
    }
    Ok(())
}

async fn send(socket: &Path, request: Builder, body: String) -> Result<Response<Incoming>> {
    let request = request.header(HOST, "engine").header(CONNECTION, "close").body(body)?;
    let stream = TokioIo::new(UnixStream::connect(socket).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}
