//! Model files, and the addresses that they come from.

use serde::{Deserialize, Serialize};

use super::container::{check_path, check_segments};
use super::{Violations, is_lower_hex};
use crate::ids::{Address, Name};
use crate::limits::{MAX_PATH_BYTES, MAX_URL_BYTES};

const NO_LOGINS: &str = "keep logins out of the address: write credentials: {secret: NAME}";

/// A file, or a folder of them, that is on the host before the server starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Artifact {
    /// A `file://`, `s3://`, `gs://` or `https://` address.
    pub from: String,
    /// Of a single file, in lower-case hex.
    pub sha256: Option<String>,
    pub credentials: Option<Name>,
    /// For a store that is not the provider's own.
    pub endpoint: Option<String>,
    pub region: Option<String>,
}

/// An artifact's address, in parts. Paths and keys are literal, with no `%` escapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin<'a> {
    File { path: &'a str },
    S3 { bucket: &'a str, key: &'a str },
    Gs { bucket: &'a str, key: &'a str },
    Web { url: &'a str },
}

impl<'a> Origin<'a> {
    /// Errors never show the address, which may hold a password or a signature.
    pub fn of(address: &'a str) -> Result<Self, String> {
        match address.split_once("://") {
            Some(("file", path)) if path.starts_with('/') => {
                check_path(path.strip_suffix('/').unwrap_or(path)).map(|()| Origin::File { path })
            }
            Some(("file", _)) => {
                Err("write three slashes and the whole path: file:///data/m".into())
            }
            Some(("s3", rest)) => in_bucket(rest).map(|(bucket, key)| Origin::S3 { bucket, key }),
            Some(("gs", rest)) => in_bucket(rest).map(|(bucket, key)| Origin::Gs { bucket, key }),
            Some(("https" | "http", _)) => match after_host(address)?.split('?').next() {
                Some(path) if !path.is_empty() && !path.ends_with('/') => {
                    Ok(Origin::Web { url: address })
                }
                _ => {
                    Err("a web address must name one file: use s3:// or gs:// for a folder".into())
                }
            },
            Some(("hf", _)) => {
                Err("let the server download from Hugging Face, and keep its folder in cache"
                    .into())
            }
            _ => Err("start the address with s3://, gs://, https:// or file://".into()),
        }
    }
}

impl Artifact {
    pub fn origin(&self) -> Result<Origin<'_>, String> {
        Origin::of(&self.from)
    }

    /// For an address, endpoint and region that are not part of a spec.
    pub(crate) fn check_alone(&self) -> Result<(), String> {
        let mut found = Violations::default();
        self.check("", &mut found);
        found.0.first().map_or(Ok(()), |it| Err(format!("{}: {}", it.path[2], it.message)))
    }

    pub(super) fn check(&self, variable: &str, found: &mut Violations) {
        let path = |key| ["artifacts", variable, key];
        let origin = match self.origin() {
            Ok(origin) => origin,
            Err(message) => return found.require(false, &path("from"), message),
        };
        if let Some(sum) = &self.sha256 {
            let is_folder =
                matches!(origin, Origin::S3 { key: "", .. } | Origin::Gs { key: "", .. })
                    || (self.from.ends_with('/') && !matches!(origin, Origin::Web { .. }));
            found.require(is_lower_hex(sum, 64), &path("sha256"), "must be 64 hex digits");
            found.require(!is_folder, &path("sha256"), "is for one file, not a folder: remove it");
        }
        found.require(
            self.credentials.is_none() || !matches!(origin, Origin::File { .. }),
            &path("credentials"),
            "a file:// address needs none: remove it",
        );
        if let Some(endpoint) = &self.endpoint {
            let has_bucket = matches!(origin, Origin::S3 { .. } | Origin::Gs { .. });
            found.require(has_bucket, &path("endpoint"), "is for s3:// and gs:// only: remove it");
            found.require_ok(check_endpoint(endpoint), &path("endpoint"));
        }
        if let Some(region) = &self.region {
            let is_s3 = matches!(origin, Origin::S3 { .. });
            found.require(is_s3, &path("region"), "is for s3:// only: remove it");
            let is_word = region.parse::<Name>().is_ok() && !region.contains('.');
            found.require(is_word, &path("region"), "write it like us-east-1");
        }
    }
}

/// The bucket, and the key or prefix in it.
fn in_bucket(text: &str) -> Result<(&str, &str), String> {
    let (bucket, key) = text.split_once('/').unwrap_or((text, ""));
    if bucket.contains('@') || (bucket.contains(':') && key.contains('@')) {
        Err(NO_LOGINS.into())
    } else if bucket.contains(':') {
        Err("write BUCKET/KEY after the scheme, and put the server's URL in endpoint".into())
    } else if bucket.parse::<Name>().is_err() {
        Err("write BUCKET/KEY after the scheme, like s3://models/llama/".into())
    } else if key.contains(['*', '?']) {
        Err("patterns and queries are not supported: name one object or a folder".into())
    } else if key.len() > MAX_PATH_BYTES {
        Err(format!("a key can have {MAX_PATH_BYTES} bytes"))
    } else if key.is_empty() {
        Ok((bucket, key))
    } else {
        check_segments(key.strip_suffix('/').unwrap_or(key)).map(|()| (bucket, key))
    }
}

pub fn check_endpoint(url: &str) -> Result<(), String> {
    match after_host(url)?.contains('?') {
        true => Err("cannot have a query: write it like https://store.example:9000".into()),
        false => Ok(()),
    }
}

/// The path and query of a sound web address.
fn after_host(url: &str) -> Result<&str, String> {
    let rest = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"));
    let rest = rest.ok_or("write a URL, like https://store.example:9000")?;
    let (host, after) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    if host.contains('@') {
        Err(NO_LOGINS.into())
    } else if Address::parse(host, 443).is_err() {
        Err("the URL must have HOST or HOST:PORT after the scheme".into())
    } else if url.len() > MAX_URL_BYTES {
        Err(format!("a URL can have {MAX_URL_BYTES} bytes"))
    } else if after.contains(|c: char| c.is_control() || c.is_whitespace() || c == '#') {
        Err("a URL cannot contain spaces, control characters or #: write a space as %20".into())
    } else {
        Ok(after)
    }
}
