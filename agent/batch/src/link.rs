//! The way to one of the host's own replicas. It is the way that gateways take, so the supervisor
//! counts, limits and watches these requests like any others.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use berth_model::batch::Fault;
use berth_model::ids::{NodeId, ReplicaId};
use berth_model::limits::FAILED_STARTS_PER_DEPLOY;
use berth_model::report::{Condition, Life};
use berth_model::units::show_duration;
use berth_proxy::{body, hop};
use berth_wire::identity::supervisor_name;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::predictor::{Answer, Server};
use crate::{Result, Trouble};

const ANSWER_LIMIT: Duration = Duration::from_secs(600);
/// A server may fail its health check for as long as it works on one request.
const UNHEALTHY_LIMIT: Duration = Duration::from_secs(900);
const MAX_ANSWER_BYTES: usize = 64 << 20;
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(50);
/// How long a replica that is said to be ready may take no connection.
const FAILED_CONNECTS: u32 = 600;

type Sender = SendRequest<Full<Bytes>>;

/// What all of a host's links share.
#[derive(Clone)]
pub struct Connector {
    pub tls: TlsConnector,
    pub host: NodeId,
    pub ip: IpAddr,
}

pub struct Link {
    pub connector: Connector,
    pub replica: ReplicaId,
    pub route: String,
    /// Unknown until its supervisor has been heard.
    pub life: watch::Receiver<Option<Life>>,
    pub sender: Mutex<Option<Sender>>,
}

#[async_trait]
impl Server for Link {
    async fn predict(&self, body: Bytes) -> Result<Answer> {
        loop {
            let mut sender = self.once_ready().await?;
            let request = Request::post(format!("{}{}", hop::ORIGIN, self.route))
                .header(hop::REPLICA, self.replica.as_str())
                .header(CONTENT_TYPE, "application/json")
                .body(Full::new(body.clone()))
                .map_err(|error| Trouble(Fault::Replica, format!("its predict route: {error}")))?;
            let exchange = async {
                match sender.try_send_request(request).await {
                    Ok(response) if response.headers().contains_key(hop::REFUSED) => None,
                    Ok(response) => Some(read(response).await),
                    Err(error) if error.message().is_some() => None,
                    Err(error) => Some(Answer::Lost(body::causes(&error.into_error()))),
                }
            };
            match timeout(ANSWER_LIMIT, exchange).await {
                Ok(Some(answer)) => return Ok(answer),
                Ok(None) => sleep(PAUSE).await,
                Err(_) => {
                    return Ok(Answer::Lost(format!(
                        "no answer in {}",
                        show_duration(ANSWER_LIMIT)
                    )));
                }
            }
        }
    }
}

async fn read(response: Response<Incoming>) -> Answer {
    let status = response.status();
    match Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await {
        Ok(body) => Answer::Given(status, body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Answer::Unfit(format!("the model's answer is over {} MiB", MAX_ANSWER_BYTES >> 20))
        }
        Err(error) => Answer::Lost(body::causes(&*error)),
    }
}

impl Link {
    async fn once_ready(&self) -> Result<Sender> {
        let mut failures = 0;
        loop {
            let port = port_once_ready(self.life.clone()).await?;
            let mut sender = self.sender.lock().await;
            if let Some(open) = sender.as_ref().filter(|it| !it.is_closed()) {
                return Ok(open.clone());
            }
            let connecting = timeout(CONNECT_LIMIT, self.connect(port)).await;
            match connecting.context("connecting timed out").flatten() {
                Ok(new) => return Ok(sender.insert(new).clone()),
                Err(error) if failures == FAILED_CONNECTS => {
                    return Err(Trouble(
                        Fault::Replica,
                        format!("it cannot be reached: {error:#}"),
                    ));
                }
                Err(_) => failures += 1,
            }
            drop(sender);
            sleep(PAUSE).await;
        }
    }

    async fn connect(&self, port: u16) -> anyhow::Result<Sender> {
        let Connector { tls, host, ip } = &self.connector;
        let stream = TcpStream::connect((*ip, port)).await?;
        stream.set_nodelay(true)?;
        let stream = tls.connect(supervisor_name(*host).try_into()?, stream).await?;
        let (sender, connection) = hop::client().handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

/// Waits through a restart, but not through a server that no longer starts or stays unhealthy.
pub async fn port_once_ready(mut lives: watch::Receiver<Option<Life>>) -> Result<u16> {
    let mut first = None;
    let mut is_telling = |life: &Life| {
        matches!(life.condition, Condition::Ready | Condition::Unhealthy | Condition::Broken)
            || life.restarts > *first.get_or_insert(life.restarts) + FAILED_STARTS_PER_DEPLOY
    };
    let has_moved_on =
        |life: &Option<Life>| life.as_ref().is_none_or(|it| it.condition != Condition::Unhealthy);
    let (what, life) = loop {
        let life = lives.wait_for(|life| life.as_ref().is_some_and(&mut is_telling)).await;
        match life.ok().and_then(|life| life.clone()) {
            Some(Life { condition: Condition::Ready, port: Some(port), .. }) => return Ok(port),
            // Nothing restarts a server that answers its health check with an error.
            life @ Some(Life { condition: Condition::Unhealthy, .. }) => {
                if !matches!(
                    timeout(UNHEALTHY_LIMIT, lives.wait_for(has_moved_on)).await,
                    Ok(Ok(_))
                ) {
                    break ("stays unhealthy", life);
                }
            }
            life => break ("no longer starts", life),
        }
    };
    let failure = life.and_then(|life| life.last_failure);
    let cause = failure.map_or("it is gone".into(), |it| it.with_last_words());
    Err(Trouble(Fault::Replica, format!("its server {what}: {cause}")))
}
