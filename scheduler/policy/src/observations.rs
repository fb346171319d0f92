//! What a scheduler has heard. Every scheduler keeps its own, outside the Raft log.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_model::ids::{Key, Name, NodeId};
use berth_model::limits::SUSPECT_AFTER;
use berth_model::report::{Condition, GatewayReport, HostReport, ReplicaReport, ReplicaUse};
use berth_model::spec::MetricSource;
use berth_model::state::{Deployment, Replica, Stage, State};
use berth_model::units::{Amount, Timestamp};

use crate::scaling::Scaler;
use crate::traffic::Gateways;
use crate::{back_off, deploy, placement, rollout};

#[derive(Clone, Debug)]
pub struct Observations {
    listening_since: Timestamp,
    sampled: Timestamp,
    /// The same moment on the steady clock and on the wall clock.
    clocks: (Timestamp, Timestamp),
    hosts: BTreeMap<NodeId, (Timestamp, Arc<HostReport>)>,
    gateways: Gateways,
    metrics: BTreeMap<(Key, Name), BTreeMap<MetricSource, Heard>>,
    last_active: BTreeMap<Key, Timestamp>,
    scalers: BTreeMap<Key, Arc<Scaler>>,
}

/// With its source, so that a metric that is edited does not inherit values.
pub type MetricId = (Key, Name, MetricSource);

/// Of a polled or pushed metric: the newest value, and why the latest try gave none.
type Heard = (Option<Measured>, Option<String>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measured {
    pub amount: Amount,
    /// When it was true, on this scheduler's steady clock.
    pub at: Timestamp,
}

impl Observations {
    pub fn new(now: Timestamp) -> Self {
        Self {
            listening_since: now,
            sampled: now,
            clocks: (now, now),
            hosts: BTreeMap::new(),
            gateways: Gateways::default(),
            metrics: BTreeMap::new(),
            last_active: BTreeMap::new(),
            scalers: BTreeMap::new(),
        }
    }

    pub fn set_wall_clock(&mut self, now: Timestamp, wall: Timestamp) {
        self.clocks = (now, wall);
    }

    pub(crate) fn wall(&self, now: Timestamp) -> Timestamp {
        self.clocks.1 + now.since(self.clocks.0)
    }

    /// Returns the deployments that this may wake.
    pub fn hear_gateway(
        &mut self,
        state: &State,
        gateway: NodeId,
        report: Arc<GatewayReport>,
        now: Timestamp,
    ) -> Vec<Key> {
        let used = self.gateways.hear(gateway, report, now);
        used.iter().for_each(|(key, at)| self.note_activity(key, *at));
        let is_at_zero = |key: &Key| state.deployments.get(key).is_some_and(|it| it.desired == 0);
        used.into_iter().map(|(key, _)| key).filter(is_at_zero).collect()
    }

    /// A failure leaves the value before it in use until that is stale.
    pub fn hear_metric(
        &mut self,
        (key, name, source): MetricId,
        reading: Result<Measured, String>,
    ) {
        let (newest, trouble) =
            self.metrics.entry((key, name)).or_default().entry(source).or_default();
        *trouble = reading.as_ref().err().cloned();
        *newest = newest.iter().copied().chain(reading).max_by_key(|it| it.at);
    }

    fn note_activity(&mut self, key: &Key, at: Timestamp) {
        let last = self.last_active.entry(key.clone()).or_default();
        *last = at.max(*last);
    }

    pub(crate) fn last_active(&self, key: &Key) -> Option<Timestamp> {
        self.last_active.get(key).copied()
    }

    pub fn metric(
        &self,
        key: &Key,
        name: &Name,
        source: &MetricSource,
    ) -> (Option<Measured>, Option<&str>) {
        let heard = self.metrics.get(&(key.clone(), name.clone())).and_then(|it| it.get(source));
        heard.map_or((None, None), |(newest, trouble)| (*newest, trouble.as_deref()))
    }

    pub(crate) fn gateways(&self) -> &Gateways {
        &self.gateways
    }

    pub(crate) fn scaler(&self, key: &Key) -> Option<&Scaler> {
        self.scalers.get(key).map(Arc::as_ref)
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
        self.gateways.count(state);
        let scaling_of = |key: &Key| {
            let running = state.deployments.get(key).filter(|it| it.phase.wants_replicas());
            running.map(|it| &it.version.settings.scaling)
        };
        self.metrics.retain(|(key, name), by_source| {
            let metric = scaling_of(key).and_then(|it| it.utilization.metrics.get(name));
            by_source.retain(|source, _| metric.is_some_and(|it| it.source == *source));
            !by_source.is_empty()
        });
        self.last_active.retain(|key, _| scaling_of(key).is_some());
        let mut earlier = std::mem::take(&mut self.scalers);
        let stopped_awaiting_hosts = self.sampled.since(self.listening_since) < SUSPECT_AFTER
            && !View { state, seen: self, now }.just_started();
        let mut due = Vec::new();
        for (key, deployment) in state.deployments.iter().filter(|(_, d)| d.phase.wants_replicas())
        {
            let sample = View { state, seen: self, now }.sample(key, deployment);
            if sample.has_work {
                self.note_activity(key, now);
            }
            let view = View { state, seen: self, now };
            let mut scaler = earlier.remove(key).unwrap_or_default();
            let may_resize =
                Arc::make_mut(&mut scaler).record(&view.subject(key, deployment), &sample);
            self.scalers.insert(key.clone(), scaler);
            let view = View { state, seen: self, now };
            // Room for a share also follows the memory in use, which changes with no event.
            let awaits_memory = placement::wants_share(state.template(deployment.version.template))
                && rollout::is_short(view, deployment);
            if may_resize
                || stopped_awaiting_hosts
                || awaits_memory
                || deploy::timed_out(view, deployment)
                || deploy::undeploy(view, key, deployment).is_some()
                || back_off::ends_between(deployment, self.sampled, now)
            {
                due.push(key.clone());
            }
        }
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

    /// The latest reports of the gateways that are not silent.
    pub fn gateways(self) -> impl Iterator<Item = (NodeId, &'a GatewayReport)> {
        self.seen.gateways.reports(self.now)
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
}
