//! Calling models.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use anyhow::{Result, ensure};
use berth_proxy::body::{self, Body};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

use super::{PATIENCE, until_true};

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

#[derive(Clone)]
pub struct Caller {
    pub address: String,
    tls: Option<TlsConnector>,
    pub token: String,
}

impl Caller {
    /// Plain HTTP without a CA.
    pub fn new(address: &str, ca: Option<&[u8]>, token: &str) -> Self {
        let tls = ca.map(|ca| {
            let mut config = berth_wire::tls::client(ca, None, &[]).unwrap();
            // So that each connection is shown the current certificate.
            config.resumption = tokio_rustls::rustls::client::Resumption::disabled();
            Arc::new(config).into()
        });
        Self { address: address.into(), tls, token: token.into() }
    }

    pub async fn connect(&self) -> Result<SendRequest<Body>> {
        let (sender, connection) = http1::handshake(TokioIo::new(self.dial().await?)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }

    pub async fn connect_http2(&self) -> http2::SendRequest<Body> {
        let stream = TokioIo::new(self.dial().await.unwrap());
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        sender
    }

    async fn dial(&self) -> Result<Box<dyn Stream>> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let host = self.address.rsplit_once(':').unwrap().0.to_owned();
        match &self.tls {
            Some(tls) => Ok(Box::new(tls.connect(host.try_into()?, stream).await?)),
            None => Ok(Box::new(stream)),
        }
    }

    pub async fn certificate(&self) -> Vec<u8> {
        let host = self.address.rsplit_once(':').unwrap().0.to_owned().try_into().unwrap();
        let stream = TcpStream::connect(&self.address).await.unwrap();
        let stream = self.tls.as_ref().unwrap().connect(host, stream).await.unwrap();
        stream.get_ref().1.peer_certificates().unwrap()[0].to_vec()
    }

    pub fn request(&self, method: &str, path: &str, body: Body) -> Request<Body> {
        let request = Request::builder().method(method).uri(path).header("host", &self.address);
        request.header("authorization", format!("Bearer {}", self.token)).body(body).unwrap()
    }

    pub async fn send(&self, request: Request<Body>) -> Response<Incoming> {
        let answer = self.connect().await.unwrap().send_request(request);
        tokio::time::timeout(PATIENCE, answer).await.expect("no answer").unwrap()
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        let response = self.send(self.request("GET", path, Body::default())).await;
        (response.status().as_u16(), Self::text(response.into_body()).await)
    }

    /// POSTs `count` copies at once. Their clients leave if the set is dropped.
    pub fn post_many(&self, count: usize, path: &str, sent: Bytes) -> JoinSet<(u16, Bytes)> {
        let post = |_| {
            let request = self.request("POST", path, body::boxed(Full::new(sent.clone())));
            let caller = self.clone();
            async move {
                let answer = caller.send(request).await;
                (answer.status().as_u16(), answer.collect().await.unwrap().to_bytes())
            }
        };
        (0..count).map(post).collect()
    }

    /// What the test model says of itself and of the request.
    pub async fn describe(&self, path: &str) -> serde_json::Value {
        let (status, text) = self.get(path).await;
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }

    /// Starts the test model's `/stream`, and reads its first line.
    pub async fn open_stream(&self, name: &str) -> Incoming {
        let request = self.request("GET", &format!("/e/{name}/stream"), Body::default());
        let mut answer = self.send(request).await.into_body();
        assert_eq!(Self::chunk(&mut answer).await, "first\n");
        answer
    }

    pub async fn chunk(answer: &mut Incoming) -> Bytes {
        let frame = tokio::time::timeout(PATIENCE, answer.frame()).await.expect("no chunk");
        frame.unwrap().unwrap().into_data().unwrap()
    }

    pub async fn text(answer: Incoming) -> String {
        String::from_utf8(answer.collect().await.unwrap().to_bytes().into()).unwrap()
    }
}

/// Clients that each POST one request after another until told to stop.
pub struct Traffic {
    stopping: Arc<AtomicBool>,
    answered: Arc<AtomicUsize>,
    clients: JoinSet<Result<()>>,
}

impl Traffic {
    pub async fn start(caller: &Caller, path: &'static str, clients: usize) -> Self {
        let mut traffic =
            Self { stopping: Arc::default(), answered: Arc::default(), clients: JoinSet::new() };
        for _ in 0..clients {
            let (caller, stopping, answered) =
                (caller.clone(), traffic.stopping.clone(), traffic.answered.clone());
            traffic.clients.spawn(async move {
                let mut connection = caller.connect().await?;
                while !stopping.load(SeqCst) {
                    connection.ready().await?;
                    let request = caller.request("POST", path, body::boxed("payload".to_owned()));
                    let (head, answer) = connection.send_request(request).await?.into_parts();
                    let answer = answer.collect().await?.to_bytes();
                    ensure!(head.status == 200, "{} {answer:?}", head.status);
                    answered.fetch_add(1, SeqCst);
                }
                Ok(())
            });
        }
        traffic.flows().await;
        traffic
    }

    /// Waits for more answers, unless a client has failed.
    pub async fn flows(&mut self) {
        let goal = self.answered.load(SeqCst) + 20;
        tokio::select! {
            () = until_true("requests are answered", || self.answered.load(SeqCst) >= goal) => {}
            Some(ended) = self.clients.join_next() => panic!("a request failed: {ended:?}"),
        }
    }

    pub async fn assert_no_failure(mut self) {
        self.flows().await;
        self.stopping.store(true, SeqCst);
        for ended in self.clients.join_all().await {
            ended.expect("a request failed");
        }
    }
}
