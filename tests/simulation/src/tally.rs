//! Counts what a run exercised, since one in which nothing happens passes every check.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Happening {
    Election,
    Compaction,
    /// By a scheduler that had fallen behind, as opposed to a newcomer.
    CatchUpBySnapshot,
    LostWrite,
    AcknowledgedWrite,
    UnconfirmedWrite,
    ScaleUp,
    ScaleDown,
    ScaleToZero,
    Wake,
    FailedDeploy,
    Release,
    SharePlaced,
    SlicePlaced,
    Setback,
    /// A replica on a quarantined card was stopped.
    Evacuation,
    Adoption,
    HostLoss,
    /// A replica was placed while its deployment had one on a lost host.
    Replacement,
    HostReturn,
    Cordon,
    Drain,
    Uncordon,
    Pause,
    Resume,
    /// An election was won at the bidding of a leader that was retiring.
    HandOver,
    LeaderRemoval,
    FollowerRemoval,
    HostRemoval,
}

#[derive(Clone, Debug, Default)]
pub struct Tally(BTreeMap<Happening, u64>);

impl Tally {
    pub fn count(&self, what: Happening) -> u64 {
        self.0.get(&what).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, what: Happening, count: u64) {
        *self.0.entry(what).or_default() += count;
    }

    pub fn absorb(&mut self, other: &Self) {
        other.0.iter().for_each(|(what, count)| self.add(*what, *count));
    }
}
