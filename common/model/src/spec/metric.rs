//! A number to scale on that berth does not measure itself, such as a queue's backlog.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Violations;
use crate::ids::Name;
use crate::limits::REPORT_INTERVAL;
use crate::units::Amount;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CustomMetric {
    /// How much of it one replica should carry.
    pub target: Amount,
    pub source: MetricSource,
    /// A number older than this is unknown.
    pub stale_after: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum MetricSource {
    /// Summed over the ready replicas. The others give one number for the whole deployment.
    Replica(Scrape),
    Prometheus {
        url: String,
        query: String,
        credentials: Option<Name>,
    },
    /// A subscription's undelivered messages, from Cloud Monitoring.
    PubSub {
        project: String,
        subscription: String,
        credentials: Option<Name>,
        endpoint: Option<String>,
    },
    Push,
}

/// Series on a model server's own Prometheus endpoint, to be added up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Scrape {
    pub path: String,
    pub series: Vec<String>,
}

impl CustomMetric {
    /// The secret that schedulers read it with.
    pub fn credentials(&self) -> Option<&Name> {
        match &self.source {
            MetricSource::Prometheus { credentials, .. }
            | MetricSource::PubSub { credentials, .. } => credentials.as_ref(),
            MetricSource::Replica(_) | MetricSource::Push => None,
        }
    }

    pub(super) fn check(&self, name: &Name, found: &mut Violations) {
        let path = |key| ["scaling", "utilization", "metrics", name.as_str(), key];
        found.require(self.target > Amount(0), &path("target"), "must be more than 0");
        let is_long_enough = self.stale_after >= REPORT_INTERVAL;
        found.require(is_long_enough, &path("staleAfter"), "must be at least 1s");
    }
}
