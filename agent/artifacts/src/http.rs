//! The way out to every web server and object store, where the operator's rules are applied.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use berth_model::ids::Address;
use http::header::{LOCATION, RANGE};
use reqwest::{Client, Request, Response, Url};

use crate::failure::{Failure, Result, causes};
use crate::tuning::Tuning;

const MAX_REDIRECTS: usize = 10;

#[derive(Clone, Debug)]
pub enum PlainHttp {
    Anywhere,
    Only(Arc<[Address]>),
}

#[derive(Clone, Debug)]
pub struct Http {
    /// Honours `HTTPS_PROXY` and `NO_PROXY`.
    proxied: Client,
    direct: Client,
    plain: PlainHttp,
    answered: Arc<AtomicBool>,
}

impl Http {
    /// Blocks, to read certificates.
    pub fn new(plain: PlainHttp, tuning: Tuning) -> Result<Self> {
        let tls = rustls::ClientConfig::builder_with_provider(berth_wire::tls::provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports them")
            .with_root_certificates((tuning.trusted)())
            .with_no_client_auth();
        let builder = || {
            // HTTP/2 would put every ranged read on one connection, and stores limit each.
            Client::builder()
                .http1_only()
                .tls_backend_preconfigured(tls.clone())
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(tuning.stall / 3)
                .read_timeout(tuning.stall)
                .user_agent(concat!("berth/", env!("CARGO_PKG_VERSION")))
        };
        let failed = |error| Failure::Fatal(format!("cannot make an HTTP client: {error}"));
        let proxied = builder().build().map_err(failed)?;
        let direct = builder().no_proxy().build().map_err(failed)?;
        Ok(Self { proxied, direct, plain, answered: Arc::default() })
    }

    /// Shares its connections, and sets `answered` once a server has.
    pub fn reporting_to(&self, answered: Arc<AtomicBool>) -> Self {
        Self { answered, ..self.clone() }
    }

    /// Instance metadata is served without TLS.
    pub fn for_metadata(&self) -> Self {
        Self { plain: PlainHttp::Anywhere, ..self.reporting_to(Arc::default()) }
    }

    /// Follows redirects. Any answer but a success is a failure.
    pub async fn send(&self, mut request: Request) -> Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let copy = request.try_clone().expect("no body is a stream");
            let response = self.client_for(request.url())?.execute(copy).await.map_err(broken)?;
            self.answered.store(true, Ordering::Relaxed);
            if response.status().is_success() {
                return Ok(response);
            }
            let location =
                header(&response, LOCATION).filter(|_| response.status().is_redirection());
            match location.and_then(|location| request.url().join(location).ok()) {
                Some(next) => request = redirected(request, next)?,
                None => return Err(refusal(response).await),
            }
        }
        Err(Failure::Fatal(format!("it redirects more than {MAX_REDIRECTS} times")))
    }

    fn client_for(&self, url: &Url) -> Result<&Client> {
        let server = server_of(url);
        let address = Address::parse(&server, 0).ok();
        let is_loopback = |host: &str| {
            host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        };
        match (url.scheme(), &self.plain, &address) {
            ("https", _, Some(address)) if is_loopback(address.host.as_str()) => Ok(&self.direct),
            ("https", ..) => Ok(&self.proxied),
            ("http", PlainHttp::Anywhere, _) => Ok(&self.direct),
            ("http", PlainHttp::Only(allowed), Some(address)) if allowed.contains(address) => {
                Ok(&self.direct)
            }
            _ => Err(Failure::Fatal(format!(
                "{server} would be reached without TLS: use https://, or start the agent with \
                 --allow-http {server}"
            ))),
        }
    }
}

/// Another server gets none of the request's credentials.
fn redirected(mut request: Request, next: Url) -> Result<Request> {
    if ![request.url().scheme(), "https"].contains(&next.scheme()) {
        let server = server_of(request.url());
        return Err(Failure::Fatal(format!("{server} redirects to an address without TLS")));
    }
    if next.origin() == request.url().origin() {
        *request.url_mut() = next;
        return Ok(request);
    }
    let mut bare = Request::new(request.method().clone(), next);
    bare.headers_mut().extend(request.headers().get(RANGE).map(|range| (RANGE, range.clone())));
    Ok(bare)
}

async fn refusal(mut response: Response) -> Failure {
    let is_word = |text: &&str| {
        (1..=64).contains(&text.len())
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
    };
    // A store's error has a code. The rest of it can echo the request.
    let body = response.chunk().await.ok().flatten().unwrap_or_default();
    let body = String::from_utf8_lossy(&body);
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next());
    let code = code.filter(is_word).map_or(String::new(), |code| format!(" ({code})"));
    let status = response.status();
    let answer = format!("{} answered {status}{code}", server_of(response.url()));
    match (status.as_u16(), header(&response, "x-amz-bucket-region").filter(is_word)) {
        (301, Some(region)) => Failure::InRegion(region.into()),
        (404 | 410, _) => Failure::Missing(format!("it does not exist: {answer}")),
        (400 | 401 | 403, _) => Failure::Refused(format!(
            "access is refused: {answer}; check the address and credentials"
        )),
        (408 | 429 | 500.., _) => Failure::Unreachable(answer),
        // The range was there when the file was listed.
        (416, _) => Failure::Changed,
        _ => Failure::Fatal(answer),
    }
}

/// Only the innermost cause is shown, since the others hold the URL.
pub fn broken(error: reqwest::Error) -> Failure {
    let server = error.url().map_or("the source".into(), server_of);
    if error.is_timeout() {
        return Failure::Unreachable(format!("{server} is not answering"));
    }
    let error = error.without_url();
    let cause = causes(&error).last().map(ToString::to_string).unwrap_or_default();
    let advice = match cause.contains("UnknownIssuer") {
        true => "; add its CA to the host's, or set SSL_CERT_FILE for the agent",
        false => "",
    };
    Failure::Unreachable(format!("the connection to {server} failed: {cause}{advice}"))
}

pub fn header(response: &Response, name: impl http::header::AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn server_of(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0))
}
