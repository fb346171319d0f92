//! The queue that has already formed, and the replicas that it takes to clear it.

use crate::inputs::Fleet;

/// The time to clear a queue in, as a share of the lead. All that arrives meanwhile is late, so it is short.
const CLEAR_IN: f64 = 0.2;
/// However long the queue or slow the start, it orders for at most this many times the arrivals.
const MOST: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backlog {
    pub waiting: f64,
    /// Whether a request that arrives now will be late.
    pub is_long: bool,
    /// Requests a second.
    rate: f64,
    /// The highest rate since the queue was last short.
    peak: f64,
}

impl Backlog {
    /// `in_time` is how many the ready replicas serve within the allowed wait.
    pub fn observe(&mut self, rate: f64, waiting: f64, in_time: f64) {
        let is_long = waiting > in_time;
        *self =
            Self { waiting, is_long, rate, peak: if is_long { self.peak.max(rate) } else { rate } };
    }

    /// The count that clears what will still be queued when a replica ordered now is ready, or 0.
    /// Starting replicas count from when they are due, so one shortfall is ordered once.
    pub fn replicas(&self, fleet: &Fleet, capacity: f64, startup: f64, lead: f64) -> u32 {
        let head_starts: f64 =
            fleet.starting.iter().map(|age| age.as_secs_f64().min(startup)).sum();
        let served = capacity * (f64::from(fleet.ready) * startup + head_starts);
        let left = self.waiting + self.rate * startup - served;
        if !self.is_long || left <= 0.0 {
            return 0;
        }
        let supply = (self.rate + left / (CLEAR_IN * lead)).min(MOST * self.peak);
        (supply / capacity).ceil().max(1.0) as u32
    }
}
