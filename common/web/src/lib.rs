//! The way out to the web servers that specs name. No message here holds a credential or more of a
//! URL than its server.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use berth_model::ids::{Address, ParseError};
use reqwest::header::HeaderValue;
use reqwest::{Client, Url};
use rustls::RootCertStore;

/// Where a spec may send a call without TLS. Cloud metadata and most unguarded internal services
/// are served that way.
#[derive(Clone, Debug)]
pub enum PlainHttp {
    Anywhere,
    Only(Arc<[Address]>),
}

impl PlainHttp {
    pub fn only(servers: &[String]) -> Result<Self, ParseError> {
        servers.iter().map(|it| Address::parse(it, 80)).collect::<Result<_, _>>().map(Self::Only)
    }

    /// `service` is the one that has the flag.
    pub fn check(&self, url: &Url, service: &str) -> Result<(), String> {
        let server = server_of(url);
        match (url.scheme(), self, Address::parse(&server, 0)) {
            ("https", ..) | ("http", Self::Anywhere, _) => Ok(()),
            ("http", Self::Only(allowed), Ok(address)) if allowed.contains(&address) => Ok(()),
            _ => Err(format!(
                "{server} would be reached without TLS: use https://, or start {service} with \
                 --allow-http {server}"
            )),
        }
    }
}

/// Neither follows redirects.
#[derive(Clone, Debug)]
pub struct Clients {
    /// Honours `HTTPS_PROXY` and `NO_PROXY`.
    proxied: Client,
    direct: Client,
}

impl Clients {
    /// `stall` is how long a server may send nothing.
    pub fn new(trusted: RootCertStore, stall: Duration) -> Result<Self, String> {
        let tls = rustls::ClientConfig::builder_with_provider(berth_wire::tls::provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports them")
            .with_root_certificates(trusted)
            .with_no_client_auth();
        let builder = || {
            // HTTP/2 would put every ranged read on one connection, and stores limit each.
            Client::builder()
                .http1_only()
                .tls_backend_preconfigured(tls.clone())
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(stall / 3)
                .read_timeout(stall)
                .user_agent(concat!("berth/", env!("CARGO_PKG_VERSION")))
        };
        let failed = |error| format!("cannot make an HTTP client: {error}");
        let proxied = builder().build().map_err(failed)?;
        let direct = builder().no_proxy().build().map_err(failed)?;
        Ok(Self { proxied, direct })
    }

    /// For a URL that [`PlainHttp::check`] has passed.
    pub fn towards(&self, url: &Url) -> &Client {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if url.scheme() == "https" && !is_loopback { &self.proxied } else { &self.direct }
    }
}

/// Or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name. Blocks.
pub fn system_roots() -> RootCertStore {
    let found = rustls_native_certs::load_native_certs();
    for error in found.errors {
        tracing::warn!("cannot load trusted certificates: {error}");
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    roots
}

/// Without what an editor may have put around it.
pub fn secret_text(secret: &[u8]) -> Result<&str, String> {
    let text = str::from_utf8(secret).map_err(|_| "its secret is not UTF-8 text")?;
    Ok(text.trim_start_matches('\u{feff}').trim())
}

/// `None` if `token` holds more than a token.
pub fn bearer(token: &str) -> Option<HeaderValue> {
    let token = token.strip_prefix("Bearer ").unwrap_or(token);
    let is_token = !token.is_empty() && token.bytes().all(|b| b.is_ascii_graphic());
    format!("Bearer {token}").try_into().ok().filter(|_| is_token)
}

/// Only the innermost cause is shown, since the others hold the URL.
pub fn explain(error: reqwest::Error, service: &str) -> String {
    let server = error.url().map_or("the source".into(), server_of);
    if error.is_timeout() {
        return format!("{server} is not answering");
    }
    let error = error.without_url();
    let cause = causes(&error).last().map(ToString::to_string).unwrap_or_default();
    let advice = match cause.contains("UnknownIssuer") {
        true => format!("; add its CA to the host's, or set SSL_CERT_FILE for {service}"),
        false => String::new(),
    };
    format!("the connection to {server} failed: {cause}{advice}")
}

/// An error and its causes, outermost first.
pub fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub fn server_of(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0))
}
