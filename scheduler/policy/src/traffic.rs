//! What the gateways have said of each deployment's requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_model::access::MemberRole;
use berth_model::ids::{Key, NodeId};
use berth_model::limits::{LOST_AFTER, REPORT_INTERVAL, SUSPECT_AFTER};
use berth_model::report::{GatewayReport, Traffic, TrafficReport};
use berth_model::state::State;
use berth_model::units::Timestamp;

use crate::scaling::Flow;

/// A gateway that had no request for a deployment in this long is not missed when it goes silent.
const IN_USE_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Gateways {
    heard: BTreeMap<NodeId, Gateway>,
    /// How many there are, heard or not. Each scheduler has one.
    members: usize,
}

#[derive(Clone, Debug)]
struct Gateway {
    heard: Timestamp,
    report: Arc<GatewayReport>,
    /// The report that `flows` lead up to.
    counted: Arc<GatewayReport>,
    /// Rates, so that two reports in one second and none in the next show no burst.
    flows: Option<Arc<BTreeMap<Key, Flow>>>,
}

impl Gateways {
    /// Returns the deployments that have been in use since its last report, and when last.
    pub fn hear(
        &mut self,
        id: NodeId,
        report: Arc<GatewayReport>,
        now: Timestamp,
    ) -> Vec<(Key, Timestamp)> {
        let before = self.heard.remove(&id);
        let earlier = before.as_ref().and_then(|it| it.report.traffic.as_ref());
        let deployments = report.traffic.iter().flat_map(|it| &it.deployments);
        // Otherwise the delays of later reports would keep moving a time that has passed.
        let used = deployments.filter(|(key, traffic)| {
            let counts = |it: &Traffic| (it.arrived, it.finished, it.running, it.waiting);
            traffic.running > 0
                || traffic.waiting > 0
                || earlier.and_then(|it| it.deployments.get(key)).map(counts)
                    != Some(counts(traffic))
        });
        let used = used.map(|(key, traffic)| (key.clone(), now - traffic.quiet_for)).collect();
        let (counted, flows) = before.map_or((report.clone(), None), |it| (it.counted, it.flows));
        self.heard.insert(id, Gateway { heard: now, report, counted, flows });
        used
    }

    /// Call once a second, before [`Self::flow`].
    pub fn count(&mut self, state: &State) {
        self.heard.retain(|id, _| !state.removed.contains_key(id));
        self.members = state.members.values().filter(|it| it.role != MemberRole::Agent).count();
        for Gateway { report, counted, flows, .. } in self.heard.values_mut() {
            match (&counted.traffic, &report.traffic) {
                (Some(before), Some(after)) if after.uptime >= before.uptime => {
                    if after.uptime - before.uptime < REPORT_INTERVAL / 2 {
                        continue;
                    }
                    *flows = Some(flows_between(before, after).into());
                }
                _ => *flows = None,
            }
            *counted = report.clone();
        }
    }

    /// The latest reports of those that are not silent.
    pub fn reports(&self, now: Timestamp) -> impl Iterator<Item = (NodeId, &GatewayReport)> {
        let heard = self.heard.iter().filter(move |(_, it)| now.since(it.heard) < SUSPECT_AFTER);
        heard.map(|(id, it)| (*id, &*it.report))
    }

    /// `running` and `admitted` are what the replicas count, a silent gateway's requests included.
    pub fn flow(&self, key: &Key, running: f64, admitted: f64, now: Timestamp) -> Flow {
        let (mut sum, mut counted, mut missed) = (Flow::default(), 0, false);
        for Gateway { heard, report, flows, .. } in self.heard.values() {
            let silence = now.since(*heard);
            if let Some(flows) = flows.as_ref().filter(|_| silence < SUSPECT_AFTER) {
                counted += 1;
                flows.get(key).into_iter().for_each(|flow| add(&mut sum, flow));
            } else if silence < LOST_AFTER {
                missed |= report.traffic.as_ref().is_none_or(|it| {
                    it.deployments.get(key).is_some_and(|traffic| traffic.quiet_for < IN_USE_FOR)
                });
            }
        }
        if counted < self.heard.len().max(self.members) {
            sum.running = sum.running.max(running);
            (sum.arrived, sum.finished) = (sum.arrived.max(admitted), sum.finished.max(admitted));
        }
        Flow { complete: counted > 0 && !missed, ..sum }
    }
}

fn add(sum: &mut Flow, flow: &Flow) {
    sum.arrived += flow.arrived;
    sum.finished += flow.finished;
    sum.late += flow.late;
    sum.running += flow.running;
    sum.waiting += flow.waiting;
    sum.waiting_now += flow.waiting_now;
}

fn flows_between(before: &TrafficReport, after: &TrafficReport) -> BTreeMap<Key, Flow> {
    let span = after.uptime - before.uptime;
    let flows = after.deployments.iter().map(|(key, now)| {
        let then = before.deployments.get(key).copied();
        let then = then.filter(|then| then.arrived <= now.arrived).unwrap_or_default();
        let rate = |now: u64, then| now.saturating_sub(then) as f64 / span.as_secs_f64();
        let mean = |now: Duration, then| now.saturating_sub(then).div_duration_f64(span);
        let flow = Flow {
            arrived: rate(now.arrived, then.arrived),
            finished: rate(now.finished, then.finished),
            late: rate(now.late, then.late),
            running: mean(now.running_time, then.running_time),
            waiting: mean(now.waiting_time, then.waiting_time),
            waiting_now: now.waiting.into(),
            complete: true,
        };
        (key.clone(), flow)
    });
    flows.collect()
}
