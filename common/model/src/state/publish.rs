//! The views of the state that agents and gateways receive.

use std::collections::{BTreeMap, BTreeSet};

use super::{Automation, Stage, State, StoredTemplate};
use crate::access::{Grant, MemberRole, TokenHash};
use crate::assignment::{Assignment, Assignments};
use crate::ids::{Address, Key, Name, NodeId, Stamp};
use crate::json_inside::Json;
use crate::routes::{Directory, Queueing, Route, RouteUpdate, Served, Split, Target};

impl State {
    /// `None` for a host that is not recorded, and after a restore: silence never means stop.
    pub fn assignments(&self, host: NodeId) -> Option<Assignments> {
        let jobs = self.jobs_on(host);
        let host = self.hosts.get(&host).filter(|_| self.automation != Automation::Restored)?;
        let replicas = (host.replicas.iter().map(|id| &self.replicas[id]))
            .filter(|replica| !replica.is_stopping())
            .map(|replica| {
                let StoredTemplate { template, secrets } = &*self.templates[&replica.template];
                let owner = replica.deployment();
                let credentials = template.model.credentials().filter_map(|name| {
                    Some((name.clone(), self.secrets.get(&owner.sibling(name))?.sealed.clone()))
                });
                let settings = &self.deployments[owner].version.settings;
                let mut filled = template.clone();
                let loan = self.project(&owner.project).lend(&mut filled.model);
                let assignment = Assignment {
                    secrets: secrets.clone(),
                    credentials: credentials.chain(loan.credentials).collect(),
                    host_identity: loan.host_identity,
                    logging: settings.logging,
                    scaling: (&settings.scaling).into(),
                    ..Assignment::new(owner.project.clone(), replica.booking.clone(), &filled)
                };
                (replica.id.clone(), assignment)
            })
            .collect();
        let barred = self.barred();
        Some(Assignments {
            stamp: Stamp { revision: host.revision, ..self.stamp },
            replicas,
            barred,
            cleared: host.cleared.clone(),
            jobs,
        })
    }

    pub fn grants(&self) -> BTreeMap<TokenHash, Grant> {
        self.tokens.iter().map(|(hash, token)| (*hash, token.grant.clone())).collect()
    }

    pub fn all_routes(&self) -> RouteUpdate {
        RouteUpdate {
            complete: true,
            tokens: Some(self.grants()),
            ..self.routes(self.endpoints.keys())
        }
    }

    pub fn routes<'a>(&self, endpoints: impl IntoIterator<Item = &'a Key>) -> RouteUpdate {
        let route = |key: &Key| {
            let endpoint = self.endpoints.get(key)?;
            let splits = endpoint.shares().map(|(name, percent)| self.split(key, name, percent));
            Some(Route {
                splits: splits.collect(),
                details: endpoint.details.clone(),
                shared_endpoints: self.project(&key.project).shared_endpoints,
            })
        };
        let endpoints = endpoints.into_iter().map(|key| (key.clone(), route(key))).collect();
        let provisional = self.automation == Automation::Restored;
        RouteUpdate { stamp: self.stamp, complete: false, provisional, endpoints, tokens: None }
    }

    fn split(&self, endpoint: &Key, name: &Name, percent: u32) -> Split {
        let deployment = &self.deployments[&endpoint.sibling(name)];
        let targets = self.replicas_of(deployment).filter_map(|replica| {
            let Stage::Routed { port } = replica.stage else { return None };
            let host = self.hosts[&replica.host].inventory.address.clone();
            Some(Target {
                replica: replica.id.clone(),
                host: replica.host,
                address: Address { host, port },
                concurrency_limit: self.concurrency_limit(deployment, replica.template),
            })
        });
        let scaling = &deployment.version.settings.scaling;
        let uploaded = self.uploaded_model(&endpoint.sibling(&deployment.model)).ok();
        Split {
            queueing: Queueing {
                cold: scaling.at_zero().unwrap_or_default().cold,
                startup: deployment.past.usual_startup(),
                late_after: scaling.adaptive.map(|goal| goal.wait),
            },
            served: Json(Some(Served {
                id: deployment.id().clone(),
                model: deployment.model.clone(),
                model_display_name: uploaded
                    .map_or(deployment.model.as_str(), |model| &model.about.display_name)
                    .into(),
                model_version: deployment.listing().map_or(1, |listing| listing.model_version),
                created: deployment.created,
                access_log: deployment.version.settings.access_log,
                predict_route: self
                    .template(deployment.version.template)
                    .model
                    .predict_route()
                    .into(),
            })),
            deployment: name.clone(),
            percent,
            failed: !deployment.phase.wants_replicas(),
            targets: targets.collect(),
        }
    }

    pub fn directory(&self) -> Directory {
        let schedulers = self.schedulers.iter().map(|(id, record)| (*id, record.address.clone()));
        Directory { stamp: self.stamp, schedulers: schedulers.collect(), barred: self.barred() }
    }

    fn barred(&self) -> BTreeSet<NodeId> {
        let barred = self.removed.iter().filter(|(_, role)| **role != MemberRole::Agent);
        barred.map(|(id, _)| *id).collect()
    }
}
