//! A gateway, as far as following routes and counting requests go.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_model::access::MemberRole;
use berth_model::ids::{Key, NodeId};
use berth_model::limits::REPORT_INTERVAL;
use berth_model::report::{GatewayReport, TrafficReport};
use berth_model::routes::{Directory, RouteTable};

use super::uplink::Uplink;
use super::{Driver, Frame, Input};
use crate::env::Env;

pub struct Gateway {
    pub table: RouteTable,
    /// The table is served at once, and saved later.
    saved: RouteTable,
    uplink: Uplink,
    /// The deployments that get a request each second.
    pub called: BTreeSet<Key>,
    traffic: TrafficReport,
}

impl Gateway {
    pub fn new(id: NodeId, directory: Directory) -> Self {
        let uplink = Uplink::new(id, MemberRole::Gateway, directory);
        Self {
            table: RouteTable::default(),
            saved: RouteTable::default(),
            uplink,
            called: BTreeSet::new(),
            traffic: TrafficReport::default(),
        }
    }

    fn count_and_report(&mut self, env: &mut Env) {
        let TrafficReport { uptime, deployments } = &mut self.traffic;
        *uptime += REPORT_INTERVAL;
        deployments.values_mut().for_each(|it| it.quiet_for += REPORT_INTERVAL);
        for key in self.called.iter().filter(|key| self.table.endpoints.contains_key(*key)) {
            let traffic = deployments.entry(key.clone()).or_default();
            traffic.arrived += 1;
            traffic.quiet_for = Default::default();
        }
        let traffic = Some(self.traffic.clone());
        let report = GatewayReport { stamp: self.table.stamp, traffic, ..Default::default() };
        self.uplink.report(env, &Frame::Traffic(Arc::new(report)));
    }
}

impl Driver for Gateway {
    fn start(&mut self, env: &mut Env) {
        self.uplink.tend(env);
    }

    fn stop(&mut self, _: &mut Env) {
        (self.table, self.traffic) = (self.saved.clone(), TrafficReport::default());
    }

    fn handle(&mut self, env: &mut Env, input: Input) {
        match input {
            Input::Timer => {
                self.saved = self.table.clone();
                self.uplink.tend(env);
                self.count_and_report(env);
            }
            Input::Frame(_, Frame::Directory(directory)) => self.uplink.learn(directory),
            Input::Frame(_, Frame::Routes(update)) => {
                if self.table.merge(update).is_some() {
                    env.checks.routes_merged(&self.table);
                }
            }
            other => unreachable!("a gateway got {other:?}"),
        }
    }
}
