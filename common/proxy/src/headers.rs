//! The headers that stop at a proxy.

use http::HeaderMap;
use http::header::{self, HeaderName};

use crate::hop;

const STOP_HERE: [HeaderName; 12] = [
    header::CONNECTION,
    header::EXPECT,
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TE,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    hop::REPLICA,
    hop::AWAIT_SLOT,
    hop::REFUSED,
];

/// Removes hop-by-hop headers, and berth's own, so that neither client nor model can forge them.
pub fn strip(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed =
        listed.flat_map(|value| value.split(',')).filter_map(|name| name.trim().parse().ok());
    let present = headers.keys().filter(|name| STOP_HERE.contains(name)).cloned();
    for name in present.chain(listed).collect::<Vec<HeaderName>>() {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_end_to_end_headers_pass() {
        let given = [
            ("connection", "close, X-Private"),
            ("x-private", "1"),
            ("berth-refused", "full"),
            ("transfer-encoding", "chunked"),
            ("accept", "*/*"),
        ];
        let mut headers: HeaderMap = given
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        strip(&mut headers);
        assert_eq!(headers.keys().collect::<Vec<_>>(), ["accept"]);
    }
}
