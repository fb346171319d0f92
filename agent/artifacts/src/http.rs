//! The way out to every web server and object store, where the operator's rules are applied.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use berth_web::{Clients, PlainHttp, server_of};
use http::header::{LOCATION, RANGE};
use reqwest::{Request, Response, Url};

use crate::failure::{Failure, Result};
use crate::tuning::Tuning;

const MAX_REDIRECTS: usize = 10;
const SERVICE: &str = "the agent";

#[derive(Clone, Debug)]
pub struct Http {
    clients: Clients,
    plain: PlainHttp,
    answered: Arc<AtomicBool>,
    /// Of each call to an object store. A fetch has none: it retries by itself, and knows when an
    /// earlier copy makes waiting pointless.
    pub retries: usize,
}

impl Http {
    /// Blocks, to read certificates.
    pub fn new(plain: PlainHttp, tuning: Tuning) -> Result<Self> {
        let clients = Clients::new((tuning.trusted)(), tuning.stall).map_err(Failure::Fatal)?;
        Ok(Self { clients, plain, answered: Arc::default(), retries: 0 })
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
            self.plain.check(request.url(), SERVICE).map_err(Failure::Fatal)?;
            let response =
                self.clients.towards(request.url()).execute(copy).await.map_err(broken)?;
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
    if !request.method().is_safe() {
        let server = server_of(request.url());
        return Err(Failure::Fatal(format!("{server} redirects a write: set the bucket's region")));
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

pub fn broken(error: reqwest::Error) -> Failure {
    Failure::Unreachable(berth_web::explain(error, SERVICE))
}

pub fn header(response: &Response, name: impl http::header::AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}
