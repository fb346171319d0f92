//! Writes and reads that callers are waiting for.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_model::command::{Command, Outcome, Rejection};
use berth_model::ids::NodeId;
use berth_model::units::Timestamp;
use berth_wire::{codec, disk};
use raft::{RawNode, ReadState};
use serde::{Deserialize, Serialize};

use super::log::Log;
use crate::Effect;

const READ_RETRY: Duration = Duration::from_millis(100);

/// Chosen by the driver, and not reused even after a restart.
pub type RequestId = u64;

/// The data of a log entry.
#[derive(Serialize, Deserialize)]
pub struct Proposal {
    /// The scheduler that waits for the outcome, if one does.
    pub origin: Option<(NodeId, RequestId)>,
    /// It counts only if it is appended in this term. So once a later term's entry is applied, its
    /// proposer knows that it never will be, and can propose it again without doubling it.
    pub term: u64,
    pub at: Timestamp,
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error("a majority of the schedulers cannot be reached, so nothing was changed")]
    NoQuorum,
    #[error("the change was not confirmed, and may yet take effect; check `berth status`")]
    Unconfirmed,
    #[error("{0}; nothing was changed")]
    Disk(String),
    #[error("{0}; the change may take effect once that is fixed")]
    Unsaved(String),
}

pub type WriteResult = Result<Outcome, WriteError>;

struct PendingWrite {
    command: Command,
    proposed_in: Option<u64>,
    deadline: Timestamp,
}

struct PendingRead {
    progress: ReadProgress,
    deadline: Timestamp,
}

enum ReadProgress {
    AskAt(Timestamp),
    /// The leader has confirmed that this index was committed.
    Apply(u64),
}

#[derive(Default)]
pub(super) struct Requests {
    writes: BTreeMap<RequestId, PendingWrite>,
    reads: BTreeMap<RequestId, PendingRead>,
}

impl Requests {
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.reads.is_empty()
    }

    pub fn add_write(&mut self, id: RequestId, command: Command, deadline: Timestamp) {
        self.writes.insert(id, PendingWrite { command, proposed_in: None, deadline });
    }

    pub fn add_read(&mut self, id: RequestId, deadline: Timestamp) {
        let progress = ReadProgress::AskAt(Timestamp::default());
        self.reads.insert(id, PendingRead { progress, deadline });
    }

    pub fn submit(&mut self, raw: &mut RawNode<Log>, now: Timestamp) {
        if raw.raft.leader_id == raft::INVALID_ID {
            return;
        }
        let own = NodeId(raw.raft.id);
        for (id, write) in &mut self.writes {
            if write.proposed_in.is_none()
                && propose(raw, Some((own, *id)), now, write.command.clone())
            {
                write.proposed_in = Some(raw.raft.term);
            }
        }
        for (id, read) in &mut self.reads {
            if matches!(read.progress, ReadProgress::AskAt(time) if time <= now) {
                read.progress = ReadProgress::AskAt(now + READ_RETRY);
                // Each try differs, so that a late answer to one cannot vouch for a later one.
                raw.read_index(codec::encode(&(*id, own, now)));
            }
        }
    }

    pub fn confirm(&mut self, confirmed: &ReadState) {
        let asked = codec::decode::<(RequestId, NodeId, Timestamp)>(&confirmed.request_ctx);
        if let Some(read) = asked.ok().and_then(|(id, ..)| self.reads.get_mut(&id)) {
            read.progress = ReadProgress::Apply(confirmed.index);
        }
    }

    pub fn resolve(&mut self, id: RequestId, result: WriteResult) -> Option<Effect> {
        self.writes.remove(&id).map(|_| Effect::Resolved(id, result))
    }

    /// An entry of `term` has been applied, so proposals from before it can be made again.
    pub fn lapse_before(&mut self, term: u64) {
        for write in self.writes.values_mut() {
            write.proposed_in.take_if(|proposed_in| *proposed_in < term);
        }
    }

    /// A snapshot does not say which proposals it holds.
    pub fn give_up_proposed(&mut self, effects: &mut Vec<Effect>) {
        self.give_up(|write| write.proposed_in.is_some(), effects);
    }

    pub fn answer_due(&mut self, applied: u64, now: Timestamp, effects: &mut Vec<Effect>) {
        self.give_up(|write| write.deadline <= now, effects);
        self.reads.retain(|id, read| {
            let current = matches!(read.progress, ReadProgress::Apply(index) if index <= applied);
            let over = current || read.deadline <= now;
            effects.extend(over.then_some(Effect::Confirmed(*id, current)));
            !over
        });
    }

    fn give_up(&mut self, hopeless: impl Fn(&PendingWrite) -> bool, effects: &mut Vec<Effect>) {
        for (id, write) in self.writes.extract_if(.., |_, write| hopeless(write)) {
            let error = write.proposed_in.map_or(WriteError::NoQuorum, |_| WriteError::Unconfirmed);
            effects.push(Effect::Resolved(id, Err(error)));
        }
    }
}

pub(super) fn propose(
    raw: &mut RawNode<Log>,
    origin: Option<(NodeId, RequestId)>,
    at: Timestamp,
    command: Command,
) -> bool {
    let term = raw.raft.term;
    // Lets the leader tell a copy of this proposal from a new one without decoding it.
    let tag = origin.map(|origin| codec::encode(&(origin, term))).unwrap_or_default();
    let format = command.since_version() as u8;
    raw.propose(tag, disk::seal(format, &Proposal { origin, term, at, command })).is_ok()
}
