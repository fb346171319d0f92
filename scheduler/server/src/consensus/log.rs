//! The Raft log in memory, and the forms in which it is stored.

use std::collections::VecDeque;

use berth_model::ids::NodeId;
use berth_model::state::State;
use berth_wire::disk;
use raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};
use serde::{Deserialize, Serialize};

/// All that the log amounts to, up to `state.stamp.revision`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub state: State,
    /// Of the last entry applied.
    pub term: u64,
    pub voters: Vec<u64>,
    pub learners: Vec<u64>,
}

impl Image {
    pub fn index(&self) -> u64 {
        self.state.stamp.revision
    }

    pub fn seal(&self) -> Vec<u8> {
        disk::seal(self.state.format(), self)
    }

    /// A scheduler counts as removed only once Raft has let it go, which may need its vote.
    pub fn has_removed(&self, id: NodeId) -> bool {
        self.state.removed.contains_key(&id) && !self.members_iter().any(|member| member == id.0)
    }

    pub(super) fn members_iter(&self) -> impl Iterator<Item = u64> {
        self.voters.iter().chain(&self.learners).copied()
    }

    pub(super) fn set_members(&mut self, members: ConfState) {
        (self.voters, self.learners) = (members.voters, members.learners);
        self.voters.sort_unstable();
        self.learners.sort_unstable();
    }

    fn members(&self) -> ConfState {
        ConfState::from((self.voters.clone(), self.learners.clone()))
    }
}

/// What a scheduler finds on disk. A newcomer's is the default.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub image: Image,
    pub hard_state: HardState,
    /// Those after the image.
    pub entries: Vec<Entry>,
}

impl Stored {
    pub fn founded(founder: NodeId, state: State) -> Self {
        let image = Image { state, term: 1, voters: vec![founder.0], learners: Vec::new() };
        let hard_state = HardState { term: 1, commit: image.index(), ..HardState::default() };
        Self { image, hard_state, entries: Vec::new() }
    }
}

/// To be made durable whole, and in order.
#[derive(Clone, Debug, Default)]
pub struct Write {
    pub number: u64,
    pub hard_state: HardState,
    /// Replaces the stored image, and the entries up to it.
    pub image: Option<Image>,
    /// Stored entries from this index on are removed, and then `entries` are added.
    pub truncate_from: Option<u64>,
    pub entries: Vec<Entry>,
}

pub(super) struct Log {
    pub applied: Image,
    initial_hard_state: HardState,
    /// Index and term of the entry before the first that is kept.
    before: (u64, u64),
    entries: VecDeque<Entry>,
}

impl Log {
    pub fn new(Stored { image, mut hard_state, entries }: Stored) -> Self {
        hard_state.commit = hard_state.commit.max(image.index());
        let before = (image.index(), image.term);
        Self { applied: image, initial_hard_state: hard_state, before, entries: entries.into() }
    }

    pub fn append(&mut self, entries: &[Entry]) {
        if let Some(first) = entries.first() {
            self.entries.truncate((first.index - self.before.0 - 1) as usize);
            self.entries.extend(entries.iter().cloned());
        }
    }

    pub fn replace_with(&mut self, image: Image) {
        self.before = (image.index(), image.term);
        self.entries.clear();
        self.applied = image;
    }

    pub fn forget_up_to(&mut self, index: u64) {
        while let Some(entry) = self.entries.pop_front_if(|entry| entry.index <= index) {
            self.before = (entry.index, entry.term);
        }
    }
}

impl raft::Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.initial_hard_state.clone(), self.applied.members()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let start = low.checked_sub(self.before.0 + 1).ok_or(StorageError::Compacted)? as usize;
        let (limit, mut size) = (max_size.into().unwrap_or(u64::MAX), 0);
        let wanted = self.entries.range(start..start + (high - low) as usize);
        let fitting = wanted.take_while(|entry| {
            size += entry.data.len() as u64;
            entry.index == low || size <= limit
        });
        Ok(fitting.cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.before.0).ok_or(StorageError::Compacted)? {
            0 => Ok(self.before.1),
            after => {
                Ok(self.entries.get(after as usize - 1).ok_or(StorageError::Unavailable)?.term)
            }
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.before.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.before.0 + self.entries.len() as u64)
    }

    /// Made on demand, so that it always names the member that it is for.
    fn snapshot(&self, _at_least: u64, _to: u64) -> raft::Result<Snapshot> {
        let data = self.applied.seal().into();
        let mut snapshot = Snapshot { data, ..Snapshot::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (self.applied.index(), self.applied.term);
        metadata.set_conf_state(self.applied.members());
        Ok(snapshot)
    }
}
