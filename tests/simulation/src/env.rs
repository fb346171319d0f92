//! What every driver runs in: true time, the queue of what happens next, and the one source of
//! randomness.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use berth_model::ids::{NodeId, ReplicaId};
use berth_model::units::Timestamp;

use crate::checks::Checks;
use crate::clock::{Clock, Millis};
use crate::drivers::Input;
use crate::network::{Network, Stream};
use crate::{Bug, Check, Fault};

#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    pub seed: u64,
    /// The bug, and the only check that may stop the run.
    pub planted: Option<(Bug, Check)>,
    /// Keep a digest of every event, which is slow.
    pub digest: bool,
}

#[derive(Debug)]
pub enum Event {
    /// For one run of a machine's service. A later run does not get it.
    Input {
        to: NodeId,
        run: u32,
        input: Box<Input>,
    },
    /// A stream's oldest frame arrives, if it can.
    Transmit(Stream),
    /// A replica's process takes the step with this number, unless it has changed course.
    Process(NodeId, ReplicaId, u64),
    Enrol(NodeId),
    ShareLoad,
    Operate,
    Recover(Fault),
}

/// What the world knows of a machine, whichever service it runs.
pub struct Machine {
    pub clock: Clock,
    pub run: u32,
    pub running: bool,
    /// It will never run again.
    pub gone: bool,
    /// Present during a pause, with what has arrived since it began.
    pub backlog: Option<Vec<Input>>,
    pub sync_time: RangeInclusive<Millis>,
}

pub const USUAL_SYNC_TIME: RangeInclusive<Millis> = 1..=15;

pub struct Env {
    pub now: Millis,
    pub random: fastrand::Rng,
    pub network: Network,
    pub checks: Checks,
    bug: Option<Bug>,
    machines: Vec<Machine>,
    queue: BTreeMap<(Millis, u64), Event>,
    last_number: u64,
}

impl Env {
    pub fn new(setup: Setup, checks: Checks) -> Self {
        Self {
            now: 0,
            random: fastrand::Rng::with_seed(setup.seed),
            network: Network::default(),
            checks,
            bug: setup.planted.map(|(bug, _)| bug),
            machines: Vec::new(),
            queue: BTreeMap::new(),
            last_number: 0,
        }
    }

    pub fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        percent > 0 && self.random.u32(..100) < percent
    }

    pub fn pick<T>(&mut self, from: impl IntoIterator<Item = T>) -> Option<T> {
        self.random.choice(Vec::from_iter(from))
    }

    pub fn unique_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn add_machine(&mut self) -> NodeId {
        let (clock, sync_time) = (Clock::random(&mut self.random), USUAL_SYNC_TIME);
        let (running, gone) = (false, false);
        self.machines.push(Machine { clock, run: 0, running, gone, backlog: None, sync_time });
        NodeId(self.machines.len() as u64)
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (1..=self.machines.len() as u64).map(NodeId)
    }

    pub fn machine(&mut self, id: NodeId) -> &mut Machine {
        &mut self.machines[id.0 as usize - 1]
    }

    pub fn time_on(&mut self, id: NodeId) -> Timestamp {
        let now = self.now;
        self.machine(id).clock.read(now)
    }

    pub fn schedule(&mut self, after: Millis, event: Event) {
        let key = (self.now + after, self.unique_number());
        self.queue.insert(key, event);
    }

    pub fn post(&mut self, after: Millis, to: NodeId, input: Input) {
        let run = self.machine(to).run;
        self.schedule(after, Event::Input { to, run, input: Box::new(input) });
    }

    /// Ends in [`Input::Synced`].
    pub fn begin_sync(&mut self, id: NodeId) {
        let range = self.machine(id).sync_time.clone();
        let after = self.random.u64(range);
        self.post(after, id, Input::Synced);
    }

    /// Moves time on to the next event, or to `end` if that comes first.
    pub fn next_event(&mut self, end: Millis) -> Option<Event> {
        let next = self.queue.first_entry().filter(|next| next.key().0 <= end);
        self.now = next.as_ref().map_or(end, |next| next.key().0);
        next.map(|next| next.remove())
    }
}
