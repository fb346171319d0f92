//! Mistakes that can be planted in the fake drivers, to prove that the checkers notice them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A scheduler's disk acknowledges writes that it has not synced.
    AcknowledgesBeforeSync,
    /// A scheduler sends an unconfirmed write again, as a new request.
    RetriesInDoubt,
    /// A scheduler's disk returns an image with the wrong serial number.
    GarblesSerial,
    /// A scheduler's disk returns an image without the hosts' ledgers.
    LosesLedgers,
    /// A scheduler's disk returns an image with a template that nothing uses.
    RevivesTemplate,
    /// A scheduler answers a read without asking the leader.
    ConfirmsAlone,
    /// A scheduler sends a member that reconnects only later changes.
    SkipsIntroduction,
    /// An agent acts on assignments that never reach its disk.
    SkipsSavingAssignments,
    /// An agent counts a replica as gone once it has been told to drain.
    AssumesExit,
    /// An agent reports a load that it could not read as zero.
    ReportsUnknownAsZero,
}
