//! Endpoints, and how they split their traffic.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::edits::require_room;
use super::{Applying, State};
use crate::command::Rejection;
use crate::edit::{About, Annex, Kind, Serving, TrafficSplit};
use crate::ids::{Key, Name};
use crate::json_inside::Json;
use crate::limits::MAX_ENDPOINTS;
use crate::units::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// Over deployments in the endpoint's project.
    pub traffic: TrafficSplit,
    /// A spec's endpoint has none.
    #[serde(with = "crate::format::since_3")]
    pub details: Json<Option<EndpointDetails>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointDetails {
    pub location: Name,
    pub about: About,
    pub serving: Serving,
    pub annex: Annex,
    pub created: Timestamp,
    pub updated: Timestamp,
    /// The index of the entry that last changed it.
    pub revision: u64,
    /// Those that have deployed, with or without traffic, oldest first.
    pub deployments: Vec<Name>,
}

impl Endpoint {
    /// Each of its deployments, with its percentage.
    pub fn shares(&self) -> impl Iterator<Item = (&Name, u32)> {
        let all = self.details.iter().flat_map(|details| &details.deployments);
        let unlisted = all.filter(|name| self.traffic.iter().all(|(listed, _)| listed != *name));
        let listed = self.traffic.iter().map(|(name, percent)| (name, *percent));
        listed.chain(unlisted.map(|name| (name, 0)))
    }
}

impl EndpointDetails {
    pub(super) fn new(
        location: Name,
        about: About,
        serving: Serving,
        annex: Annex,
        entry: &Applying,
    ) -> Self {
        let (created, updated, revision) = (entry.at, entry.at, entry.index);
        Self {
            location,
            about,
            serving,
            annex,
            created,
            updated,
            revision,
            deployments: Vec::new(),
        }
    }

    /// A deployment that is `leaving` may be named, with 0.
    pub(super) fn check_split(
        &self,
        split: &TrafficSplit,
        coming: Option<&Name>,
        leaving: Option<&Name>,
    ) -> Result<(), Rejection> {
        let mut named = BTreeSet::new();
        for (name, percent) in split {
            let trouble = if !named.insert(name) {
                "is named twice"
            } else if Some(name) == leaving && *percent > 0 {
                "is being undeployed, so it can have no traffic"
            } else if Some(name) != coming && !self.deployments.contains(name) {
                "is not deployed to this endpoint"
            } else {
                continue;
            };
            return Err(Rejection::BadSplit(format!("{name} {trouble}")));
        }
        let total: u64 = split.iter().map(|(_, percent)| u64::from(*percent)).sum();
        match total == 100 || split.iter().all(|(name, _)| Some(name) == leaving) {
            true => Ok(()),
            false => Err(Rejection::BadSplit(format!("the percentages sum to {total}, not 100"))),
        }
    }
}

impl State {
    pub fn endpoint_details(&self, key: &Key) -> Result<&EndpointDetails, Rejection> {
        let missing = || Rejection::Missing(Kind::Endpoint, key.to_string());
        let details = self.endpoints.get(key).ok_or_else(missing)?.details.as_ref();
        details.ok_or_else(|| Rejection::OfSpec(Kind::Endpoint, key.clone()))
    }

    pub(super) fn create_endpoint(
        &mut self,
        key: Key,
        details: EndpointDetails,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        if self.endpoints.contains_key(&key) {
            return Err(Rejection::Exists(Kind::Endpoint, key.to_string()));
        }
        require_room(Kind::Endpoint, self.endpoints.len(), MAX_ENDPOINTS)?;
        let endpoint = Endpoint { traffic: Vec::new(), details: Json(Some(details)) };
        self.endpoints.insert(key.clone(), Arc::new(endpoint));
        entry.touched.endpoints.insert(key);
        Ok(())
    }

    /// For an endpoint that is known to have details.
    pub(super) fn change_endpoint(
        &mut self,
        key: &Key,
        entry: &mut Applying,
        change: impl FnOnce(&mut EndpointDetails, &mut TrafficSplit),
    ) {
        let Endpoint { traffic, details } = Arc::make_mut(&mut self.endpoints[key]);
        let details = details.0.as_mut().expect("checked by the caller");
        change(details, traffic);
        (details.updated, details.revision) = (entry.at, entry.index);
        entry.touched.endpoints.insert(key.clone());
    }

    pub(super) fn delete_endpoint(
        &mut self,
        key: &Key,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        self.endpoint_details(key)?;
        if let Some((user, _)) = self.deployments_at(key).next() {
            let name = &user.name;
            let message = format!("endpoint {key} still has deployment {name}; undeploy it first");
            return Err(Rejection::Conflict(message));
        }
        self.endpoints.remove(key);
        entry.touched.endpoints.insert(key.clone());
        Ok(())
    }
}
