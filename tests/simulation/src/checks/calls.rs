//! Holds what callers are told against what the log did.

use std::collections::BTreeMap;

use berth_model::command::Command;
use berth_model::ids::NodeId;
use berth_scheduler::consensus::{RequestId, WriteError, WriteResult};

use super::{Check, Checks, Verdict, verdict};
use crate::Happening;

pub type CallId = usize;

#[derive(Default)]
pub struct Calls {
    all: Vec<Call>,
    by_request: BTreeMap<RequestId, CallId>,
    pub acknowledged_up_to: u64,
}

struct Call {
    scheduler: NodeId,
    command: Command,
    must_see: u64,
    applied: Option<(u64, WriteResult)>,
    answer: Option<WriteResult>,
}

impl Checks {
    pub fn called(&mut self, scheduler: NodeId, command: Command) -> CallId {
        let must_see = self.calls.acknowledged_up_to;
        self.calls.all.push(Call { scheduler, command, must_see, applied: None, answer: None });
        self.calls.all.len() - 1
    }

    pub fn answer(&self, call: CallId) -> Option<&WriteResult> {
        self.calls.all[call].answer.as_ref()
    }

    pub fn confirmed(&mut self, call: CallId, index: u64) {
        let must_see = self.calls.all[call].must_see;
        let fresh = verdict!(index >= must_see, "call {call} read {index}, before {must_see}");
        self.note(Check::Freshness, fresh);
    }

    pub fn proposing(&mut self, call: CallId, request: RequestId) -> Command {
        self.calls.by_request.insert(request, call);
        self.calls.all[call].command.clone()
    }

    pub fn answered(&mut self, id: CallId, answer: WriteResult) {
        let call = &mut self.calls.all[id];
        call.answer = Some(answer.clone());
        match (answer, call.applied.clone()) {
            (Err(WriteError::Unconfirmed), _) => self.tally.add(Happening::UnconfirmedWrite, 1),
            (Err(WriteError::NoQuorum), applied) => {
                let unapplied = verdict!(applied.is_none(), "call {id} was applied, then refused");
                self.note(Check::AtMostOnce, unapplied);
            }
            (answer, Some((index, result))) if answer == result => {
                self.calls.acknowledged_up_to = self.calls.acknowledged_up_to.max(index);
                self.tally.add(Happening::AcknowledgedWrite, answer.is_ok().into());
            }
            (answer, applied) => {
                let lie = format!("call {id} was answered {answer:?}, but the log has {applied:?}");
                self.note(Check::Durability, Err(lie));
            }
        }
    }

    /// The callers of a scheduler that has crashed are left in doubt.
    pub fn hung_up(&mut self, scheduler: NodeId) {
        for call in self.calls.all.iter_mut().filter(|call| call.scheduler == scheduler) {
            call.answer.get_or_insert(Err(WriteError::Unconfirmed));
        }
    }

    pub(super) fn applied(&mut self, request: RequestId, index: u64, result: WriteResult) {
        let id = self.calls.by_request[&request];
        let call = &mut self.calls.all[id];
        let refused = call.answer == Some(Err(WriteError::NoQuorum));
        let earlier = call.applied.replace((index, result)).map(|(index, _)| index);
        let once = verdict!(earlier.is_none(), "call {id} was applied at {earlier:?} and {index}");
        self.note(Check::AtMostOnce, once);
        self.note(Check::AtMostOnce, verdict!(!refused, "call {id} was refused, then applied"));
    }

    pub(super) fn calls_are_answered(&self) -> Verdict {
        let waiting = self.calls.all.iter().position(|call| call.answer.is_none());
        verdict!(waiting.is_none(), "call {waiting:?} has no answer")
    }
}
