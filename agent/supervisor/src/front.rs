//! The port that gateways call: admits requests and forwards them to the model server.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_model::access::MemberRole;
use berth_model::ids::ReplicaId;
use berth_proxy::body::{self, Body};
use berth_proxy::serve::{self, Handler};
use berth_proxy::{headers, hop};
use berth_wire::identity::Peer;
use berth_wire::tls::{self, ClientCertificate};
use http::uri::PathAndQuery;
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::CertificateDer;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::admission::{Gate, Refusal};
use crate::protocol::Launch;

/// Shorter than any common server's keep-alive (gunicorn's is 2 s), so that no request is written
/// to a connection that the server is closing.
const IDLE_CONNECTION_LIMIT: Duration = Duration::from_secs(1);

/// Returns the port, and a task that ends after `stop` once every answer has been delivered.
pub fn open(
    launch: &Launch,
    gate: Arc<Gate>,
    stop: CancellationToken,
) -> Result<(u16, JoinHandle<()>)> {
    let host = &launch.host;
    let tls =
        tls::server(&host.ca, host.credential.clone(), ClientCertificate::Required, &[hop::ALPN])?;
    let listener = bind(launch)?;
    listener.set_nonblocking(true)?;
    let port = listener.local_addr()?.port();
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_CONNECTION_LIMIT)
        .http1_max_buf_size(hop::HTTP1_BUFFER)
        .build(connector);
    let front = Arc::new(Front { replica: launch.replica.clone(), gate, client });
    Ok((port, tokio::spawn(serve::serve(listener.try_into()?, Some(tls), front, stop))))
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
    gate: Arc<Gate>,
    client: Client<HttpConnector, Incoming>,
}

impl Handler for Front {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        self.answer(request).await.unwrap_or_else(|refusal| {
            let mut response = body::answer(StatusCode::SERVICE_UNAVAILABLE, "");
            response.headers_mut().insert(hop::REFUSED, HeaderValue::from_static(refusal.as_str()));
            response
        })
    }

    fn accepts(&self, chain: &[CertificateDer]) -> bool {
        Peer::of(chain).is_some_and(|peer| peer.role != MemberRole::Agent)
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
        headers::strip(request.headers_mut());
        let path =
            request.uri().path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        *request.uri_mut() = model_uri(permit.port, path);
        *request.version_mut() = Version::HTTP_11;
        match self.client.request(request).await {
            Ok(mut response) => {
                headers::strip(response.headers_mut());
                Ok(response.map(|answer| body::holding(answer, permit)))
            }
            Err(error) if error.is_connect() => {
                self.gate.close();
                Err(Refusal::Unready)
            }
            Err(error) => {
                let message =
                    format!("replica {} gave no answer: {}", self.replica, body::causes(&error));
                Ok(body::error(StatusCode::BAD_GATEWAY, &message))
            }
        }
    }
}

fn model_uri(port: u16, path: PathAndQuery) -> Uri {
    let authority = format!("{}:{port}", Ipv4Addr::LOCALHOST);
    Uri::builder()
        .scheme("http")
        .authority(authority)
        .path_and_query(path)
        .build()
        .expect("valid parts")
}
