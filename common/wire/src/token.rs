//! Bearer tokens and join tokens.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use berth_model::access::TokenHash;
use berth_model::ids::{Address, ParseError};
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};

use crate::disk;

/// The answer to a call that has no valid token.
pub const NEEDED: &str =
    "send a valid token as `Authorization: Bearer TOKEN`; `berth env` prints yours";

pub fn random_bytes<const N: usize>() -> [u8; N] {
    ring::rand::generate(&SystemRandom::new()).expect("the kernel gives random bytes").expose()
}

pub(crate) fn sha256(bytes: &[u8]) -> [u8; 32] {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().try_into().expect("SHA-256 has 32 bytes")
}

pub fn new_bearer_token() -> String {
    format!("berth-{}", URL_SAFE_NO_PAD.encode(random_bytes::<32>()))
}

/// Tokens are long and random, so a fast hash is enough.
pub fn hash(token: &[u8]) -> TokenHash {
    TokenHash(sha256(token))
}

/// The hash of the token in an `Authorization` header.
pub fn hash_of_bearer(header: &[u8]) -> Option<TokenHash> {
    let (scheme, token) = header.split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| hash(token.trim_ascii()))
}

/// What a join token spells. It carries the CA certificate, so that the secret is only ever sent
/// to a scheduler of this cluster.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinTicket {
    pub secret: [u8; 24],
    pub ca: Vec<u8>,
    pub schedulers: Vec<Address>,
}

impl JoinTicket {
    const PREFIX: &str = "berth-join-";
    const VERSION: u8 = 1;
}

impl fmt::Display for JoinTicket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", Self::PREFIX, URL_SAFE_NO_PAD.encode(disk::seal(Self::VERSION, self)))
    }
}

impl FromStr for JoinTicket {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |why: &str| ParseError(format!("{why}; make one with `berth token join`"));
        // Terminals and mail wrap long lines.
        let text: String = text.split_whitespace().collect();
        let body =
            text.strip_prefix(Self::PREFIX).ok_or_else(|| refuse("that is not a join token"))?;
        let bytes = URL_SAFE_NO_PAD.decode(body).ok();
        bytes
            .and_then(|bytes| disk::unseal(Self::VERSION, &bytes).ok())
            .ok_or_else(|| refuse("the join token is cut short or mistyped"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_token_reads_back_wrapped_but_not_cut() {
        let schedulers = vec![Address::parse("s1", 7443).unwrap()];
        let ticket = JoinTicket { secret: [7; 24], ca: vec![1; 300], schedulers };
        let text = ticket.to_string();
        assert!(format!(" {}\r\n{}\n", &text[..80], &text[80..]).parse() == Ok(ticket));
        let cut = text[..text.len() - 4].parse::<JoinTicket>().err().unwrap();
        assert!(cut.0.contains("cut short"), "{cut}");
    }

    #[test]
    fn only_the_bearer_scheme_gives_a_hash() {
        assert_eq!(hash_of_bearer(b"bearer  abc"), Some(hash(b"abc")));
        assert_eq!(hash_of_bearer(b"Basic abcdef"), None);
        assert_eq!(hash_of_bearer(b"abc"), None);
    }
}
