//! Names and identifiers.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::limits::MAX_NAME_BYTES;

/// Declares a cheaply cloned string that passes through `FromStr` wherever it is read.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
        pub struct $name(std::sync::Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use checked_text;

/// Text that does not spell the value it should. The message names the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub String);

/// Safe as a URL segment, a file name, a header value and on a terminal.
fn plain_word(text: &str, max_bytes: usize) -> Result<Arc<str>, ParseError> {
    if text.len() > max_bytes {
        return Err(ParseError(format!("a name can have at most {max_bytes} characters")));
    }
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
    if !starts_well || !text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b)) {
        return Err(ParseError(format!(
            "{text:?} is not a name: use letters, digits, '-', '_' and '.', and start with a letter or digit"
        )));
    }
    Ok(text.into())
}

checked_text! {
    /// The name of a project, model, deployment, endpoint, host or zone.
    Name
}

impl Name {
    pub fn default_project() -> Self {
        Self("default".into())
    }
}

impl FromStr for Name {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        plain_word(text, MAX_NAME_BYTES).map(Self)
    }
}

/// A name within a project.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub project: Name,
    pub name: Name,
}

impl Key {
    pub fn sibling(&self, name: &Name) -> Self {
        Self { project: self.project.clone(), name: name.clone() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.project != Name::default_project() {
            write!(f, "{}/", self.project)?;
        }
        write!(f, "{}", self.name)
    }
}

checked_text! {
    /// Such as `embed-x7k2`. Unique in the cluster.
    ReplicaId
}

impl ReplicaId {
    const SUFFIX_BYTES: usize = 4;

    /// Any million consecutive serials give different ids, and neighbours look unalike.
    pub fn new(owner: &Name, serial: u64) -> Self {
        const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
        let scrambled = serial.wrapping_mul(648_059);
        let suffix: String = (0..Self::SUFFIX_BYTES)
            .map(|place| char::from(ALPHABET[(scrambled >> (5 * place)) as usize % 32]))
            .collect();
        Self(format!("{owner}-{suffix}").into())
    }
}

impl FromStr for ReplicaId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        plain_word(text, MAX_NAME_BYTES + 1 + Self::SUFFIX_BYTES).map(Self)
    }
}

/// A scheduler, agent or gateway. Derived from its key when it joins, so it outlives addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TemplateId(pub u64);

/// Orders what schedulers publish. The revision is an index in the Raft log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub epoch: u64,
    pub revision: u64,
}

/// A host name or IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    pub host: HostName,
    pub port: u16,
}

impl Address {
    /// Reads `HOST`, `HOST:PORT` or `[IPV6]:PORT`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, ParseError> {
        if let Ok(host) = text.parse() {
            return Ok(Self { host, port: default_port });
        }
        let parts = text.rsplit_once(':');
        parts
            .and_then(|(host, port)| {
                Some(Self { host: host.parse().ok()?, port: port.parse().ok()? })
            })
            .ok_or_else(|| ParseError(format!("{text:?} is not HOST or HOST:PORT")))
    }
}

impl From<std::net::SocketAddr> for Address {
    fn from(socket: std::net::SocketAddr) -> Self {
        Self { host: socket.ip().into(), port: socket.port() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.as_str().contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

checked_text! {
    /// A DNS name in lower case, or an IP address.
    HostName
}

impl From<std::net::IpAddr> for HostName {
    fn from(ip: std::net::IpAddr) -> Self {
        Self(ip.to_string().into())
    }
}

impl FromStr for HostName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(ip) = bare.parse::<std::net::IpAddr>() {
            return Ok(ip.into());
        }
        plain_word(&text.trim_end_matches('.').to_ascii_lowercase(), 253)
            .map(Self)
            .map_err(|_| ParseError(format!("{text:?} is not a DNS name or an IP address")))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn names_cannot_escape_a_path_or_a_terminal() {
        for bad in ["", "..", "a/b", "-a", "a b", "a\u{1b}[2J", "é", &"a".repeat(64)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
        assert!("llama-3.1_8B".parse::<Name>().is_ok());
        assert!(serde_json::from_str::<ReplicaId>("\"../x\"").is_err());
    }

    #[test]
    fn consecutive_replica_ids_differ_and_read_back() {
        let owner: Name = "a".repeat(MAX_NAME_BYTES).parse().unwrap();
        let ids: BTreeSet<_> = (0..20_000).map(|serial| ReplicaId::new(&owner, serial)).collect();
        assert_eq!(ids.len(), 20_000);
        assert!(ids.iter().all(|id| id.as_str().parse().as_ref() == Ok(id)));
    }

    #[test]
    fn addresses_take_a_default_port() {
        for (text, shown) in [
            ("LB.example", "lb.example:7"),
            ("10.0.0.1:80", "10.0.0.1:80"),
            ("::1", "[::1]:7"),
            ("[::1]:80", "[::1]:80"),
        ] {
            assert_eq!(Address::parse(text, 7).unwrap().to_string(), shown);
        }
        assert!(Address::parse("a:b", 7).is_err());
    }
}
