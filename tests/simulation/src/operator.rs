//! Someone who cordons, pauses and removes, and repeats each command until it has taken effect.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::access::MemberRole;
use berth_model::command::Command;
use berth_model::ids::NodeId;
use berth_model::state::HostMode;

use crate::World;
use crate::checks::CallId;
use crate::env::Event;

#[derive(Default)]
pub struct Operator {
    /// Hosts that are left out should be open.
    pub modes: BTreeMap<NodeId, HostMode>,
    pub paused: bool,
    unwanted: BTreeSet<NodeId>,
    call: Option<CallId>,
}

impl World {
    /// The removal usually comes first, except that of a lone scheduler, which is refused until then.
    pub(crate) fn replace(&mut self, id: NodeId, role: MemberRole) {
        self.operator.unwanted.insert(id);
        self.join(role);
    }

    /// What it would take to bring the state to the operator's wishes.
    pub(crate) fn chores(&self) -> Vec<Command> {
        let (state, Operator { modes, paused, unwanted, .. }) = (self.state(), &self.operator);
        let modes = state.hosts.iter().filter_map(|(id, host)| {
            let mode = modes.get(id).copied().unwrap_or_default();
            (host.mode != mode).then_some(Command::SetHostMode(*id, mode))
        });
        let pause = (state.is_paused() != *paused).then_some(Command::SetPaused(*paused));
        let remaining = unwanted.iter().filter(|id| state.members.contains_key(*id));
        modes.chain(pause).chain(remaining.copied().map(Command::RemoveMember)).collect()
    }

    pub(crate) fn operate(&mut self) {
        if self.operator.call.is_none_or(|call| self.env.checks.answer(call).is_some()) {
            let chores = self.chores();
            self.operator.call = self.env.pick(chores).and_then(|chore| self.call(chore));
        }
        let pause = self.env.random.u64(20..400);
        self.env.schedule(pause, Event::Operate);
    }
}
