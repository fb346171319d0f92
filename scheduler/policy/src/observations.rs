//! What a scheduler has heard. Every scheduler keeps its own, outside the Raft log.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_model::ids::{Key, NodeId};
use berth_model::limits::SUSPECT_AFTER;
use berth_model::report::{Condition, HostReport, ReplicaReport, ReplicaUse};
use berth_model::state::{Deployment, Replica, Stage, State};
use berth_model::units::{Load, Timestamp};

use crate::meter::{Meter, Total};
use crate::{back_off, deploy, placement, rollout};

#[derive(Clone, Debug)]
pub struct Observations {
    listening_since: Timestamp,
    sampled: Timestamp,
    hosts: BTreeMap<NodeId, (Timestamp, Arc<HostReport>)>,
    meters: BTreeMap<Key, Meter>,
}

impl Observations {
    pub fn new(now: Timestamp) -> Self {
        Self { listening_since: now, sampled: now, hosts: BTreeMap::new(), meters: BTreeMap::new() }
    }

    pub fn hear(&mut self, host: NodeId, report: Arc<HostReport>, now: Timestamp) {
        self.hosts.insert(host, (now, report));
    }

    /// The host's latest report, unless it has gone silent.
    pub fn host(&self, host: NodeId, now: Timestamp) -> Option<&Arc<HostReport>> {
        let (heard, report) = self.hosts.get(&host)?;
        (now.since(*heard) < SUSPECT_AFTER).then_some(report)
    }

    pub(crate) fn last_heard(&self, host: NodeId) -> Option<Timestamp> {
        self.hosts.get(&host).map(|(heard, _)| *heard)
    }

    /// Call once a second. Returns the deployments for which time alone calls for a new plan.
    pub fn sample(&mut self, state: &State, now: Timestamp) -> Vec<Key> {
        self.hosts.retain(|id, _| !state.removed.contains_key(id));
        let mut meters = std::mem::take(&mut self.meters);
        meters
            .retain(|key, _| state.deployments.get(key).is_some_and(|d| d.phase.wants_replicas()));
        let view = View { state, seen: self, now };
        let stopped_awaiting_hosts =
            self.sampled.since(self.listening_since) < SUSPECT_AFTER && !view.just_started();
        let mut due = Vec::new();
        for (key, deployment) in state.deployments.iter().filter(|(_, d)| d.phase.wants_replicas())
        {
            let cpu = view.total(deployment, |usage| usage.cpu);
            let gpu = view.total(deployment, |usage| usage.gpu);
            let meter = meters.entry(key.clone()).or_insert_with(|| Meter::new(now));
            let rule = &deployment.version.settings.scaling.utilization;
            let interval_ended = meter.record(now, cpu, gpu, rule);
            // Room for a share also follows the memory in use, which changes with no event.
            let awaits_memory = placement::wants_share(state.template(deployment.version.template))
                && rollout::is_short(view, deployment);
            if interval_ended
                || stopped_awaiting_hosts
                || awaits_memory
                || deploy::timed_out(view, deployment)
                || back_off::ends_between(deployment, self.sampled, now)
            {
                due.push(key.clone());
            }
        }
        self.meters = meters;
        self.sampled = now;
        due
    }
}

/// All that a decision may depend on.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub state: &'a State,
    pub seen: &'a Observations,
    pub now: Timestamp,
}

impl<'a> View<'a> {
    pub fn host(self, host: NodeId) -> Option<&'a HostReport> {
        self.seen.host(host, self.now).map(Arc::as_ref)
    }

    pub fn report(self, replica: &Replica) -> Option<&'a ReplicaReport> {
        self.host(replica.host)?.replicas.get(&replica.id)
    }

    /// The load of a replica that is routed and ready.
    pub fn usage(self, replica: &Replica) -> Option<&'a ReplicaUse> {
        let routed = matches!(replica.stage, Stage::Routed { .. });
        let report = self.report(replica)?;
        (routed && report.life.condition == Condition::Ready).then_some(&report.usage)
    }

    pub fn is_ready(self, replica: &Replica) -> bool {
        self.usage(replica).is_some()
    }

    /// The deployment's replicas that are not on lost hosts.
    pub(crate) fn present(self, deployment: &'a Deployment) -> impl Iterator<Item = &'a Replica> {
        self.state
            .replicas_of(deployment)
            .filter(move |replica| !self.state.hosts[&replica.host].lost)
    }

    /// The deployment's replicas that count: neither stopping nor lost.
    pub fn live(self, deployment: &'a Deployment) -> impl Iterator<Item = &'a Replica> {
        self.present(deployment).filter(|replica| !replica.is_stopping())
    }

    pub(crate) fn meter(self, deployment: &Key) -> Option<&'a Meter> {
        self.seen.meters.get(deployment)
    }

    pub(crate) fn listening_since(self) -> Timestamp {
        self.seen.listening_since
    }

    fn just_started(self) -> bool {
        self.now.since(self.seen.listening_since) < SUSPECT_AFTER
    }

    /// Just after a start, placing on the first hosts to reconnect would skew the spread.
    pub(crate) fn awaits_hosts(self) -> bool {
        self.just_started()
            && self
                .state
                .hosts
                .iter()
                .any(|(id, host)| !host.lost && !self.seen.hosts.contains_key(id))
    }

    /// Sums over ready replicas only: a starting one is capacity on order, not demand.
    fn total(self, deployment: &'a Deployment, reading: fn(&ReplicaUse) -> Option<Load>) -> Total {
        let (mut sum, mut known, mut unknown) = (0u32, 0, 0);
        for replica in self.live(deployment).filter(|replica| replica.stage != Stage::Starting) {
            match self.usage(replica).map(reading) {
                Some(Some(load)) => (sum, known) = (sum.saturating_add(load.0), known + 1),
                None if self.report(replica).is_some() => {}
                _ => unknown += 1,
            }
        }
        Total { load: Load(sum), complete: known > 0 && unknown == 0 }
    }
}
