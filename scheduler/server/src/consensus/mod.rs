//! raft-rs and the replicated state, with no I/O, clock or unseeded randomness.

mod forwarded;
mod log;
mod membership;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_model::command::Command;
use berth_model::format;
use berth_model::ids::NodeId;
use berth_model::state::{Applying, State, Touched};
use berth_model::units::Timestamp;
use berth_wire::disk;
use protobuf::Message as _;
pub use raft::eraftpb::Message;
use raft::eraftpb::{ConfChange, ConfChangeType, Entry, EntryType, MessageType};
use raft::{RawNode, SnapshotStatus, StateRole};

use self::forwarded::Forwarded;
use self::log::Log;
pub use self::log::{Image, Stored, Write};
pub use self::requests::{Proposal, RequestId, WriteError, WriteResult};
use self::requests::{Requests, propose};
use crate::Effect;

pub const TICK: Duration = Duration::from_millis(25);
const HEARTBEAT_TICKS: usize = 2;
/// A follower that hears nothing for 300 to 600 ms stands for election.
const ELECTION_TICKS: std::ops::Range<usize> = 12..24;

pub struct Options {
    pub seed: u64,
    /// The log is folded into an image after this many bytes of entries.
    pub compact_after_bytes: usize,
    pub logger: slog::Logger,
}

/// What one call of [`Consensus::advance`] did to the state.
#[derive(Default)]
pub struct Advanced {
    pub touched: Touched,
    /// It was replaced by a snapshot, so anything may have changed.
    pub replaced: bool,
}

pub struct Consensus {
    raw: RawNode<Log>,
    random: fastrand::Rng,
    election_ticks: usize,
    /// It would rather not lead.
    pub retiring: bool,
    /// A leader knows it to have had entries that it does not.
    has_forgotten: bool,
    requests: Requests,
    forwarded: Forwarded,
    /// raft's batches of output, oldest first, each waiting for a write.
    unsynced: VecDeque<Unsynced>,
    /// Committed entries, oldest first, each with the write that it waits for.
    unapplied: VecDeque<(u64, Entry)>,
    /// The commit index that it found on disk.
    loaded_commit: u64,
    /// The highest commit index that another scheduler has told it of.
    vouched_commit: u64,
    last_write: u64,
    synced_write: u64,
    synced_term: u64,
    compact_after_bytes: usize,
    uncompacted_bytes: usize,
    last_image_index: u64,
}

struct Unsynced {
    write: u64,
    ready: u64,
    term: u64,
    messages: Vec<Message>,
}

impl Consensus {
    pub fn new(id: NodeId, stored: Stored, options: Options) -> Result<Self> {
        let (synced_term, last_image_index) = (stored.hard_state.term, stored.image.index());
        let loaded_commit = stored.hard_state.commit;
        let config = raft::Config {
            id: id.0,
            applied: last_image_index,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: ELECTION_TICKS.start,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: 1 << 20,
            max_uncommitted_size: 64 << 20,
            ..raft::Config::default()
        };
        let mut random = fastrand::Rng::with_seed(options.seed);
        Ok(Self {
            raw: RawNode::new(&config, Log::new(stored), &options.logger)?,
            election_ticks: random.usize(ELECTION_TICKS),
            random,
            retiring: false,
            has_forgotten: false,
            requests: Requests::default(),
            forwarded: Forwarded::default(),
            unsynced: VecDeque::new(),
            unapplied: VecDeque::new(),
            loaded_commit,
            vouched_commit: 0,
            last_write: 0,
            synced_write: 0,
            synced_term,
            compact_after_bytes: options.compact_after_bytes,
            uncompacted_bytes: 0,
            last_image_index,
        })
    }

    pub fn id(&self) -> NodeId {
        NodeId(self.raw.raft.id)
    }

    pub fn image(&self) -> &Image {
        &self.raw.store().applied
    }

    pub fn state(&self) -> &State {
        &self.image().state
    }

    pub fn leader(&self) -> Option<NodeId> {
        Some(NodeId(self.raw.raft.leader_id)).filter(|id| id.0 != raft::INVALID_ID)
    }

    /// The term in which this member leads, once it has applied all that earlier leaders committed.
    pub fn leading_term(&self) -> Option<u64> {
        let raft = &self.raw.raft;
        (raft.state == StateRole::Leader && self.image().term == raft.term).then_some(raft.term)
    }

    /// A lone leader with nothing to do has no use for time.
    pub fn needs_ticks(&self) -> bool {
        let alone = self.state().schedulers.len() == 1 && self.image().members_iter().count() == 1;
        !alone || self.leading_term().is_none() || !self.requests.is_empty()
    }

    pub fn tick(&mut self) {
        // Until a snapshot is on disk, a campaign would look for the entries that it replaced.
        if self.raw.raft.raft_log.applied < self.image().index() {
            return;
        }
        if self.would_lead_too_soon() {
            return;
        }
        // raft-rs draws its timeouts from the thread's generator, which no seed can replay.
        self.raw.raft.set_randomized_election_timeout(self.election_ticks);
        if self.raw.tick() && self.raw.raft.state != StateRole::Leader {
            self.election_ticks = self.random.usize(ELECTION_TICKS);
        }
    }

    pub fn step(&mut self, message: Message) {
        if self.raw.raft.state == StateRole::Leader && self.forwarded.is_repeat(&message) {
            return;
        }
        let is_current = message.term >= self.raw.raft.term;
        if message.msg_type == MessageType::MsgHeartbeat
            && message.commit > self.raw.raft.raft_log.last_index()
        {
            self.has_forgotten |= is_current;
            return;
        }
        // A heartbeat is answered without waiting for the disk.
        if message.msg_type != MessageType::MsgHeartbeatResponse {
            self.vouched_commit = self.vouched_commit.max(message.commit);
        }
        // raft-rs refuses what it cannot use, such as an answer from a stranger.
        let _ = self.raw.step(message);
    }

    pub fn synced(&mut self, write: u64) {
        self.synced_write = write;
    }

    /// Ends in [`Effect::Resolved`], on the leader or on any other member.
    pub fn write(&mut self, id: RequestId, command: Command, deadline: Timestamp) {
        self.requests.add_write(id, command, deadline);
    }

    /// Ends in [`Effect::Confirmed`] once the state holds all that was committed before this call.
    pub fn confirm(&mut self, id: RequestId, deadline: Timestamp) {
        self.requests.add_read(id, deadline);
    }

    /// Appends a leader's own command, and returns its index. It lapses with the term.
    pub fn append(&mut self, now: Timestamp, command: Command) -> Option<u64> {
        propose(&mut self.raw, None, now, command).then(|| self.raw.raft.raft_log.last_index())
    }

    pub fn advance(&mut self, now: Timestamp, effects: &mut Vec<Effect>) -> Result<Advanced> {
        ensure!(
            !self.has_forgotten,
            "this scheduler's log has lost entries, as if from an old copy of its data directory; \
             remove it with `berth cluster remove`, empty the directory and join again"
        );
        let mut advanced = Advanced::default();
        loop {
            self.release_synced(effects);
            self.apply_committed(&mut advanced.touched, effects)?;
            // An installed snapshot counts as applied only once it is on disk.
            self.raw.advance_apply_to(self.image().index().min(self.raw.raft.raft_log.persisted));
            self.requests.submit(&mut self.raw, now);
            self.tend_membership();
            if !self.raw.has_ready() {
                break;
            }
            self.handle_ready(&mut advanced, effects)?;
        }
        self.requests.answer_due(self.image().index(), now, effects);
        self.compact_if_due(effects);
        Ok(advanced)
    }

    fn release_synced(&mut self, effects: &mut Vec<Effect>) {
        while let Some(batch) = self.unsynced.pop_front_if(|batch| batch.write <= self.synced_write)
        {
            self.raw.on_persist_ready(batch.ready);
            self.synced_term = batch.term;
            effects.extend(batch.messages.into_iter().map(Effect::Send));
        }
    }

    /// The only voter wins a campaign at once, and raft-rs requires a new leader's log to be synced.
    fn would_lead_too_soon(&self) -> bool {
        let raft = &self.raw.raft;
        raft.state != StateRole::Leader
            && self.image().voters == [raft.id]
            && raft.raft_log.persisted < raft.raft_log.last_index()
    }

    fn tend_membership(&mut self) {
        if self.would_lead_too_soon() {
            return;
        }
        let raft = &self.raw.raft;
        if raft.state == StateRole::Follower && self.image().voters == [raft.id] {
            let _ = self.raw.campaign();
        } else if self.leading_term().is_some()
            && !raft.has_pending_conf()
            && raft.lead_transferee.is_none()
        {
            let caught_up = |id| {
                let progress = raft.prs().get(id);
                progress.is_some_and(|it| it.recent_active && it.matched >= raft.raft_log.committed)
            };
            let should_leave = self.retiring || !self.state().schedulers.contains_key(&self.id());
            let mut others = self.image().voters.iter().copied().filter(|id| *id != raft.id);
            if let Some(successor) = others.find(|id| should_leave && caught_up(*id)) {
                self.raw.transfer_leader(successor);
            } else if let Some(change) = membership::next_change(self.image(), raft.id, caught_up) {
                let _ = self.raw.propose_conf_change(Vec::new(), change);
            }
        }
    }

    fn handle_ready(&mut self, advanced: &mut Advanced, effects: &mut Vec<Effect>) -> Result<()> {
        let mut ready = self.raw.ready();
        let mut write = Write { entries: ready.take_entries(), ..Write::default() };
        write.truncate_from = write.entries.first().map(|entry| entry.index);
        if !ready.snapshot().is_empty() {
            let image: Image = disk::unseal(format::LATEST, &ready.snapshot().data)
                .context("cannot read the leader's snapshot")?;
            self.raw.mut_store().replace_with(image.clone());
            (self.last_image_index, self.uncompacted_bytes) = (image.index(), 0);
            (write.image, write.truncate_from) = (Some(image), Some(0));
            advanced.replaced = true;
            self.requests.give_up_proposed(effects);
        }
        self.raw.mut_store().append(&write.entries);
        let committed = ready.take_committed_entries();
        let loaded_commit = self.loaded_commit;
        let must_wait = |entry: &Entry| changes_members(entry) && entry.index > loaded_commit;
        if ready.must_sync() || committed.iter().any(must_wait) {
            self.store(write, effects);
        }
        // A removed scheduler stops for good once it is told. So the change waits until its commit
        // is on disk: after a crash that undid it, this one might need the other's vote.
        for entry in committed {
            let awaited_write = if must_wait(&entry) { self.last_write } else { 0 };
            self.unapplied.push_back((awaited_write, entry));
        }

        // Entries may travel while they are being synced, and a slow disk must not cost a leader
        // its quorum. But nothing may speak for a term that a crash could undo.
        let mut held = ready.take_persisted_messages();
        let is_heartbeat =
            |message: &mut Message| message.msg_type == MessageType::MsgHeartbeatResponse;
        let prompt: Vec<_> =
            held.extract_if(.., is_heartbeat).chain(ready.take_messages()).collect();
        let snapshots =
            prompt.iter().filter(|message| message.msg_type == MessageType::MsgSnapshot);
        let snapshot_receivers: Vec<_> = snapshots.map(|message| message.to).collect();
        let term = self.raw.raft.term;
        let is_changing = self.unapplied.iter().any(|(write, _)| *write > self.synced_write);
        for message in prompt {
            let may_dismiss = is_changing && self.state().removed.contains_key(&NodeId(message.to));
            if term == self.synced_term && !may_dismiss {
                effects.push(Effect::Send(message));
            } else {
                held.push(message);
            }
        }
        self.unsynced.push_back(Unsynced {
            write: self.last_write,
            ready: ready.number(),
            term,
            messages: held,
        });

        ready.read_states().iter().for_each(|confirmed| self.requests.confirm(confirmed));
        self.raw.advance_append_async(ready);
        // The next probe follows the snapshot on one stream, so it finds out whether that arrived.
        for receiver in snapshot_receivers {
            self.raw.report_snapshot(receiver, SnapshotStatus::Finish);
        }
        Ok(())
    }

    fn store(&mut self, write: Write, effects: &mut Vec<Effect>) {
        self.last_write += 1;
        let hard_state = self.raw.raft.hard_state();
        effects.push(Effect::Store(Box::new(Write {
            number: self.last_write,
            hard_state,
            ..write
        })));
    }

    fn apply_committed(&mut self, touched: &mut Touched, effects: &mut Vec<Effect>) -> Result<()> {
        // A snapshot that has just arrived supersedes them, and raft already uses its members.
        if self.raw.snap().is_some() {
            self.unapplied.clear();
        }
        let (own, synced, vouched) = (self.id(), self.synced_write, self.vouched_commit);
        // If it led when its own removal was committed, it must stay until another knows of that.
        let is_due = |(write, entry): &mut (u64, Entry)| {
            *write <= synced && (entry.index <= vouched || !removes(entry, own))
        };
        while let Some((_, entry)) = self.unapplied.pop_front_if(is_due) {
            self.apply(&entry, touched, effects)
                .with_context(|| format!("cannot apply log entry {}", entry.index))?;
        }
        Ok(())
    }

    /// An entry that cannot be read stops the scheduler: skipping it would fork the state.
    fn apply(
        &mut self,
        entry: &Entry,
        touched: &mut Touched,
        effects: &mut Vec<Effect>,
    ) -> Result<()> {
        let own = self.id();
        if changes_members(entry) {
            let members =
                self.raw.apply_conf_change(&ConfChange::parse_from_bytes(&entry.data)?)?;
            self.raw.mut_store().applied.set_members(members);
        } else if !entry.data.is_empty() {
            let Proposal { origin, term, at, command } = disk::unseal(format::LATEST, &entry.data)?;
            if term == entry.term {
                let mut applying =
                    Applying { index: entry.index, at, touched: std::mem::take(touched) };
                let result = self.raw.mut_store().applied.state.apply(command, &mut applying);
                *touched = applying.touched;
                if let Some((_, id)) = origin.filter(|(proposer, _)| *proposer == own) {
                    effects.extend(self.requests.resolve(id, result.map_err(Into::into)));
                }
            }
        }
        let applied = &mut self.raw.mut_store().applied;
        applied.state.stamp.revision = entry.index;
        if std::mem::replace(&mut applied.term, entry.term) < entry.term {
            self.requests.lapse_before(entry.term);
        }
        self.uncompacted_bytes += entry.compute_size() as usize;
        Ok(())
    }

    fn compact_if_due(&mut self, effects: &mut Vec<Effect>) {
        if self.uncompacted_bytes < self.compact_after_bytes {
            return;
        }
        let image = self.image().clone();
        // One round of entries stays in memory, so a follower slightly behind needs no snapshot.
        let previous = std::mem::replace(&mut self.last_image_index, image.index());
        self.raw.mut_store().forget_up_to(previous);
        self.uncompacted_bytes = 0;
        self.store(Write { image: Some(image), ..Write::default() }, effects);
    }
}

fn changes_members(entry: &Entry) -> bool {
    entry.entry_type == EntryType::EntryConfChange
}

fn removes(entry: &Entry, id: NodeId) -> bool {
    changes_members(entry)
        && ConfChange::parse_from_bytes(&entry.data)
            .is_ok_and(|it| it.change_type == ConfChangeType::RemoveNode && it.node_id == id.0)
}
