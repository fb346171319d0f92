//! The hosts that could not get a deployment's image, files or devices ready.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Replica;
use crate::ids::NodeId;
use crate::limits::SETBACK_HOSTS_KEPT;
use crate::units::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setbacks(BTreeMap<NodeId, Setback>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setback {
    /// Attempts that failed in a row.
    pub count: u32,
    pub at: Timestamp,
    pub cause: String,
}

impl Setbacks {
    pub fn on(&self, host: NodeId) -> Option<&Setback> {
        self.0.get(&host)
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &Setback)> {
        self.0.iter().map(|(host, setback)| (*host, setback))
    }

    /// Hosts that have failed may then be missing.
    pub fn is_full(&self) -> bool {
        self.0.len() >= SETBACK_HOSTS_KEPT
    }

    pub(super) fn record(&mut self, replica: &Replica, cause: String, at: Timestamp) {
        let count = match self.0.remove(&replica.host) {
            // Replicas that were placed together are one attempt.
            Some(last) if replica.created <= last.at => last.count,
            // Carrying the count over keeps the back-off doubling in a fleet of any size.
            last => last.or_else(|| self.evict()).map_or(1, |last| last.count.saturating_add(1)),
        };
        self.0.insert(replica.host, Setback { count, at, cause });
    }

    pub(super) fn forget(&mut self, host: NodeId) {
        self.0.remove(&host);
    }

    fn evict(&mut self) -> Option<Setback> {
        let (oldest, _) = self.iter().min_by_key(|(_, it)| it.at).filter(|_| self.is_full())?;
        self.0.remove(&oldest)
    }
}
