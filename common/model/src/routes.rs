//! What schedulers tell gateways.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::access::{Grant, TokenHash};
use crate::ids::{Address, Key, Name, NodeId, ReplicaId, Stamp};
use crate::json_inside::Json;
use crate::spec::Cold;
use crate::state::EndpointDetails;
use crate::units::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// One for each deployment. The percentages sum to 100, or to 0.
    pub splits: Vec<Split>,
    /// A spec's endpoint has none.
    #[serde(with = "crate::format::since_3")]
    pub details: Json<Option<EndpointDetails>>,
    /// Its project has opted out of dedicated endpoints.
    #[serde(with = "crate::format::since_3")]
    pub shared_endpoints: bool,
}

/// One deployment's part of an endpoint's traffic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    pub deployment: Name,
    pub percent: u32,
    /// No replica is coming, so a request should not wait for one.
    pub failed: bool,
    pub targets: Vec<Target>,
    #[serde(with = "crate::format::since_2")]
    pub queueing: Queueing,
    /// A scheduler of an earlier format sends none.
    #[serde(with = "crate::format::since_3")]
    pub served: Json<Option<Served>>,
}

/// What a prediction needs to know of the deployment that makes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Served {
    /// Unique in its endpoint.
    pub id: Name,
    pub model: Name,
    pub model_display_name: String,
    pub model_version: u32,
    pub predict_route: String,
    pub access_log: bool,
    pub created: Timestamp,
}

/// How a gateway treats requests that no replica can take at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queueing {
    /// While there are no targets.
    pub cold: Cold,
    /// How long a replica usually takes to start, once one has.
    pub startup: Option<Duration>,
    /// A longer wait counts against the deployment's budget.
    pub late_after: Option<Duration>,
}

/// A replica that has been ready. Its supervisor knows whether it still is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub replica: ReplicaId,
    pub host: NodeId,
    pub address: Address,
    pub concurrency_limit: Option<u32>,
}

/// The first update on a connection is complete. Each later one holds what has changed since the
/// one before it, so updates from several schedulers can be merged by stamp alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteUpdate {
    pub stamp: Stamp,
    pub complete: bool,
    /// From a restored cluster that has not been resumed. Routes from before the restore are
    /// likelier to match what runs, so only a gateway that has none takes these.
    pub provisional: bool,
    /// `None` removes the endpoint.
    pub endpoints: BTreeMap<Key, Option<Route>>,
    /// All of them, if any has changed.
    pub tokens: Option<BTreeMap<TokenHash, Grant>>,
}

/// All that a gateway needs in order to serve.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteTable {
    pub stamp: Stamp,
    pub endpoints: imbl::OrdMap<Key, Route>,
    pub tokens: imbl::OrdMap<TokenHash, Grant>,
}

impl RouteTable {
    /// Returns the endpoints that changed, or `None` if the update has nothing newer than the table.
    pub fn merge(&mut self, mut update: RouteUpdate) -> Option<Vec<Key>> {
        let has_earlier_epoch = (1..update.stamp.epoch).contains(&self.stamp.epoch);
        // The table may have come in an earlier format, which lacks fields.
        let fills_in = update.complete && update.stamp == self.stamp && !self.endpoints.is_empty();
        let is_news = update.stamp > self.stamp || fills_in;
        if !is_news || (update.provisional && has_earlier_epoch) {
            return None;
        }
        self.stamp = update.stamp;
        if let Some(tokens) = update.tokens {
            self.tokens = tokens.into();
        }
        if update.complete {
            for key in self.endpoints.keys() {
                update.endpoints.entry(key.clone()).or_insert(None);
            }
        }
        update.endpoints.retain(|key, route| self.endpoints.get(key) != route.as_ref());
        let changed = update.endpoints.keys().cloned().collect();
        for (key, route) in update.endpoints {
            match route {
                Some(route) => self.endpoints.insert(key, route),
                None => self.endpoints.remove(&key),
            };
        }
        Some(changed)
    }
}

/// Where the schedulers are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directory {
    pub stamp: Stamp,
    pub schedulers: BTreeMap<NodeId, Address>,
    /// Removed members whose certificates could still pass for a scheduler's or a gateway's.
    pub barred: BTreeSet<NodeId>,
}
