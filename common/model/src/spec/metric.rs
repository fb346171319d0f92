//! A number to scale on that berth does not measure itself, such as a queue's backlog.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Violations;
use super::artifact::check_endpoint;
use super::probes::is_url_path;
use crate::ids::Name;
use crate::series::Selector;
use crate::units::{Amount, show_duration};

const MAX_SERIES: usize = 8;
const MAX_QUERY_BYTES: usize = 4096;
/// Large enough for a count of bytes, and small enough that sums of it cannot overflow.
const MAX_VALUE: f64 = 1e12;
/// A source is read once a second at most, and one slow answer must not leave a gap.
const SHORTEST_STALE_AFTER: Duration = Duration::from_secs(3);
const LONGEST_STALE_AFTER: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CustomMetric {
    /// How much of it one replica should carry.
    pub target: Amount,
    pub source: MetricSource,
    /// A number older than this is unknown.
    pub stale_after: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Scrape {
    pub path: String,
    pub series: Vec<String>,
}

impl MetricSource {
    pub fn default_stale_after(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Replica(_) => 10,
            Self::Prometheus { .. } | Self::Push => 60,
            // Google samples once a minute, and shows a point up to two minutes later.
            Self::PubSub { .. } => 300,
        })
    }
}

impl CustomMetric {
    /// Takes a number from any source, or says why no load can be that.
    pub fn value(number: f64) -> Result<Amount, String> {
        match (0.0..=MAX_VALUE).contains(&number) {
            true => Ok(Amount::at_least(number)),
            false => Err(format!("{number:?} is not a number from 0 to {MAX_VALUE:e}")),
        }
    }

    /// The secret that schedulers read it with.
    pub fn credentials(&self) -> Option<&Name> {
        match &self.source {
            MetricSource::Prometheus { credentials, .. }
            | MetricSource::PubSub { credentials, .. } => credentials.as_ref(),
            MetricSource::Replica(_) | MetricSource::Push => None,
        }
    }

    /// Whether it is read with what an admin has set for the project.
    pub fn is_left_to_project(&self) -> bool {
        matches!(self.source, MetricSource::PubSub { credentials: None, endpoint: None, .. })
    }

    pub(super) fn check(&self, name: &Name, found: &mut Violations) {
        let path = |keys: &[&'static str]| {
            [&["scaling", "utilization", "metrics", name.as_str()], keys].concat()
        };
        found.require(self.target > Amount(0), &path(&["target"]), "must be more than 0");
        let [shortest, longest] = [SHORTEST_STALE_AFTER, LONGEST_STALE_AFTER];
        found.require(
            (shortest..=longest).contains(&self.stale_after),
            &path(&["staleAfter"]),
            format_args!("must be from {} to {}", show_duration(shortest), show_duration(longest)),
        );
        match &self.source {
            MetricSource::Replica(Scrape { path: target, series }) => {
                let message = "must be a URL path, like /metrics";
                found.require(is_url_path(target), &path(&["replica", "path"]), message);
                let path = path(&["replica", "series"]);
                found.require(!series.is_empty(), &path, "name at least one series");
                found.require_at_most(MAX_SERIES, series.len(), "series", &path);
                for text in series.iter().take(MAX_SERIES) {
                    found.require_ok(Selector::parse(text).map(drop), &path);
                }
            }
            MetricSource::Prometheus { url, query, .. } => {
                found.require_ok(check_prometheus(url), &path(&["prometheus", "url"]));
                let path = path(&["prometheus", "query"]);
                found.require(!query.trim().is_empty(), &path, "write one, like sum(jobs_waiting)");
                found.require_at_most(MAX_QUERY_BYTES, query.len(), "bytes", &path);
            }
            MetricSource::PubSub { project, subscription, endpoint, .. } => {
                let path = |key| path(&["pubsub", key]);
                let message = "write the project's ID, like my-project";
                found.require(is_id(project, "-.:"), &path("project"), message);
                let message = "write the subscription's ID alone, like jobs";
                found.require(is_id(subscription, "-_.~+%"), &path("subscription"), message);
                if let Some(endpoint) = endpoint {
                    found.require_ok(check_endpoint(endpoint), &path("endpoint"));
                }
            }
            MetricSource::Push => {}
        }
    }
}

fn check_prometheus(url: &str) -> Result<(), String> {
    match url.contains('?') || url.trim_end_matches('/').ends_with("/api/v1/query") {
        true => Err("leave out /api/v1/query and any ?: write it like http://prom:9090".into()),
        false => check_endpoint(url),
    }
}

/// Such an ID needs no escaping in a Cloud Monitoring filter.
fn is_id(text: &str, punctuation: &str) -> bool {
    text.len() <= 255
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
