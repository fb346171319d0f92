//! A scheduler's disk. As in the real store, a batch of writes is one transaction, and what
//! arrives during one sync shares the next.

use std::sync::Arc;

use berth_model::ids::{NodeId, TemplateId};
use berth_model::state::{State, StoredTemplate};
use berth_scheduler::consensus::{Stored, Write};

use crate::env::Env;
use crate::{Bug, Happening};

pub struct Disk {
    owner: NodeId,
    durable: Stored,
    syncing: Vec<Write>,
    queued: Vec<Write>,
}

impl Disk {
    pub fn new(owner: NodeId, durable: Stored) -> Self {
        Self { owner, durable, syncing: Vec::new(), queued: Vec::new() }
    }

    pub fn write(&mut self, env: &mut Env, write: Write) {
        self.queued.push(write);
        self.begin_batch(env);
    }

    /// Returns the number of the last write that is now durable.
    pub fn finish_sync(&mut self, env: &mut Env) -> u64 {
        let number = self.syncing.last().expect("a sync was begun").number;
        self.commit_batch();
        self.begin_batch(env);
        number
    }

    /// The batch that was being synced may have got there.
    pub fn lose_power(&mut self, env: &mut Env) {
        if env.chance(30) {
            self.commit_batch();
        }
        let lost = self.syncing.drain(..).chain(self.queued.drain(..)).count();
        env.checks.tally.add(Happening::LostWrite, lost as u64);
    }

    /// Panics where the real store would refuse to load.
    pub fn load(&self, env: &Env) -> Stored {
        let mut stored = self.durable.clone();
        let last = stored.image.index() + stored.entries.len() as u64;
        let indexes = stored.entries.iter().map(|entry| entry.index);
        assert!(indexes.eq(stored.image.index() + 1..=last), "the stored log has a gap");
        assert!(stored.hard_state.commit <= last, "committed entries are missing");
        plant_damage(env, &mut stored.image.state);
        stored
    }

    fn begin_batch(&mut self, env: &mut Env) {
        if self.syncing.is_empty() && !self.queued.is_empty() {
            self.syncing = std::mem::take(&mut self.queued);
            env.begin_sync(self.owner);
        }
    }

    fn commit_batch(&mut self) {
        let stored = &mut self.durable;
        for write in self.syncing.drain(..) {
            stored.hard_state = write.hard_state;
            if let Some(image) = write.image {
                stored.entries.retain(|entry| entry.index > image.index());
                stored.image = image;
            }
            stored
                .entries
                .retain(|entry| write.truncate_from.is_none_or(|from| entry.index < from));
            stored.entries.extend(write.entries);
        }
    }
}

fn plant_damage(env: &Env, state: &mut State) {
    if state.hosts.is_empty() {
        return;
    }
    if env.has(Bug::GarblesSerial) {
        state.serial += 1;
    }
    if env.has(Bug::RevivesTemplate) {
        state.templates.insert(
            TemplateId(u64::MAX),
            Arc::new(StoredTemplate { template: Default::default(), secrets: Default::default() }),
        );
    }
    if env.has(Bug::LosesLedgers) {
        for (id, _) in state.hosts.clone() {
            Arc::make_mut(&mut state.hosts[&id]).booked.claims.clear();
        }
    }
}
