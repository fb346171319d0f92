//! Stand-ins for a fleet's gateways.

use std::sync::Arc;
use std::time::Duration;

use berth_model::ids::NodeId;
use berth_model::report::{GatewayReport, Traffic, TrafficReport};

use super::fleet::{Fleet, key};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Gateway {
    pub silent: bool,
    /// Requests to deployment `m`: arriving and ending each second, and there all the while.
    pub rate: u64,
    pub running: u32,
    pub waiting: u32,
    pub report: TrafficReport,
}

impl Gateway {
    pub fn pass_a_second(&mut self) {
        self.report.uptime += SECOND;
        self.report.deployments.values_mut().for_each(|it| it.quiet_for += SECOND);
        let Self { rate, running, waiting, .. } = *self;
        let was_open = self.report.deployments.values().any(|it| it.running + it.waiting > 0);
        if rate > 0 || running + waiting > 0 || was_open {
            let traffic = self.serve("m", rate);
            (traffic.running, traffic.waiting) = (running, waiting);
            traffic.running_time += SECOND * running;
            traffic.waiting_time += SECOND * waiting;
        }
    }

    /// Requests that come and go in no time.
    pub fn serve(&mut self, deployment: &str, requests: u64) -> &mut Traffic {
        let traffic = self.report.deployments.entry(key(deployment)).or_default();
        traffic.arrived += requests;
        traffic.finished += requests;
        traffic.quiet_for = Duration::ZERO;
        traffic
    }
}

impl Fleet {
    /// Returns whether that calls for a plan.
    pub fn hear_gateways(&mut self) -> bool {
        let mut is_due = false;
        for (id, gateway) in (1000..).zip(&self.gateways).filter(|(_, it)| !it.silent) {
            let report =
                GatewayReport { traffic: Some(gateway.report.clone()), ..Default::default() };
            is_due |= !self
                .seen
                .hear_gateway(&self.state, NodeId(id), Arc::new(report), self.now)
                .is_empty();
        }
        is_due
    }

    /// Between two samples.
    pub fn request(&mut self, deployment: &str, requests: u64) {
        self.gateways[0].serve(deployment, requests);
        if self.hear_gateways() {
            self.settle();
        }
    }

    /// `replicas` of `m` are running, and now have these keys under `scaling`. It has been sampled.
    pub fn scaling(replicas: u32, rest: &str, scaling: &str) -> Self {
        let mut fleet = Self::of(&[("a", 20), ("b", 20)]);
        fleet.apply("m", &format!("scaling: {{min: {replicas}}}; {rest}"));
        fleet.run(2);
        fleet.apply("m", &format!("scaling: {{{scaling}}}; {rest}"));
        fleet
    }

    /// The seconds until the count of `m` next changes, and the new count.
    #[track_caller]
    pub fn next_resize(&mut self, within: u64) -> Option<(u64, u32)> {
        let before = self.desired("m");
        (1..=within).find_map(|second| {
            self.run(1);
            Some((second, self.desired("m"))).filter(|(_, count)| *count != before)
        })
    }

    #[track_caller]
    pub fn assert_explains(&self, expected: &str) {
        let explanation = self.explain("m");
        let all = [explanation.count, explanation.warnings.join("\n")].join("\n");
        assert!(all.contains(expected), "{expected:?} is not in:\n{all}");
    }
}
