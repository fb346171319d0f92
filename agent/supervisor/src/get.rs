//! One GET of berth's own to a model server, on a connection that it then closes.

use anyhow::Result;
use http::header::{CONNECTION, HOST};
use http::{Response, request};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::upstream::host_header;

pub async fn get<T, Reading: Future<Output = Result<T>>>(
    stream: TcpStream,
    request: request::Builder,
    read: impl FnOnce(Response<Incoming>) -> Reading,
) -> Result<T> {
    let request = request
        .header(HOST, host_header(stream.peer_addr()?))
        .header(CONNECTION, "close")
        .body(String::new())?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let exchange = async move { read(sender.send_request(request).await?).await };
    tokio::join!(exchange, connection).0
}
