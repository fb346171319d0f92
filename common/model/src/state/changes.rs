//! What the control loop does to deployments and their replicas.

use std::sync::Arc;

use super::{Applying, Ending, HostMode, Owner, Phase, Replica, Stage, State};
use crate::assignment::ScalingAids;
use crate::command::{Change, Decision, Rejection};
use crate::hardware::Booking;
use crate::ids::{Key, NodeId, ReplicaId};
use crate::report::Failure;
use crate::spec::Settings;

impl State {
    pub(super) fn apply_decision(&mut self, decision: Decision, entry: &mut Applying) {
        let Decision { deployment: key, generation, changes } = decision;
        // Whether or not it all applies, the control loop looks again.
        entry.touched.deployments.insert(key.clone());
        if self.deployments.get(&key).is_some_and(|current| current.generation == generation) {
            let mut changes = changes.into_iter();
            let _ = changes.try_for_each(|change| self.apply_change(&key, change, entry));
        }
    }

    pub fn apply_change(
        &mut self,
        key: &Key,
        change: Change,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        let deployment = self.deployments.get(key).ok_or(Rejection::Outdated)?;
        let stage = |id| deployment.replicas.contains(id).then(|| self.replicas[id].stage);
        let still_holds = match &change {
            Change::Scale { .. }
            | Change::Place { .. }
            | Change::Stop { .. }
            | Change::SetBack { .. }
            | Change::Fail(_)
            | Change::Undeploy { .. }
                if self.is_paused() =>
            {
                false
            }
            Change::Scale { .. } | Change::Started { .. } => deployment.phase.wants_replicas(),
            Change::Undeploy { .. } => deployment.phase.wants_replicas() && deployment.desired == 0,
            Change::Place { replica, host, .. } => {
                deployment.phase.wants_replicas()
                    && self.hosts.get(host).is_some_and(|host| host.mode == HostMode::Open)
                    && !self.replicas.contains_key(replica)
            }
            Change::Route { replica, .. }
            | Change::Stop { replica, .. }
            | Change::SetBack { replica, .. } => {
                matches!(stage(replica), Some(Stage::Starting | Stage::Routed { .. }))
            }
            Change::Release { replica } => matches!(stage(replica), Some(Stage::Stopping { .. })),
            Change::Succeed | Change::Fail(_) => {
                matches!(deployment.phase, Phase::Deploying { .. })
            }
        };
        if !still_holds {
            return Err(Rejection::Outdated);
        }
        match change {
            Change::Scale { desired, reason } => {
                self.deployment_mut(key).resize(desired, reason, entry.at);
            }
            Change::Place { replica, host, booking, reason } => {
                self.place(key, replica, host, booking, reason, entry)?;
            }
            Change::Route { replica, port } => self.route(key, &replica, port, entry),
            Change::Stop { replica, reason } => self.stop(key, &replica, reason, entry),
            Change::SetBack { replica, cause } => self.set_back(key, &replica, cause, entry),
            Change::Release { replica } => self.release(key, &replica, entry),
            Change::Undeploy { reason } => {
                self.stop_all(key, &reason, entry);
                self.end_operation(key, Ending::Cancelled, entry);
                self.deployment_mut(key).phase = Phase::Undeployed(reason);
                self.touch_routes(key, entry);
            }
            Change::Started { took } => self.record_startup(key, took),
            Change::Succeed => self.end_deploy(key, None, entry),
            Change::Fail(failure) => self.end_deploy(key, Some(failure), entry),
        }
        Ok(())
    }

    fn place(
        &mut self,
        key: &Key,
        id: ReplicaId,
        host_id: NodeId,
        booking: Booking,
        reason: String,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        if let Some(quota) = self.quotas.get(&key.project) {
            let (held, host) = (self.holding(&key.project), &self.hosts[&host_id].inventory);
            let wanted = &self.template(self.deployments[key].version.template).resources;
            let after = held.clone().with(wanted, &booking, host);
            quota.passed_by(&held, &after).map_or(Ok(()), |_| Err(Rejection::Outdated))?;
        }
        let host = Arc::make_mut(&mut self.hosts[&host_id]);
        booking.check_fit(&host.inventory, &host.booked)?;
        host.booked.add(&booking);
        host.replicas.insert(id.clone());
        self.touch_assignments(host_id, entry);
        let deployment = self.deployment_mut(key);
        deployment.replicas.insert(id.clone());
        let replica = Replica {
            id: id.clone(),
            owner: Owner::Deployment(key.clone()),
            template: deployment.version.template,
            host: host_id,
            booking,
            created: entry.at,
            stage: Stage::Starting,
            reason,
        };
        self.replicas.insert(id, Arc::new(replica));
        self.serial += 1;
        Ok(())
    }

    fn route(&mut self, key: &Key, id: &ReplicaId, port: u16, entry: &mut Applying) {
        let Replica { host, template, .. } = *self.replicas[id];
        Arc::make_mut(&mut self.replicas[id]).stage = Stage::Routed { port };
        if template == self.deployments[key].version.template {
            self.deployment_mut(key).setbacks.forget(host);
        }
        self.touch_routes(key, entry);
        self.note_progress(key, entry);
    }

    /// Replacing many slow replicas one at a time is progress, not a timeout.
    fn note_progress(&mut self, key: &Key, entry: &Applying) {
        if let Phase::Deploying { since, fallback: Some(_) } = &mut self.deployment_mut(key).phase {
            *since = entry.at;
        }
    }

    fn stop(&mut self, key: &Key, id: &ReplicaId, reason: String, entry: &mut Applying) {
        let replica = Arc::make_mut(&mut self.replicas[id]);
        replica.stage = Stage::Stopping { revision: entry.index };
        replica.reason = reason;
        let host = replica.host;
        self.touch_assignments(host, entry);
        self.touch_routes(key, entry);
    }

    fn set_back(&mut self, key: &Key, id: &ReplicaId, cause: String, entry: &mut Applying) {
        self.stop(key, id, cause.clone(), entry);
        let replica = self.replicas[id].clone();
        let deployment = self.deployment_mut(key);
        if replica.template == deployment.version.template {
            deployment.setbacks.record(&replica, cause, entry.at);
        }
    }

    /// For when a person may have removed their cause.
    pub(super) fn forget_setbacks(&mut self, key: &Key, entry: &mut Applying) {
        self.deployment_mut(key).setbacks = Default::default();
        entry.touched.deployments.insert(key.clone());
    }

    pub(super) fn stop_all(&mut self, key: &Key, reason: &str, entry: &mut Applying) {
        self.deployment_mut(key).resize(0, reason, entry.at);
        for id in &self.deployments[key].replicas.clone() {
            if !self.replicas[id].is_stopping() {
                self.stop(key, id, reason.into(), entry);
            }
        }
    }

    pub(super) fn release(&mut self, key: &Key, id: &ReplicaId, entry: &mut Applying) {
        let replica = self.replicas.remove(id).expect("checked by the caller");
        let host = Arc::make_mut(&mut self.hosts[&replica.host]);
        host.booked.remove(&replica.booking);
        host.replicas.remove(id);
        self.deployment_mut(key).replicas.remove(id);
        if replica.template != self.deployments[key].version.template {
            self.note_progress(key, entry);
        }
        self.forget_if_deleted(key);
        self.drop_unused_templates(key, std::iter::once(replica.template));
        entry.touched.room = true;
    }

    pub(super) fn end_deploy(&mut self, key: &Key, failure: Option<Failure>, entry: &mut Applying) {
        if failure.is_some() {
            self.forget_setbacks(key, entry);
        }
        let deployment = self.deployment_mut(key);
        let templates = deployment.named_templates();
        match (failure.clone(), deployment.fallback().cloned()) {
            (None, _) => deployment.phase = Phase::Deployed,
            (Some(failure), Some(fallback)) => {
                deployment.phase = Phase::RolledBack(failure);
                let failed = std::mem::replace(&mut deployment.version, fallback);
                deployment.keep_within_bounds(entry.at);
                self.return_to_zero(key, entry);
                self.publish_settings(key, &failed.settings, entry);
                self.touch_routes(key, entry);
            }
            (Some(failure), None) => {
                deployment.phase = Phase::Failed(failure);
                self.stop_all(key, "the deploy failed", entry);
                self.touch_routes(key, entry);
            }
        }
        self.drop_unused_templates(key, templates);
        self.conclude(key, failure, entry);
    }

    /// After a failed update that woke the deployment. If requests have come, they wake it again.
    fn return_to_zero(&mut self, key: &Key, entry: &Applying) {
        let deployment = &self.deployments[key];
        let was_running =
            self.replicas_of(deployment).any(|it| it.template == deployment.version.template);
        if deployment.version.settings.scaling.min == 0 && !was_running {
            self.deployment_mut(key).resize(0, "the update failed", entry.at);
        }
    }

    /// Tells hosts of the settings that they act on, if those are no longer as `before`.
    pub(super) fn publish_settings(&mut self, key: &Key, before: &Settings, entry: &mut Applying) {
        let for_hosts = |it: &Settings| (it.logging, ScalingAids::from(&it.scaling));
        if for_hosts(&self.deployments[key].version.settings) != for_hosts(before) {
            self.touch_hosts_of(key, entry);
        }
    }

    pub(super) fn touch_hosts_of(&mut self, key: &Key, entry: &mut Applying) {
        let assigned = self.replicas_of(&self.deployments[key]).filter(|it| !it.is_stopping());
        for host in assigned.map(|replica| replica.host).collect::<Vec<_>>() {
            self.touch_assignments(host, entry);
        }
    }

    pub(super) fn touch_assignments(&mut self, host: NodeId, entry: &mut Applying) {
        Arc::make_mut(&mut self.hosts[&host]).revision = entry.index;
        entry.touched.hosts.insert(host);
    }

    pub(super) fn touch_routes(&self, deployment: &Key, entry: &mut Applying) {
        entry.touched.endpoints.insert(deployment.sibling(&self.deployments[deployment].endpoint));
    }
}
