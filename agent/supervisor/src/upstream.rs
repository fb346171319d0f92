//! Connections to the model server.

use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_model::limits::DRAIN_DEADLINE;
use berth_proxy::body::{self, Body};
use berth_proxy::hop;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::admission::Permit;
use crate::progress::{Answer, Followed};

/// Shorter than any common server's keep-alive (gunicorn's is 2 s), so that no request is written
/// to a connection that the server is closing.
const IDLE_LIMIT: Duration = Duration::from_secs(1);

pub enum Failure {
    /// The server has seen none of the request.
    NotListening,
    NoAnswer(hyper::Error),
}

pub struct Upstream {
    idle: Mutex<Vec<(Instant, Connection)>>,
    has_idle: Notify,
}

struct Connection {
    address: SocketAddr,
    sender: SendRequest<Body>,
    /// Outlives hyper's own handle, which closes when a request is abandoned. Only under a limit,
    /// where a request whose client has left goes on holding its slot.
    socket: Option<std::net::TcpStream>,
}

/// Servers that guard against DNS rebinding accept only a loopback name.
pub fn host_header(server: SocketAddr) -> HeaderValue {
    format!("127.0.0.1:{}", server.port()).try_into().expect("digits and dots")
}

impl Upstream {
    pub fn start() -> Arc<Self> {
        let upstream = Arc::new(Self { idle: Mutex::default(), has_idle: Notify::new() });
        tokio::spawn(upstream.clone().close_idle());
        upstream
    }

    pub async fn send(
        self: &Arc<Self>,
        permit: Permit,
        request: Request<Incoming>,
        followed: Arc<Followed>,
    ) -> Result<Response<Body>, Failure> {
        let (mut request, reusable) =
            gather_if_small(request, &followed).await.map_err(Failure::NoAnswer)?;
        let (address, has_limit, mut exchange) = (
            permit.address,
            permit.is_limited(),
            Exchange { upstream: self.clone(), permit: Some(permit), connection: None, reusable },
        );
        loop {
            let reused = self.take_idle(address, has_limit);
            let is_new = reused.is_none();
            let connection = match reused {
                Some(connection) => connection,
                None => connect(address, has_limit).await.map_err(|_| Failure::NotListening)?,
            };
            match exchange.connection.insert(connection).sender.try_send_request(request).await {
                Ok(response) => {
                    // An error is an answer, whatever its body does.
                    if response.body().is_end_stream() || !response.status().is_success() {
                        followed.answered();
                    }

                    return Ok(response.map(|answer| {
                        body::holding(Answer(answer, followed), exchange, Exchange::finish)
                    }));
                }
                Err(mut error) => {
                    exchange.connection = None;
                    match error.take_message() {
                        Some(_) if is_new => return Err(Failure::NotListening),
                        Some(unsent) => request = unsent,
                        None => return Err(Failure::NoAnswer(error.into_error())),
                    }
                }
            }
        }
    }

    fn take_idle(&self, address: SocketAddr, has_limit: bool) -> Option<Connection> {
        let mut idle = self.idle.lock();
        let usable = idle.iter().rposition(|(since, it)| {
            (it.address, it.socket.is_some()) == (address, has_limit)
                && it.sender.is_ready()
                && since.elapsed() < IDLE_LIMIT
        });
        Some(idle.remove(usable?).1)
    }

    /// A server with one thread serves nobody else while a connection is open.
    async fn close_idle(self: Arc<Self>) {
        loop {
            self.has_idle.notified().await;
            while !self.idle.lock().is_empty() {
                tokio::time::sleep(IDLE_LIMIT / 4).await;
                self.idle
                    .lock()
                    .retain(|(since, it)| since.elapsed() < IDLE_LIMIT && !it.sender.is_closed());
            }
        }
    }
}

async fn connect(address: SocketAddr, has_limit: bool) -> anyhow::Result<Connection> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let socket = has_limit.then(|| stream.as_fd().try_clone_to_owned()).transpose()?;
    let (sender, connection) = http1::Builder::new()
        .max_buf_size(hop::HTTP1_BUFFER)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(connection);
    Ok(Connection { address, sender, socket: socket.map(Into::into) })
}

/// A server that answers before it has the whole body may hang up without saying so, under the
/// next request. So a small body goes out with its head, and only then is the connection reusable.
async fn gather_if_small(
    request: Request<Incoming>,
    followed: &Arc<Followed>,
) -> hyper::Result<(Request<Body>, bool)> {
    let (head, body) = request.into_parts();
    let is_small = body.is_end_stream()
        || body.size_hint().exact().is_some_and(|size| size <= hop::HTTP1_BUFFER as u64);
    let body = if is_small {
        let whole = body.collect().await?.to_bytes();
        followed.sent();
        body::boxed(Full::new(whole))
    } else {
        body::holding(body, followed.clone(), |followed| followed.sent())
    };
    Ok((Request::from_parts(head, body), is_small))
}

/// One request's hold on a slot and a connection.
struct Exchange {
    upstream: Arc<Upstream>,
    permit: Option<Permit>,
    connection: Option<Connection>,
    reusable: bool,
}

impl Exchange {
    fn finish(mut self) {
        if let Some(connection) =
            self.connection.take().filter(|it| self.reusable && !it.sender.is_closed())
        {
            self.upstream.idle.lock().push((Instant::now(), connection));
            self.upstream.has_idle.notify_one();
        }
    }
}

impl Drop for Exchange {
    /// Many servers work on after their client has left. The slot is free only when the server
    /// hangs up too, or writes and so finds out.
    fn drop(&mut self) {
        let Some(socket) = self.connection.take().and_then(|it| it.socket) else { return };
        let permit = self.permit.take();
        tokio::spawn(async move {
            let _ = socket.shutdown(Shutdown::Write);
            if let Ok(socket) = TcpStream::from_std(socket) {
                let _ = tokio::time::timeout(DRAIN_DEADLINE, socket.peek(&mut [0])).await;
            }
            drop(permit);
        });
    }
}
