//! Accepting connections and serving HTTP/1.1 and HTTP/2 on them.

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::body::Body;
use crate::hop;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
const FIRST_REQUEST_LIMIT: Duration = Duration::from_secs(10);
/// Also how long an idle HTTP/1.1 connection is kept, so it outlasts load balancers' own limits.
const HEADER_LIMIT: Duration = Duration::from_secs(620);

pub trait Handler: Send + Sync + 'static {
    /// Whether a connection ends only once the caller has closed it too. It costs a descriptor.
    const LINGERS: bool = false;

    fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Response<Body>> + Send;

    /// Ends when the holder of this verified chain may no longer call, which cuts its connection.
    fn barred(&self, _chain: &[CertificateDer]) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

/// Serves until `stop`, and then until open requests have finished. Dropping it cuts them.
pub async fn serve<H: Handler>(
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    handler: Arc<H>,
    stop: CancellationToken,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(greet(stream, tls.clone(), handler.clone(), stop.child_token()));
                }
                Err(error) => {
                    // Most likely out of descriptors, which only time cures.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
            Some(_) = connections.join_next() => {}
            () = stop.cancelled() => break,
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn greet<H: Handler>(
    stream: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    handler: Arc<H>,
    stop: CancellationToken,
) {
    // Tokens of a streamed answer must not wait for a full packet.
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return converse(stream, handler, stop).await };
    let kept = H::LINGERS.then(|| stream.as_fd().try_clone_to_owned());
    let handshake = tokio::time::timeout(HANDSHAKE_LIMIT, TlsAcceptor::from(tls).accept(stream));
    match stop.run_until_cancelled(handshake).await {
        Some(Ok(Ok(stream))) => {
            let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
            tokio::select! {
                biased;
                () = handler.barred(&chain) => {}
                () = converse(stream, handler.clone(), stop) => {
                    if let Some(Ok(socket)) = kept {
                        let _ = tokio::time::timeout(hop::PING_LIMIT, linger(socket)).await;
                    }
                }
            }
        }
        Some(Ok(Err(error))) => tracing::debug!("a TLS handshake failed: {error}"),
        Some(Err(_)) | None => {}
    }
}

/// A closed socket answers a late ping or window update with a reset, and drops what it has not
/// yet delivered.
async fn linger(socket: OwnedFd) -> std::io::Result<u64> {
    let mut socket = TcpStream::from_std(socket.into())?;
    socket.shutdown().await?;
    tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
}

async fn converse<H: Handler>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handler: Arc<H>,
    stop: CancellationToken,
) {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_LIMIT)
        .max_buf_size(hop::HTTP1_BUFFER);
    builder
        .http2()
        .timer(TokioTimer::new())
        .initial_stream_window_size(hop::STREAM_WINDOW)
        .initial_connection_window_size(hop::CONNECTION_WINDOW)
        .max_send_buf_size(hop::STREAM_WINDOW as usize)
        .max_header_list_size(hop::HTTP1_BUFFER as u32 * 2)
        .max_concurrent_streams(hop::MAX_STREAMS)
        .max_pending_accept_reset_streams(hop::MAX_STREAMS as usize)
        .keep_alive_interval(hop::PING_INTERVAL)
        .keep_alive_timeout(hop::PING_LIMIT);
    let has_called = AtomicBool::new(false);
    let silence = async {
        tokio::time::sleep(FIRST_REQUEST_LIMIT).await;
        if has_called.load(Relaxed) {
            std::future::pending().await
        }
    };
    let service = service_fn(|request| {
        has_called.store(true, Relaxed);
        let response = handler.clone().handle(request);
        async move { Ok::<_, Infallible>(response.await) }
    });
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    let ended = tokio::select! {
        ended = connection.as_mut() => ended,
        () = silence => return,
        () = stop.cancelled() => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = ended {
        tracing::debug!("a connection ended badly: {error}");
    }
}
