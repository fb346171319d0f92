//! Writes and reads that callers are waiting for.

use std::collections::BTreeMap;

use berth_model::command::{Command, Outcome, Rejection};
use berth_model::ids::NodeId;
use berth_model::units::Timestamp;
use serde::{Deserialize, Serialize};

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
}

pub type WriteResult = Result<Outcome, WriteError>;

pub(super) struct PendingWrite {
    pub command: Command,
    pub proposed_in: Option<u64>,
    pub deadline: Timestamp,
}

pub(super) struct PendingRead {
    pub progress: ReadProgress,
    pub deadline: Timestamp,
}

pub(super) enum ReadProgress {
    AskAt(Timestamp),
    /// The leader has confirmed that this index was committed.
    Apply(u64),
}

#[derive(Default)]
pub(super) struct Requests {
    pub writes: BTreeMap<RequestId, PendingWrite>,
    pub reads: BTreeMap<RequestId, PendingRead>,
}
