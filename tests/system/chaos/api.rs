//! Calls that may fail, to one chosen member.

use anyhow::{Context, Result};
use berth_model::api::{RaftRole, Status};
use berth_proxy::body;
use http_body_util::BodyExt;

use super::gpus;
use crate::harness::{Caller, PATIENCE, until};

#[derive(Debug)]
#[expect(dead_code, reason = "the errors are read by whoever debugs a failure")]
pub enum Reply {
    Whole { status: u16, text: String },
    NeverSent(String),
    Lost(String),
}

pub async fn call(caller: &Caller, method: &str, path: &str, content: String) -> Reply {
    let mut connection = match patiently(caller.connect()).await {
        Ok(connection) => connection,
        Err(error) => return Reply::NeverSent(format!("{error:#}")),
    };
    let exchange = async {
        let request = caller.request(method, path, body::boxed(content));
        let (head, answer) = connection.send_request(request).await?.into_parts();
        let text = String::from_utf8(answer.collect().await?.to_bytes().into())?;
        Ok(Reply::Whole { status: head.status.as_u16(), text })
    };
    patiently(exchange).await.unwrap_or_else(|error| Reply::Lost(format!("{error:#}")))
}

async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, work).await.context("it hung")?
}

pub async fn get(caller: &Caller, path: &str) -> Option<String> {
    match call(caller, "GET", path, String::new()).await {
        Reply::Whole { status: 200, text } => Some(text),
        _ => None,
    }
}

/// Only one that a majority has confirmed. Not even a stale one may book a GPU twice.
pub async fn status(scheduler: &Caller) -> Option<Status> {
    let status: Status = serde_json::from_str(&get(scheduler, "/api/v1/status").await?).unwrap();
    gpus::assert_booked_once(&status);
    (!status.stale).then_some(status)
}

/// Waits until `scheduler` knows of a leader that is not `deposed`, and returns its name.
pub async fn leader(scheduler: &Caller, deposed: Option<&str>) -> String {
    let look = async || {
        let mut schedulers = status(scheduler).await?.schedulers.into_iter();
        schedulers.find(|it| it.role == RaftRole::Leader).map(|it| it.name.to_string())
    };
    let is_new = |name: &Option<String>| name.is_some() && name.as_deref() != deposed;
    until("a leader is elected", look, is_new).await.unwrap()
}
