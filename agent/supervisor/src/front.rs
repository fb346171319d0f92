//! The port that gateways call: admits requests and forwards them to the model server.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use berth_model::access::MemberRole;
use berth_model::ids::{NodeId, ReplicaId};
use berth_proxy::body::{self, Body};
use berth_proxy::serve::{self, Handler};
use berth_proxy::{headers, hop};
use berth_wire::identity::Peer;
use berth_wire::tls::{self, ClientCertificate, LiveCertificate};
use http::header::{CONTENT_LENGTH, COOKIE, HOST, TRANSFER_ENCODING};
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use hyper::body::{Body as _, Incoming};
use rustls::pki_types::CertificateDer;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::admission::{Gate, Refusal};
use crate::protocol::{Launch, Trust};
use crate::upstream::{self, Failure, Upstream};

/// Returns the port, and a task that ends after `stop` once every answer has been delivered.
pub fn open(
    launch: &Launch,
    gate: Arc<Gate>,
    trust: watch::Receiver<Trust>,
    stop: CancellationToken,
) -> Result<(u16, JoinHandle<()>)> {
    let host = &launch.host;
    let certificate = LiveCertificate::new(launch.trust.credential.clone())?;
    let tls =
        tls::server(&host.ca, certificate.clone(), ClientCertificate::Required, &[hop::ALPN])?;
    let listener = bind(launch)?;
    listener.set_nonblocking(true)?;
    let port = listener.local_addr()?.port();
    let upstream = Upstream::start();
    tokio::spawn(follow_renewals(certificate, trust.clone()));
    let front =
        Arc::new(Front { replica: launch.replica.clone(), host: host.id, gate, trust, upstream });
    Ok((port, tokio::spawn(serve::serve(listener.try_into()?, Some(tls), front, stop))))
}

async fn follow_renewals(certificate: LiveCertificate, mut trust: watch::Receiver<Trust>) {
    while trust.changed().await.is_ok() {
        if let Ok(newer) = LiveCertificate::new(trust.borrow().credential.clone()) {
            certificate.replace_with(&newer);
        }
    }
}

/// Searches from a point that the replica's id fixes, so that after a reboot old routes still hold.
fn bind(launch: &Launch) -> Result<TcpListener> {
    let (ip, ports) = (launch.host.listen, &launch.host.ports);
    let first = crc32fast::hash(launch.replica.as_str().as_bytes()) as usize % ports.len();
    let candidates = ports.clone().cycle().skip(first).take(ports.len());
    let sockets: Vec<_> = candidates.map(|port| SocketAddr::new(ip, port)).collect();
    TcpListener::bind(&sockets[..]).with_context(|| {
        format!(
            "no port on {ip} is free in the agent's --port-range {}-{}",
            ports.start(),
            ports.end()
        )
    })
}

struct Front {
    replica: ReplicaId,
    host: NodeId,
    gate: Arc<Gate>,
    trust: watch::Receiver<Trust>,
    upstream: Arc<Upstream>,
}

impl Handler for Front {
    const LINGERS: bool = true;

    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        self.answer(request).await.unwrap_or_else(|refusal| {
            let mut response = body::answer(StatusCode::SERVICE_UNAVAILABLE, "");
            response.headers_mut().insert(hop::REFUSED, HeaderValue::from_static(refusal.as_str()));
            response
        })
    }

    async fn barred(&self, chain: &[CertificateDer<'_>]) {
        // Its own agent sends it the instances of batch jobs.
        let may_call = |peer: &Peer| peer.role != MemberRole::Agent || peer.id == self.host;
        if let Some(peer) = Peer::of(chain).filter(may_call) {
            let _ = self.trust.clone().wait_for(|trust| trust.barred.contains(&peer.id)).await;
        }
    }
}

impl Front {
    async fn answer(&self, mut request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
        if request.headers().get(hop::REPLICA).is_none_or(|named| named != self.replica.as_str()) {
            return Err(Refusal::OtherReplica);
        }
        if request.headers().contains_key(hop::AWAIT_SLOT) {
            return self.gate.vacancy().await.map(|()| body::answer(StatusCode::NO_CONTENT, ""));
        }
        let permit = self.gate.admit()?;
        let followed = self.gate.progress.follow(request.method());
        readdress(&mut request, permit.address);
        match self.upstream.send(permit, request, followed).await {
            Ok(mut response) => {
                headers::strip(response.headers_mut());
                Ok(response)
            }
            Err(Failure::NotListening) => {
                self.gate.close();
                Err(Refusal::Unready)
            }
            Err(Failure::NoAnswer(error)) => {
                let message =
                    format!("replica {} gave no answer: {}", self.replica, body::causes(&error));
                Ok(body::error(StatusCode::BAD_GATEWAY, &message))
            }
        }
    }
}

/// Makes the gateway's HTTP/2 request into an HTTP/1.1 one for the model server.
fn readdress(request: &mut Request<Incoming>, server: SocketAddr) {
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    *request.version_mut() = Version::HTTP_11;
    let has_body = !request.body().is_end_stream();
    let headers = request.headers_mut();
    headers::strip(headers);
    headers.insert(HOST, upstream::host_header(server));
    // Otherwise hyper takes a GET of unknown length to have no body.
    if has_body && !headers.contains_key(CONTENT_LENGTH) {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // HTTP/2 may split this header, and HTTP/1.1 may not.
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
}
