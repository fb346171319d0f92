//! Places in buckets and on hosts, and how a bucket is reached.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::access::Secret;
use crate::ids::{ParseError, checked_text};
use crate::spec::{Artifact, Origin};

checked_text! {
    /// A `file://`, `gs://` or `s3://` address in its one spelling: with no `.`, `..` or empty
    /// segment, and no last slash. A bare `/path` is read as `file:///path`.
    StoragePath
}

impl FromStr for StoragePath {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let from = if text.starts_with('/') { format!("file://{text}") } else { text.into() };
        if !["file://", "gs://", "s3://"].iter().any(|scheme| from.starts_with(scheme)) {
            return Err(ParseError("start the address with gs://, s3:// or file://".into()));
        }
        Origin::of(&from).map_err(ParseError)?;
        Ok(Self(from.trim_end_matches('/').into()))
    }
}

impl StoragePath {
    pub fn origin(&self) -> Origin<'_> {
        Origin::of(self.as_str()).expect("checked when parsed")
    }

    /// Whether `other` is this, or lies under it. `s3://b/team` does not hold `s3://b/team2`.
    pub fn holds(&self, other: &Self) -> bool {
        let rest = other.as_str().strip_prefix(self.as_str());
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BucketAccess {
    pub login: BucketLogin,
    /// For a store that is not the provider's own.
    pub endpoint: Option<String>,
    pub region: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BucketLogin {
    #[default]
    Anonymous,
    /// In any form that an artifact's secret can have.
    Key(Secret),
    /// That of the VM on which the agent runs.
    HostIdentity,
}

impl BucketAccess {
    pub fn check(&self, prefix: &StoragePath) -> Result<(), String> {
        let Self { login, endpoint, region } = self.clone();
        if let Origin::File { .. } = prefix.origin() {
            return Err("a file:// address needs no credentials; name a gs:// or s3:// one".into());
        }
        if login == BucketLogin::HostIdentity && endpoint.is_some() {
            return Err("the VM's identity goes only to its own cloud: remove the endpoint".into());
        }
        Artifact { from: prefix.to_string(), endpoint, region, ..Artifact::default() }.check_alone()
    }
}
