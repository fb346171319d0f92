//! What a scheduler sends its agents and gateways, after the scheduler's `sessions.rs`.

use std::collections::BTreeMap;

use berth_model::access::MemberRole;
use berth_model::ids::NodeId;
use berth_model::state::State;
use berth_scheduler::Publication;

use super::Frame;
use crate::Bug;
use crate::env::Env;
use crate::network::Stream;

#[derive(Default)]
pub struct Subscribers(BTreeMap<NodeId, (MemberRole, Stream)>);

impl Subscribers {
    pub fn subscribe(&mut self, env: &mut Env, state: &State, role: MemberRole, stream: Stream) {
        self.0.insert(stream.to, (role, stream));
        if !env.has(Bug::SkipsIntroduction) {
            send(env, state, &Publication::Everything, role, stream);
        }
    }

    pub fn publish(&self, env: &mut Env, state: &State, what: &Publication) {
        self.0.values().for_each(|(role, stream)| send(env, state, what, *role, *stream));
    }
}

fn send(env: &mut Env, state: &State, what: &Publication, role: MemberRole, stream: Stream) {
    let assignments = || state.assignments(stream.to).map(Frame::Assignments);
    let update = match (what, role) {
        (Publication::Everything, MemberRole::Agent) => assignments(),
        (Publication::Everything, _) => Some(Frame::Routes(state.all_routes())),
        (Publication::Changes { hosts, .. }, MemberRole::Agent) => {
            hosts.contains(&stream.to).then(assignments).flatten()
        }
        (Publication::Changes { endpoints, .. }, _) => {
            (!endpoints.is_empty()).then(|| Frame::Routes(state.routes(endpoints)))
        }
    };
    let directory = !matches!(what, Publication::Changes { directory: false, .. });
    for frame in update.into_iter().chain(directory.then(|| Frame::Directory(state.directory()))) {
        env.send(stream, frame);
    }
}
