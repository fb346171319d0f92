//! Raft messages travel singly, and anything may happen to them. Members' frames travel on
//! connections, which keep their order or break.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use berth_model::ids::NodeId;
use berth_scheduler::consensus::Message;

use crate::clock::Millis;
use crate::drivers::{Frame, Input};
use crate::env::{Env, Event};

const RETRANSMIT_AFTER: Millis = 100;
const IDLE_LIMIT: Millis = 6000;

/// The first three are percentages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub loss: u32,
    pub duplication: u32,
    /// Of Raft messages, which arrive seconds late.
    pub stragglers: u32,
    pub jitter: Millis,
}

impl Weather {
    pub fn random(random: &mut fastrand::Rng) -> Self {
        Self {
            loss: random.u32(..30),
            duplication: random.u32(..30),
            stragglers: random.u32(..20),
            jitter: random.u64(..150),
        }
    }
}

/// One direction of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stream {
    connection: u64,
    pub from: NodeId,
    pub to: NodeId,
}

impl Stream {
    pub fn reverse(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }
}

#[derive(Default)]
pub struct Network {
    pub weather: Weather,
    /// Nothing gets from the first to the second.
    pub cuts: BTreeSet<(NodeId, NodeId)>,
    /// Frames in transit, each with the time at which it was sent.
    streams: BTreeMap<Stream, VecDeque<(Millis, Frame)>>,
}

impl Network {
    pub fn is_open(&self, stream: Stream) -> bool {
        self.streams.contains_key(&stream)
    }

    pub fn joins(&self, a: NodeId, b: NodeId) -> bool {
        !self.cuts.contains(&(a, b)) && !self.cuts.contains(&(b, a))
    }

    pub fn disconnect(&mut self, id: NodeId) {
        self.streams.retain(|stream, _| stream.from != id && stream.to != id);
    }
}

impl Env {
    pub fn send_raft(&mut self, from: NodeId, message: Message) {
        let (to, weather) = (NodeId(message.to), self.network.weather);
        let duplicate = self.chance(weather.duplication).then(|| message.clone());
        for message in std::iter::once(message).chain(duplicate) {
            if self.gets_through(from, to) {
                let late =
                    if self.chance(weather.stragglers) { self.random.u64(..3000) } else { 0 };
                let after = self.latency() + late;
                self.post(after, to, Input::Raft(message));
            }
        }
    }

    pub fn connect(&mut self, from: NodeId, to: NodeId) -> Option<Stream> {
        if !(self.machine(to).running && self.gets_through(from, to) && self.gets_through(to, from))
        {
            return None;
        }
        let stream = Stream { connection: self.unique_number(), from, to };
        self.network.streams.extend([stream, stream.reverse()].map(|it| (it, VecDeque::new())));
        Some(stream)
    }

    pub fn send(&mut self, stream: Stream, frame: Frame) {
        let Some(frames) = self.network.streams.get_mut(&stream) else { return };
        frames.push_back((self.now, frame));
        if frames.len() == 1 {
            let after = self.latency();
            self.schedule(after, Event::Transmit(stream));
        }
    }

    /// Delivers some of the stream's oldest frames, or tries again later.
    pub fn transmit(&mut self, stream: Stream) {
        let Some(mut frames) = self.network.streams.remove(&stream) else { return };
        let mut pause = self.latency();
        if self.gets_through(stream.from, stream.to) {
            for (_, frame) in frames.drain(..self.random.usize(1..=frames.len())) {
                self.post(0, stream.to, Input::Frame(stream, frame));
            }
        } else if self.now - frames[0].0 < IDLE_LIMIT {
            pause += RETRANSMIT_AFTER;
        } else {
            self.network.streams.remove(&stream.reverse());
            return;
        }
        if !frames.is_empty() {
            self.schedule(pause, Event::Transmit(stream));
        }
        self.network.streams.insert(stream, frames);
    }

    fn gets_through(&mut self, from: NodeId, to: NodeId) -> bool {
        !self.network.cuts.contains(&(from, to)) && !self.chance(self.network.weather.loss)
    }

    fn latency(&mut self) -> Millis {
        1 + self.random.u64(..=2 + self.network.weather.jitter)
    }
}
