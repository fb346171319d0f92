//! The one true log, replayed an entry at a time. Every scheduler and gateway is held to it.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::command::Command;
use berth_model::format;
use berth_model::ids::NodeId;
use berth_model::routes::RouteTable;
use berth_model::state::{Applying, State, Touched};
use berth_scheduler::Effect;
use berth_scheduler::consensus::{Consensus, Image, Proposal, Stored, Write};
use raft::eraftpb::{Entry, EntryType, MessageType};

use super::{Check, Checks, ledgers, operations, verdict};
use crate::Happening;
use crate::clock::Millis;

pub struct History {
    /// The term of each entry and the state after it, from index 1 on.
    committed: Vec<(u64, State)>,
    schedulers: BTreeMap<NodeId, Watched>,
    /// When the entry with this index and term was made.
    proposed_at: BTreeMap<(u64, u64), Millis>,
    leaders: BTreeMap<u64, NodeId>,
    /// Who a retiring leader has asked to stand, and in which term.
    successors: BTreeSet<(NodeId, u64)>,
}

#[derive(Default)]
struct Watched {
    /// The latest entry that it has stored at each index.
    log: BTreeMap<u64, Entry>,
    checked_up_to: u64,
}

impl History {
    pub fn new(founded: &Image) -> Self {
        Self {
            committed: vec![(founded.term, founded.state.clone())],
            schedulers: BTreeMap::new(),
            proposed_at: BTreeMap::new(),
            leaders: BTreeMap::new(),
            successors: BTreeSet::new(),
        }
    }

    fn at(&self, index: u64) -> &(u64, State) {
        &self.committed[index as usize - 1]
    }

    fn watched(&mut self, id: NodeId) -> &mut Watched {
        self.schedulers.get_mut(&id).expect("it has loaded its log")
    }
}

impl Checks {
    pub fn state(&self) -> &State {
        &self.history.committed.last().expect("the cluster was founded").1
    }

    pub fn loaded(&mut self, id: NodeId, stored: &Stored) {
        let log = stored.entries.iter().map(|entry| (entry.index, entry.clone())).collect();
        self.history.schedulers.insert(id, Watched { log, checked_up_to: 0 });
    }

    /// Call before the effects are carried out.
    pub fn advanced(&mut self, now: Millis, consensus: &Consensus, effects: &[Effect]) {
        let (id, image) = (consensus.id(), consensus.image());
        for effect in effects {
            match effect {
                Effect::Store(write) => self.stored(now, id, write),
                Effect::Send(it)
                    if consensus.retiring && it.msg_type == MessageType::MsgTimeoutNow =>
                {
                    self.history.successors.insert((NodeId(it.to), it.term + 1));
                }
                _ => {}
            }
        }
        if std::mem::replace(&mut self.history.watched(id).checked_up_to, image.index())
            == image.index()
        {
            return;
        }
        for index in self.state().stamp.revision + 1..=image.index() {
            // The first to apply an entry cannot have had it from a snapshot.
            let entry = self.history.watched(id).log[&index].clone();
            self.commit(&entry);
        }
        self.compare(id, image);
        if let Some(term) = consensus.leading_term() {
            let earlier = self.history.leaders.insert(term, id);
            self.tally.add(Happening::Election, earlier.is_none().into());
            self.tally.add(Happening::HandOver, self.history.successors.remove(&(id, term)).into());
            let alone = earlier.is_none_or(|earlier| earlier == id);
            self.note(Check::Agreement, verdict!(alone, "term {term} has two leaders"));
        }
    }

    pub fn routes_merged(&mut self, table: &RouteTable) {
        let index = table.stamp.revision;
        let expected = super::convergence::routes_match(table, &self.history.at(index).1);
        self.note(Check::Agreement, expected);
    }

    fn stored(&mut self, now: Millis, id: NodeId, write: &Write) {
        if write.image.is_some() && self.history.watched(id).checked_up_to > 0 {
            let installed = write.truncate_from.is_some();
            let what = if installed { Happening::CatchUpBySnapshot } else { Happening::Compaction };
            self.tally.add(what, 1);
        }
        for entry in &write.entries {
            self.history.proposed_at.entry((entry.index, entry.term)).or_insert(now);
            self.history.watched(id).log.insert(entry.index, entry.clone());
        }
    }

    fn commit(&mut self, entry: &Entry) {
        let (index, mut state) = (entry.index, self.state().clone());
        if let Some(Proposal { origin, at, command, .. }) = effective_proposal(entry) {
            if let Command::Decide(decisions) = &command {
                self.decided(self.history.proposed_at[&(index, entry.term)], decisions);
            }
            let result =
                state.apply(command, &mut Applying { index, at, touched: Touched::default() });
            if let Some((_, request)) = origin {
                self.applied(request, index, result.map_err(Into::into));
            }
            self.audit(&state);
            let (before, leader) =
                (&self.history.at(index - 1).1, self.history.leaders.get(&entry.term));
            operations::count(&mut self.tally, before, &state, leader);
        }
        state.stamp.revision = index;
        self.history.committed.push((entry.term, state));
        self.require_bookings();
    }

    fn compare(&mut self, id: NodeId, image: &Image) {
        let index = image.index();
        let (term, state) = self.history.at(index);
        let (same_entry, same_state) = (image.term == *term, image.state == *state);
        if !same_entry && index <= self.calls.acknowledged_up_to {
            self.note(Check::Durability, Err(format!("{id:?} replaced the log at {index}")));
        }
        if !same_state {
            self.audit(&image.state);
        }
        let agrees = same_entry && same_state;
        self.note(Check::Agreement, verdict!(agrees, "{id:?} has another state at {index}"));
    }

    fn audit(&mut self, state: &State) {
        self.note(Check::Ledgers, ledgers::bookings_add_up(state));
        self.note(Check::Templates, ledgers::templates_match(state));
    }
}

fn effective_proposal(entry: &Entry) -> Option<Proposal> {
    let has_one = entry.entry_type == EntryType::EntryNormal && !entry.data.is_empty();
    let read =
        || berth_wire::disk::unseal(format::LATEST, &entry.data).expect("entries are readable");
    has_one.then(read).filter(|proposal: &Proposal| proposal.term == entry.term)
}
