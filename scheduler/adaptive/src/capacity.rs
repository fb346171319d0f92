//! Learns what one replica can serve, from a service time and a shape.
//!
//! The service time drifts with the size of requests, so it comes from the last minutes, by Little's
//! law. The shape says how throughput grows with the number in flight. That belongs to the server, so
//! evidence about it is kept for hours.

use serde::{Deserialize, Serialize};

use crate::imbalance::Imbalance;
use crate::inputs::{Goal, Second};
use crate::mean::Mean;
use crate::replica::Replica;
use crate::shape::{Evidence, Shape};
use crate::throughput::Throughput;

/// The service time forgets over this many seconds or this many requests, whichever takes longer.
const MEMORY_SECONDS: f64 = 120.0;
const MEMORY_REQUESTS: f64 = 1000.0;
/// Shapes are weighed once a round, which takes at least this many seconds and requests.
const ROUND_SECONDS: f64 = 15.0;
const ROUND_REQUESTS: f64 = 40.0;
/// A round that is weighed alone is longer: with few seconds in each band, chance looks like slowing.
const LONG_ROUND_SECONDS: f64 = 90.0;
/// With no limit known, a replica is tried with this many times what it has been seen to take.
const SHORTEST_STRIDE: f64 = 1.25;
const LONGEST_STRIDE: f64 = 2.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Capacity {
    evidence: Evidence,
    past: Throughput,
    /// The most that a replica has had in flight without being known to be full.
    tried: f64,
    #[serde(skip)]
    recent: Recent,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Recent {
    last: Second,
    round: Throughput,
    round_seconds: f64,
    imbalance: Imbalance,
    /// Of one replica.
    utilization: Mean,
}

impl Capacity {
    /// `replica` is the present estimate.
    pub fn observe(&mut self, second: &Second, replica: Option<Replica>, goal: &Goal) {
        let recent = &mut self.recent;
        let before = std::mem::replace(&mut recent.last, *second);
        match replica.filter(|_| goal.slots.is_none()) {
            Some(replica) => recent.imbalance.observe(&before, second, replica),
            None => recent.imbalance = Imbalance::default(),
        }
        if second.ready == 0 || recent.imbalance.is_present() {
            return;
        }
        let ready = f64::from(second.ready);
        self.tried = self
            .tried
            .max(second.running / ready)
            .min(replica.map_or(f64::MAX, |replica| replica.full));
        if let Some(used) = second.utilization.filter(|used| *used >= 0.0) {
            recent.utilization.add((used / ready).min(1.0), 2.0 * ROUND_SECONDS);
        }
        recent.round.add(second, before.running);
        recent.round_seconds += 1.0;
        let length = if goal.slots.is_some() { LONG_ROUND_SECONDS } else { ROUND_SECONDS };
        if recent.round_seconds >= length && recent.round.finished() >= ROUND_REQUESTS {
            self.close_round(goal);
        }
    }

    fn close_round(&mut self, goal: &Goal) {
        let round = std::mem::take(&mut self.recent.round);
        let seconds = std::mem::take(&mut self.recent.round_seconds);
        let age = (seconds / MEMORY_SECONDS).min(round.finished() / MEMORY_REQUESTS);
        self.past.fade((-age).exp());
        self.past.extend(&round);
        if goal.slots.is_some() {
            // One round is too short for a drift in the requests to pass for a shape.
            self.evidence.weigh(|shape| round.fit(shape), age);
        } else {
            // Only a longer view shows that a queue inside has gone as the fleet grew. Each request
            // stays in it for many rounds, and must count once in all.
            let fresh = round.finished() / self.past.finished();
            self.evidence.weigh(|shape| fresh * self.past.fit(shape), age);
        }
    }

    /// `None` until a request has run.
    pub fn replica(&self, goal: &Goal) -> Option<Replica> {
        let shape = self.evidence.likeliest();
        let service = self.service(shape);
        let full = shape.full(goal.wait.as_secs_f64() / service);
        let slots = match (goal.slots.map(|limit| f64::from(limit.max(1))), shape) {
            (Some(limit), Shape::Workers(count)) => limit.min(count),
            (Some(limit), _) => limit,
            (None, _) => full.min(self.worth_trying()),
        };
        let capacity = shape.speed(slots) / service;
        (1e-9..1e12).contains(&capacity).then_some(Replica { slots, capacity, full })
    }

    /// Seconds that a request takes when it runs alone.
    fn service(&self, shape: Shape) -> f64 {
        let Recent { last, round, .. } = &self.recent;
        let finished = self.past.finished() + round.finished();
        let ready = f64::from(last.ready);
        let in_service = ready * shape.speed(last.running / ready.max(1.0));
        // The very first requests are on average half done when seen. Ignoring them would make a replica
        // look slow. The allowance for them ends once four times as many have finished.
        let half_done = (in_service - finished / 4.0).max(0.0);
        (self.past.work(shape) + round.work(shape)) / (finished + half_done / 2.0)
    }

    /// Utilization only sets the stride, since it can mislead in both directions.
    fn worth_trying(&self) -> f64 {
        let Mean { value: used, samples } = self.recent.utilization;
        let stride =
            if samples > 0.0 { 1.0 / used } else { SHORTEST_STRIDE.midpoint(LONGEST_STRIDE) };
        stride.clamp(SHORTEST_STRIDE, LONGEST_STRIDE) * self.tried.max(1.0)
    }

    /// Whether too few requests have finished for the estimate to be more than a guess.
    pub fn is_guess(&self) -> bool {
        self.past.finished() + self.recent.round.finished() < ROUND_REQUESTS
    }

    pub fn is_imbalanced(&self) -> bool {
        self.recent.imbalance.is_present()
    }
}
