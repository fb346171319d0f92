//! Deploying a model to an endpoint that outlives it, and changing or removing that deployment.

use serde::{Deserialize, Serialize};

use super::edits::{require_current, require_room};
use super::operations::Aftermath;
use super::{Applying, Deployment, Ending, JobEnding, Phase, State, in_project};
use crate::batch::Fault;
use crate::command::{ApplyEffect, Rejection};
use crate::edit::{Annex, Deploy, Kind, TrafficSplit};
use crate::ids::{Key, Name};
use crate::json_inside::Json;
use crate::limits::MAX_DEPLOYMENTS_PER_ENDPOINT;
use crate::report::Failure;
use crate::spec::{Settings, Spec};

/// What made a deployment, and so what may change it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    #[default]
    Spec,
    Deployed(Box<Listing>),
    /// The batch job with the same key. It has no endpoint.
    Job,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    pub id: Name,
    pub display_name: String,
    pub model_version: u32,
    pub annex: Annex,
    /// The split that is to take effect when it has deployed.
    pub traffic: Option<TrafficSplit>,
}

impl Deployment {
    pub fn listing(&self) -> Option<&Listing> {
        match &*self.origin {
            Origin::Deployed(listing) => Some(listing),
            Origin::Spec | Origin::Job => None,
        }
    }

    /// What its endpoint knows it by. A spec's deployment goes by its name.
    pub fn id(&self) -> &Name {
        self.listing().map_or(&self.endpoint, |listing| &listing.id)
    }
}

impl State {
    /// Those that are being deleted are left out.
    pub fn deployments_in<'a>(
        &'a self,
        project: &'a Name,
    ) -> impl Iterator<Item = (&'a Key, &'a Deployment)> {
        let all = in_project(&self.deployments, project).map(|(key, it)| (key, &**it));
        all.filter(|(_, it)| it.phase != Phase::Deleting)
    }

    /// With those that have yet to deploy.
    pub fn deployments_at<'a>(
        &'a self,
        endpoint: &'a Key,
    ) -> impl Iterator<Item = (&'a Key, &'a Deployment)> {
        self.deployments_in(&endpoint.project)
            .filter(|(_, it)| it.endpoint == endpoint.name && *it.origin != Origin::Job)
    }

    fn standing(&self, key: &Key) -> Result<&Deployment, Rejection> {
        let found = self.deployments.get(key).filter(|it| it.phase != Phase::Deleting);
        Ok(found.ok_or_else(|| Rejection::NoSuchDeployment(key.clone()))?)
    }

    pub(super) fn deploy(
        &mut self,
        project: &Name,
        deploy: Deploy,
        entry: &mut Applying,
    ) -> Result<Aftermath, Rejection> {
        let Deploy { spec, endpoint, model, model_version, id, display_name, annex, traffic } =
            deploy;
        let key = Key { project: project.clone(), name: spec.name.clone() };
        let at = key.sibling(&endpoint);
        let details = self.endpoint_details(&at)?;
        self.require_version(&key.sibling(&model), model_version)?;
        if self.deployments_at(&at).any(|(_, other)| *other.id() == id) {
            return Err(Rejection::Exists(Kind::Deployment, format!("{id} of endpoint {at}")));
        }
        if self.deployments.contains_key(&key) {
            // The caller chose a name that was free.
            return Err(Rejection::Outdated);
        }
        let count = self.deployments_at(&at).count();
        require_room(Kind::Deployment, count, MAX_DEPLOYMENTS_PER_ENDPOINT)?;
        traffic.iter().try_for_each(|split| details.check_split(split, Some(&key.name), None))?;
        self.check_spec(project, &spec)?;
        // Even with a min of 0, a deploy starts one.
        let required = spec.settings.scaling.required_count().max(1);
        self.require_quota(project, &spec.template.resources, required)?;

        self.set_version(&key, spec, entry);
        let listing = Listing { id, display_name, model_version, annex, traffic };
        let deployment = self.deployment_mut(&key);
        (deployment.model, deployment.endpoint) = (model, endpoint);
        deployment.origin = Json(Origin::Deployed(listing.into()));
        Ok(Aftermath::Awaits(key))
    }

    pub(super) fn mutate(
        &mut self,
        key: Key,
        generation: u64,
        settings: Settings,
        entry: &mut Applying,
    ) -> Result<Aftermath, Rejection> {
        let deployment = self.standing(&key)?;
        let obstacle = match &deployment.phase {
            Phase::Deployed | Phase::RolledBack(_) => None,
            Phase::Deploying { fallback: Some(_), .. } => {
                Some("takes one change at a time, and the last has not finished")
            }
            Phase::Deploying { .. } => Some("cannot be changed until it has deployed"),
            _ => Some("is not deployed; deploy it again"),
        };
        if let Some(obstacle) = obstacle {
            return Err(Rejection::Conflict(format!("deployment {key} {obstacle}")));
        }
        require_current(deployment.generation, generation)?;
        let template = self.template(deployment.version.template).clone();
        let spec = Spec { name: key.name.clone(), template, settings };
        self.check_spec(&key.project, &spec)?;
        let live = self.replicas_of(deployment).filter(|it| !it.is_stopping());
        let live = live.filter(|it| !self.hosts[&it.host].lost).count() as u32;
        let more = spec.settings.scaling.required_count().saturating_sub(live);
        self.require_quota(&key.project, &spec.template.resources, more)?;
        Ok(match self.set_version(&key, spec, entry) {
            ApplyEffect::Unchanged => Aftermath::Nothing,
            _ => Aftermath::Awaits(key),
        })
    }

    pub(super) fn undeploy(
        &mut self,
        key: &Key,
        traffic: Option<TrafficSplit>,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        let deployment = self.standing(key)?;
        deployment.listing().ok_or_else(|| Rejection::OfSpec(Kind::Deployment, key.clone()))?;
        let (at, name) = (key.sibling(&deployment.endpoint), &key.name);
        let details = self.endpoint_details(&at)?;
        let has_traffic = self.endpoints[&at].shares().any(|(it, share)| it == name && share > 0);
        match &traffic {
            Some(split) => details.check_split(split, None, Some(name))?,
            None if has_traffic && details.deployments.len() > 1 => {
                return Err(Rejection::Conflict(format!(
                    "deployment {key} has traffic; give that to the endpoint's others first"
                )));
            }
            None => {}
        }
        self.change_endpoint(&at, entry, |details, split| {
            *split = traffic.unwrap_or(std::mem::take(split));
            split.retain(|(other, _)| other != name);
            details.deployments.retain(|other| other != name);
        });
        self.remove_deployment(key, "the model was undeployed", entry);
        Ok(())
    }

    pub(super) fn cancel(&mut self, key: &Key, operation: u64, entry: &mut Applying) {
        if self.deployments.get(key).is_some_and(|it| it.operation == Some(operation)) {
            self.end_operation(key, Ending::Cancelled, entry);
            // What the control loop has decided for the cancelled version must lapse.
            self.deployment_mut(key).generation = entry.index;
            self.end_deploy(key, Some(Failure::without_log("the change was cancelled")), entry);
            entry.touched.deployments.insert(key.clone());
        }
    }

    /// Tells a deployment's operation and endpoint how its deploy has ended.
    pub(super) fn conclude(&mut self, key: &Key, failure: Option<Failure>, entry: &mut Applying) {
        let deployment = &self.deployments[key];
        if let (Origin::Job, Phase::Failed(failure)) = (&*deployment.origin, &deployment.phase) {
            let ending = JobEnding::Failed(Fault::Replica, failure.with_last_words());
            return self.settle_job(key, ending, entry);
        }
        self.end_operation(key, failure.map_or(Ending::Succeeded, Ending::Failed), entry);
        let deployment = self.deployment_mut(key);
        let Origin::Deployed(listing) = &mut deployment.origin.0 else { return };
        let (at, stated) = (key.sibling(&deployment.endpoint), listing.traffic.take());
        if let Phase::Failed(_) = deployment.phase {
            self.remove_deployment(key, "the deploy failed", entry);
        } else if self.endpoints[&at].shares().all(|(name, _)| *name != key.name) {
            self.change_endpoint(&at, entry, |details, split| {
                if stated.is_some() || details.deployments.is_empty() {
                    let stated = stated.unwrap_or_default();
                    *split = with_newcomer(stated, split, &details.deployments, &key.name);
                }
                details.deployments.push(key.name.clone());
            });
        }
    }
}

/// The stated split, unless one that has a share of it was undeployed while the newcomer started.
/// Then the newcomer gets only its own share, taken evenly from those that have traffic now.
fn with_newcomer(
    mut stated: TrafficSplit,
    current: &TrafficSplit,
    others: &[Name],
    newcomer: &Name,
) -> TrafficSplit {
    let total = |split: &TrafficSplit| split.iter().map(|(_, percent)| percent).sum::<u32>();
    stated.retain(|(name, _)| name == newcomer || others.contains(name));
    if total(&stated) == 100 {
        return stated;
    }
    stated.retain(|(name, _)| name == newcomer);
    let rest = 100 - total(&stated);
    let scaled = current.iter().map(|(name, percent)| (name.clone(), percent * rest / 100));
    let mut split: TrafficSplit = scaled.collect();
    let rounding = rest - total(&split);
    let largest = (0..current.len()).max_by_key(|index| current[*index].1);
    let Some(largest) = largest else { return vec![(newcomer.clone(), 100)] };
    split[largest].1 += rounding;
    [split, stated].concat()
}
