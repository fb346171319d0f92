//! An agent's or gateway's connections to every scheduler.

use std::collections::BTreeMap;

use berth_model::access::MemberRole;
use berth_model::ids::NodeId;
use berth_model::limits::REPORT_INTERVAL;
use berth_model::routes::Directory;

use super::{Frame, Input};
use crate::env::Env;
use crate::network::Stream;

pub struct Uplink {
    id: NodeId,
    role: MemberRole,
    /// Kept on disk.
    directory: Directory,
    streams: BTreeMap<NodeId, Stream>,
}

impl Uplink {
    pub fn new(id: NodeId, role: MemberRole, directory: Directory) -> Self {
        Self { id, role, directory, streams: BTreeMap::new() }
    }

    /// Dials the schedulers that it has no connection to, and sets the timer for the next round.
    pub fn tend(&mut self, env: &mut Env) {
        // Once every scheduler that it knows is gone, the operator gives it another by `--peer`.
        if self.directory.schedulers.keys().all(|id| env.machine(*id).gone) {
            self.learn(env.checks.state().directory());
        }
        self.streams.retain(|_, stream| env.network.is_open(*stream));
        for scheduler in self.directory.schedulers.keys() {
            if !self.streams.contains_key(scheduler)
                && let Some(stream) = env.connect(self.id, *scheduler)
            {
                env.send(stream, Frame::Hello(self.role));
                self.streams.insert(*scheduler, stream);
            }
        }
        let second = env.machine(self.id).clock.true_span(REPORT_INTERVAL);
        env.post(second, self.id, Input::Timer);
    }

    pub fn learn(&mut self, heard: Directory) {
        if heard.stamp > self.directory.stamp {
            self.directory = heard;
        }
    }

    pub fn report(&self, env: &mut Env, frame: &Frame) {
        self.streams.values().for_each(|stream| env.send(*stream, frame.clone()));
    }
}
