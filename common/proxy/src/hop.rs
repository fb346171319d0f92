//! The protocol between gateway and supervisor: HTTP/2 over mutual TLS, and three headers.

use std::time::Duration;

use http::HeaderName;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioTimer};

pub const ALPN: &[u8] = b"h2";
/// HTTP/2 needs a scheme and an authority. Supervisors read neither.
pub const ORIGIN: &str = "https://replica";

/// On a request: the replica that it is meant for. Its name carries the protocol's version.
pub const REPLICA: HeaderName = HeaderName::from_static("berth-v1-replica");
/// On a request: do not forward this, but answer 204 once a request would be admitted.
pub const AWAIT_SLOT: HeaderName = HeaderName::from_static("berth-await-slot");
/// On a response: the model server has seen none of the request, for the reason given.
pub const REFUSED: HeaderName = HeaderName::from_static("berth-refused");

// With hyper's defaults, a few stalled readers use up a connection's window and block the rest.
pub const STREAM_WINDOW: u32 = 256 << 10;
pub const CONNECTION_WINDOW: u32 = i32::MAX as u32;
pub const MAX_STREAMS: u32 = 10_000;
pub const HTTP1_BUFFER: usize = 64 << 10;
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(5);
pub(crate) const PING_LIMIT: Duration = Duration::from_secs(15);

/// A supervisor reads no body before admitting it, so flow control stops a gateway from sending
/// this much of a request that may yet be refused.
pub const MOST_SENT_BEFORE_ADMISSION: usize = 4 * STREAM_WINDOW as usize;

pub fn client() -> http2::Builder<TokioExecutor> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(STREAM_WINDOW as usize)
        .max_header_list_size(HTTP1_BUFFER as u32 * 2)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_LIMIT)
        .keep_alive_while_idle(true);
    builder
}
