//! Whether an endpoint is reported as dedicated, and at which address.
//!
//! The SDK's `raw_predict` sends payload and token to Google unless the endpoint is dedicated.

use berth_model::ids::Address;
use berth_model::state::EndpointDetails;
use http::header::HOST;
use http::request::Parts;

/// An endpoint opts out by setting it to `false`.
const LABEL: &str = "berth-dedicated";
const HTTPS_PORT: u16 = 443;

/// Which of a service's ports a request came in on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    Https,
    Plain,
}

pub fn is_reported(details: Option<&EndpointDetails>, is_project_shared: bool) -> bool {
    let is_asked_for = details.is_some_and(|details| details.serving.dedicated);
    let label = details.and_then(|details| details.about.labels.get(LABEL));
    is_asked_for || !(is_project_shared || label.is_some_and(|value| value == "false"))
}

/// Clients put `https://` in front of it. The name that a client called is the one that is known
/// to work for it, through load balancers too. It is told to that client alone, and never stored.
pub fn authority(head: &Parts, port: Port, own: &Address) -> String {
    let is_proxied = head.headers.get("x-forwarded-proto").is_some_and(|proto| proto == "https");
    let host = || head.headers.get(HOST)?.to_str().ok();
    let called = head.uri.authority().map(|authority| authority.as_str()).or_else(host);
    let called = called.filter(|_| port == Port::Https || is_proxied);
    let called = called.and_then(|text| Address::parse(text, HTTPS_PORT).ok());
    let address = called.as_ref().unwrap_or(own).to_string();
    address.strip_suffix(&format!(":{HTTPS_PORT}")).unwrap_or(&address).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_is_the_one_called_unless_https_cannot_work_there() {
        let own = Address::parse("10.0.0.1:7443", 0).unwrap();
        for (port, host, proto, expected) in [
            (Port::Https, "ml.example:8443", "", "ml.example:8443"),
            (Port::Https, "ML.example", "", "ml.example"),
            (Port::Https, "[::1]:8443", "", "[::1]:8443"),
            (Port::Https, "[::443]", "", "[::443]"),
            (Port::Https, "ml.example/x?", "", "10.0.0.1:7443"),
            (Port::Https, "me@ml.example", "", "10.0.0.1:7443"),
            (Port::Https, "ml.example:99999", "", "10.0.0.1:7443"),
            (Port::Https, "", "", "10.0.0.1:7443"),
            (Port::Plain, "localhost:8080", "", "10.0.0.1:7443"),
            (Port::Plain, "ml.example", "https", "ml.example"),
        ] {
            let request = http::Request::get("/").header(HOST, host);
            let request = request.header("x-forwarded-proto", proto).body(()).unwrap();
            assert_eq!(authority(&request.into_parts().0, port, &own), expected, "{host}");
        }
    }
}
