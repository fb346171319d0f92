//! A gateway, as far as following routes goes.

use berth_model::access::MemberRole;
use berth_model::ids::NodeId;
use berth_model::routes::{Directory, RouteTable};

use super::uplink::Uplink;
use super::{Driver, Frame, Input};
use crate::env::Env;

pub struct Gateway {
    pub table: RouteTable,
    /// The table is served at once, and saved later.
    saved: RouteTable,
    uplink: Uplink,
}

impl Gateway {
    pub fn new(id: NodeId, directory: Directory) -> Self {
        let uplink = Uplink::new(id, MemberRole::Gateway, directory);
        Self { table: RouteTable::default(), saved: RouteTable::default(), uplink }
    }
}

impl Driver for Gateway {
    fn start(&mut self, env: &mut Env) {
        self.uplink.tend(env);
    }

    fn stop(&mut self, _: &mut Env) {
        self.table = self.saved.clone();
    }

    fn handle(&mut self, env: &mut Env, input: Input) {
        match input {
            Input::Timer => {
                self.saved = self.table.clone();
                self.uplink.tend(env);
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
