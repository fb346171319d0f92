//! The connection to one supervisor.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_model::ids::ReplicaId;
use berth_model::routes::Target;
use berth_proxy::hop;
use berth_wire::identity::supervisor_name;
use http::{HeaderValue, Request, StatusCode};
use hyper::client::conn::http2::SendRequest;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use crate::replay::Attempt;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Link {
    pub sender: SendRequest<Attempt>,
    pub replica: HeaderValue,
    recheck: Arc<Notify>,
}

impl Link {
    pub fn recheck(&self) {
        self.recheck.notify_one();
    }
}

/// What all of a gateway's links share.
#[derive(Clone)]
pub struct Connector {
    pub tls: TlsConnector,
    pub unreachable: Arc<Mutex<BTreeMap<ReplicaId, String>>>,
}

/// Takes a replica off the unreachable list when its route goes.
struct Complaint<'a>(&'a Connector, &'a ReplicaId);

impl Drop for Complaint<'_> {
    fn drop(&mut self) {
        self.0.unreachable.lock().remove(self.1);
    }
}

/// Offers a link whenever the supervisor is connected and has room, and withdraws it otherwise.
/// So no request ever waits on a connection attempt to a dead host.
pub async fn keep(target: Target, connector: Connector, set_link: impl Fn(Option<Link>)) {
    let mut pause = FIRST_PAUSE;
    let _complaint = Complaint(&connector, &target.replica);
    loop {
        let Err(error) = offer(&target, &connector, &set_link, &mut pause).await;
        set_link(None);
        // A replica that is stopping drops its connections just before its route goes.
        if pause > LONGEST_PAUSE / 4 || error.is::<tokio::time::error::Elapsed>() {
            let trouble = format!("{}: {error:#}", target.address);
            if connector
                .unreachable
                .lock()
                .insert(target.replica.clone(), trouble.clone())
                .is_none()
            {
                tracing::warn!("cannot reach replica {} at {trouble}", target.replica);
            }
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

async fn offer(
    target: &Target,
    connector: &Connector,
    set_link: &impl Fn(Option<Link>),
    pause: &mut Duration,
) -> Result<Infallible> {
    let connecting = tokio::time::timeout(CONNECT_LIMIT, connect(target, &connector.tls));
    let (sender, mut connection) = connecting.await.context("connecting timed out")??;
    connector.unreachable.lock().remove(&target.replica);
    let mut link =
        Link { sender, replica: target.replica.as_str().parse()?, recheck: Arc::default() };
    loop {
        let request = Request::get(format!("{}/", hop::ORIGIN))
            .header(hop::REPLICA, &link.replica)
            .header(hop::AWAIT_SLOT, "1")
            .body(Attempt::empty())?;
        let answer = link.sender.send_request(request).await?;
        let refusal = answer.headers().get(hop::REFUSED);
        ensure!(answer.status() == StatusCode::NO_CONTENT, "it refuses requests ({refusal:?})");
        *pause = FIRST_PAUSE;
        set_link(Some(link.clone()));
        tokio::select! {
            () = link.recheck.notified() => {}
            _ = &mut connection => bail!("the connection closed"),
        }
    }
}

/// The connection's task is not ours to cancel: it ends after its last stream.
async fn connect(
    target: &Target,
    tls: &TlsConnector,
) -> Result<(SendRequest<Attempt>, JoinHandle<hyper::Result<()>>)> {
    let stream = TcpStream::connect((target.address.host.as_str(), target.address.port)).await?;
    stream.set_nodelay(true)?;
    let stream = tls.connect(supervisor_name(target.host).try_into()?, stream).await?;
    let (sender, connection) = hop::client().handshake(TokioIo::new(stream)).await?;
    Ok((sender, tokio::spawn(connection)))
}
