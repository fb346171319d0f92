//! Counts the requests that wait too long in a first-come, first-served queue.

use std::collections::VecDeque;
use std::time::Duration;

pub struct Deadline {
    /// What joined the queue in each of the seconds whose requests are not yet late.
    recent: VecDeque<u32>,
    in_time: u64,
}

impl Deadline {
    /// A request may start in its own second, or in as many more as `wait` has whole seconds.
    pub fn new(wait: Duration) -> Self {
        Self { recent: vec![0; wait.as_secs() as usize].into(), in_time: 0 }
    }

    /// Call once a second, with the queue's length at its end. Returns how many have become late.
    pub fn passed(&mut self, joined: u32, waiting: f64) -> f64 {
        self.recent.push_back(joined);
        let due = self.recent.pop_front().unwrap_or(joined);
        self.in_time = self.in_time + u64::from(joined) - u64::from(due);
        (waiting - self.in_time as f64).clamp(0.0, due.into())
    }
}
