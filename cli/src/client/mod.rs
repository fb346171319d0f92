//! Calls the native API, on whichever scheduler answers.

mod config;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use berth_model::api::STALE_HEADER;
use berth_model::ids::{Address, Name};
use berth_wire::identity::ANY_SCHEDULER;
use berth_wire::tls;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

pub use self::config::{ClientConfig, default_dev_dir, user_folder};
use crate::terminal::note;

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// An error that a scheduler answered with.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Refusal {}

pub struct Client {
    /// The one that last answered comes first.
    schedulers: Vec<Address>,
    tls: TlsConnector,
    authorization: HeaderValue,
    /// The token's own, or `default`, if none is named.
    pub project: Option<Name>,
    has_warned: bool,
    connection: Option<SendRequest<Full<Bytes>>>,
}

impl Client {
    pub fn new(config: &ClientConfig) -> Result<Self> {
        let ca = std::fs::read(&config.ca_file)
            .map_err(Into::into)
            .and_then(|pem| tls::certificate_from_pem(&pem));
        let ca = ca.with_context(|| format!("cannot read {}", config.ca_file.display()))?;
        let schedulers = config.api.iter().map(|url| {
            let address = url
                .strip_prefix("https://")
                .with_context(|| format!("{url:?} is not an https:// URL"))?;
            Ok(Address::parse(address.trim_end_matches('/'), 443)?)
        });
        let schedulers: Vec<_> = schedulers.collect::<Result<_>>()?;
        ensure!(
            !schedulers.is_empty(),
            "the client's configuration lists no scheduler under `api`"
        );
        let authorization = format!("Bearer {}", config.token.trim()).parse();
        Ok(Self {
            schedulers,
            tls: Arc::new(tls::client(&ca, None, &[b"http/1.1"])?).into(),
            authorization: authorization.context("the token has characters that no token has")?,
            project: None,
            has_warned: false,
            connection: None,
        })
    }

    pub async fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T> {
        self.call(Method::GET, path, Bytes::new()).await
    }

    /// A call with no body and no answer.
    pub async fn change(&mut self, method: Method, path: &str) -> Result<()> {
        self.call(method, path, Bytes::new()).await
    }

    pub async fn send<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: &impl serde::Serialize,
    ) -> Result<T> {
        self.call(method, path, serde_json::to_vec(body)?.into()).await
    }

    pub async fn call<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<T> {
        Ok(serde_json::from_slice(&self.fetch(method, path, body).await?)?)
    }

    pub async fn fetch(&mut self, method: Method, path: &str, body: Bytes) -> Result<Bytes> {
        let joint = if path.contains('?') { '&' } else { '?' };
        let scope =
            self.project.as_ref().map_or(String::new(), |name| format!("{joint}project={name}"));
        self.fetch_at(method, &format!("/api/v1/{path}{scope}"), body).await
    }

    /// Moves on to the next scheduler whenever the call cannot have changed anything. A stale
    /// answer is used only if none has a better one.
    pub async fn fetch_at(&mut self, method: Method, path: &str, body: Bytes) -> Result<Bytes> {
        let (mut troubles, mut stale) = (Vec::new(), None);
        for _ in 0..self.schedulers.len() {
            let scheduler = self.schedulers[0].clone();
            let request = Request::builder()
                .method(&method)
                .uri(path)
                .header(HOST, scheduler.to_string())
                .header(AUTHORIZATION, &self.authorization)
                .header(CONTENT_TYPE, "application/json")
                .body(Full::new(body.clone()))?;
            let trouble = match self.connect().await {
                Err(error) => format!("{error:#}; is berth running there?"),
                Ok(connection) => match exchange(connection, request).await {
                    Ok(answer) if answer.status() == StatusCode::SERVICE_UNAVAILABLE => {
                        message_in(answer.body())
                    }
                    Ok(answer)
                        if method == Method::GET && answer.headers().contains_key(STALE_HEADER) =>
                    {
                        stale = Some(answer);
                        String::new()
                    }
                    Ok(answer) => return outcome(answer),
                    Err(error) if method == Method::GET => format!("{error:#}"),
                    Err(error) => {
                        let doubt = "the change may have been made; check `berth status`";
                        return Err(
                            error.context(format!("{scheduler} did not answer, and {doubt}"))
                        );
                    }
                },
            };
            troubles.push(format!("\n  {scheduler}: {trouble}"));
            self.next_scheduler();
        }
        if let Some(answer) = stale {
            if !std::mem::replace(&mut self.has_warned, true) {
                note(
                    "warning: a majority of the schedulers cannot be reached, so this may be out of date",
                );
            }
            return outcome(answer);
        }
        Err(anyhow!("no scheduler could take the call:{}", troubles.concat()))
    }

    /// The URL of the first scheduler that accepts a connection, if any does.
    pub async fn reachable_url(&mut self) -> Option<String> {
        for _ in 0..self.schedulers.len() {
            if self.connect().await.is_ok() {
                return Some(format!("https://{}", self.schedulers[0]));
            }
            self.next_scheduler();
        }
        None
    }

    fn next_scheduler(&mut self) {
        self.connection = None;
        self.schedulers.rotate_left(1);
    }

    async fn connect(&mut self) -> Result<&mut SendRequest<Full<Bytes>>> {
        if let Some(mut open) = self.connection.take()
            && open.ready().await.is_ok()
        {
            return Ok(self.connection.insert(open));
        }
        let Address { host, port } = &self.schedulers[0];
        let connecting = async {
            let stream = TcpStream::connect((host.as_str(), *port)).await?;
            stream.set_nodelay(true)?;
            // A name that no gateway can have, and that gets the cluster's own certificate.
            let stream = self.tls.connect(ANY_SCHEDULER.try_into()?, stream).await?;
            anyhow::Ok(http1::handshake(TokioIo::new(stream)).await?)
        };
        let (sender, connection) = tokio::time::timeout(CONNECT_LIMIT, connecting)
            .await
            .ok()
            .context("connecting timed out")??;
        tokio::spawn(connection);
        Ok(self.connection.insert(sender))
    }
}

async fn exchange(
    connection: &mut SendRequest<Full<Bytes>>,
    request: Request<Full<Bytes>>,
) -> Result<Response<Bytes>> {
    let answer = async {
        let (head, body) = connection.send_request(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    };
    tokio::time::timeout(ANSWER_LIMIT, answer).await.ok().context("it timed out")?
}

fn outcome(answer: Response<Bytes>) -> Result<Bytes> {
    ensure!(answer.status() == StatusCode::OK, Refusal(answer.status(), message_in(answer.body())));
    Ok(answer.into_body())
}

fn message_in(answer: &[u8]) -> String {
    let body = serde_json::from_slice::<serde_json::Value>(answer).unwrap_or_default();
    // The second is the Vertex API's form.
    let message = body["error"].as_str().or(body["error"]["message"].as_str());
    message.map_or_else(|| String::from_utf8_lossy(answer).into_owned(), String::from)
}
