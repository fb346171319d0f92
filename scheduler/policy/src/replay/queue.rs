//! One unbounded first-come, first-served queue in front of all the ready replicas.

use std::collections::VecDeque;

use super::Server;

/// A flow would make longer requests wait at replicas that have slots free.
const LONGEST_IN_FLOW_SECONDS: f64 = 4.0;

/// What became of one second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Served {
    pub finished: f64,
    /// The mean over the second.
    pub running: f64,
    /// At its end.
    pub waiting: f64,
}

pub struct Queue {
    slots: f64,
    service: f64,
    waiting: f64,
    second: f64,
    running: f64,
    /// When running requests end, and how many do, soonest first.
    ends: VecDeque<(f64, f64)>,
}

impl Queue {
    pub fn new(server: &Server) -> Self {
        let (slots, service) = (server.slots, server.service.as_secs_f64());
        Self { slots, service, waiting: 0.0, second: 0.0, running: 0.0, ends: VecDeque::new() }
    }

    pub fn serve(&mut self, arrived: u32, ready: u32) -> Served {
        self.waiting += f64::from(arrived);
        let slots = f64::from(ready) * self.slots;
        if self.service <= LONGEST_IN_FLOW_SECONDS.min(self.slots) {
            self.as_a_flow(slots)
        } else {
            self.slot_by_slot(slots.floor())
        }
    }

    fn as_a_flow(&mut self, slots: f64) -> Served {
        let finished = self.waiting.min(slots / self.service);
        self.waiting -= finished;
        Served { finished, running: finished * self.service, waiting: self.waiting }
    }

    /// Each request holds a slot for its whole time. Those of a replica that has gone run on.
    fn slot_by_slot(&mut self, slots: f64) -> Served {
        let end_of_second = self.second + 1.0;
        self.start_at(self.second, slots);
        let (mut finished, mut mean_running) = (0.0, self.running);
        while let Some((at, ended)) = self.ends.pop_front_if(|(at, _)| *at < end_of_second) {
            finished += ended;
            self.running -= ended;
            mean_running += (self.start_at(at, slots) - ended) * (end_of_second - at);
        }
        self.second = end_of_second;
        Served { finished, running: mean_running, waiting: self.waiting }
    }

    fn start_at(&mut self, at: f64, slots: f64) -> f64 {
        let started = self.waiting.min(slots - self.running).max(0.0);
        if started > 0.0 {
            self.waiting -= started;
            self.running += started;
            self.ends.push_back((at + self.service, started));
        }
        started
    }
}
