//! What an admin sets for a project. Its credentials are not among the project's secrets, so no
//! spec can name them, and each goes only to the server that it was set for.

mod lending;
mod storage;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::storage::{BucketAccess, BucketLogin, StoragePath};
use crate::access::Secret;
use crate::batch::Order;
use crate::command::Rejection;
use crate::edit::Kind;
use crate::limits::MAX_SETTINGS_PER_PROJECT;
pub use crate::spec::Registry;

/// Its secrets are encrypted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProjectSettings {
    pub registries: BTreeMap<Registry, Secret>,
    /// By prefix.
    pub buckets: BTreeMap<StoragePath, BucketAccess>,
    pub monitoring: Option<Monitoring>,
    /// Where its batch jobs may read and write.
    pub storage_roots: BTreeSet<StoragePath>,
    /// Its endpoints are reported as dedicated only where their creators asked for that.
    pub shared_endpoints: bool,
}

/// How Pub/Sub backlogs are read from Cloud Monitoring.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Monitoring {
    pub key: Option<Secret>,
    pub endpoint: Option<String>,
}

/// `None` and `false` remove a setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ProjectChange {
    Registry(Registry, Option<Secret>),
    Bucket(StoragePath, Option<BucketAccess>),
    Monitoring(Option<Monitoring>),
    StorageRoot(StoragePath, bool),
    SharedEndpoints(bool),
}

impl ProjectSettings {
    /// That of the longest prefix. With none, a bucket is read and written anonymously.
    pub fn access_to(&self, path: &StoragePath) -> Option<&BucketAccess> {
        self.bucket_of(path).map(|(_, access)| access)
    }

    fn bucket_of(&self, path: &StoragePath) -> Option<(&StoragePath, &BucketAccess)> {
        // A prefix sorts before all that it holds.
        self.buckets.iter().rev().find(|(prefix, _)| prefix.holds(path))
    }

    /// The root that lets a batch job use `path`. Links under a `file://` root are for the host to
    /// check.
    pub fn root_of(&self, path: &StoragePath) -> Result<&StoragePath, String> {
        self.storage_roots.iter().find(|root| root.holds(path)).ok_or_else(|| {
            let roots: Vec<_> = self.storage_roots.iter().map(StoragePath::as_str).collect();
            format!(
                "{path} is not under one of the project's storage roots [{}]; an admin adds one \
                 with `berth project root PROJECT PREFIX`",
                roots.join(", ")
            )
        })
    }

    /// All that a batch job's hosts may know.
    pub(crate) fn needed_for(&self, order: &Order) -> Self {
        let used = order.places().filter_map(|place| self.bucket_of(&place.path));
        Self { buckets: used.map(|(at, it)| (at.clone(), it.clone())).collect(), ..Self::default() }
    }

    pub(crate) fn changed(&self, change: &ProjectChange) -> Result<Self, Rejection> {
        let mut next = self.clone();
        match change.clone() {
            ProjectChange::Registry(host, Some(it)) => drop(next.registries.insert(host, it)),
            ProjectChange::Registry(host, None) => drop(next.registries.remove(&host)),
            ProjectChange::Bucket(prefix, Some(it)) => drop(next.buckets.insert(prefix, it)),
            ProjectChange::Bucket(prefix, None) => drop(next.buckets.remove(&prefix)),
            ProjectChange::StorageRoot(root, true) => drop(next.storage_roots.insert(root)),
            ProjectChange::StorageRoot(root, false) => drop(next.storage_roots.remove(&root)),
            ProjectChange::Monitoring(monitoring) => next.monitoring = monitoring,
            ProjectChange::SharedEndpoints(shared) => next.shared_endpoints = shared,
        }
        // A misspelt removal would leave in force what was meant to go.
        if change.is_removal() && next == *self {
            return Err(Rejection::Missing(Kind::Setting, change.subject()));
        }
        match next.registries.len() + next.buckets.len() + next.storage_roots.len() {
            ..=MAX_SETTINGS_PER_PROJECT => Ok(next),
            _ => Err(Rejection::TooMany(Kind::Setting, MAX_SETTINGS_PER_PROJECT)),
        }
    }
}

impl ProjectChange {
    pub fn is_removal(&self) -> bool {
        matches!(
            self,
            Self::Registry(_, None)
                | Self::Bucket(_, None)
                | Self::Monitoring(None)
                | Self::StorageRoot(_, false)
        )
    }

    /// Such as `registry ghcr.io`.
    pub fn subject(&self) -> String {
        match self {
            Self::Registry(host, _) => format!("registry {host}"),
            Self::Bucket(prefix, _) => format!("bucket {prefix}"),
            Self::Monitoring(_) => "monitoring".into(),
            Self::StorageRoot(root, _) => format!("root {root}"),
            Self::SharedEndpoints(true) => "endpoints shared".into(),
            Self::SharedEndpoints(false) => "endpoints dedicated".into(),
        }
    }
}
