//! The adaptive scaling policy. It is pure: no I/O, clock or randomness.

mod inputs;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use inputs::{Fleet, Goal, Second};

/// A replica count and the figures behind it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Advice {
    /// Ready and starting replicas together, within the goal's bounds.
    pub replicas: u32,
    /// Requests a second that one replica serves.
    pub capacity: f64,
    /// Requests a second expected when a replica ordered now is ready.
    pub forecast: f64,
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.1} req/s forecast / {:.1} per replica + spare = {}",
            self.forecast, self.capacity, self.replicas
        )
    }
}

/// What has been learned about one deployment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learner {
    rate: f64,
    finished: f64,
    busy: f64,
}

impl Learner {
    /// Takes in the second that began at Unix time `now`. Returns whether to ask for advice again.
    pub fn observe(&mut self, now: u64, second: &Second, goal: &Goal) -> bool {
        let busy = goal.slots.map_or(second.utilization.unwrap_or(second.running), |slots| {
            second.running / f64::from(slots.max(1))
        });
        self.rate += (second.arrived - self.rate) / 60.0;
        self.finished += (second.finished - self.finished) / 600.0;
        self.busy += (busy - self.busy) / 600.0;
        now % 5 == 4
    }

    /// `None` until a request has been served.
    pub fn advise(&self, _fleet: &Fleet, goal: &Goal) -> Option<Advice> {
        let capacity = Some(self.finished / self.busy).filter(|capacity| capacity.is_normal())?;
        let load = self.rate / capacity;
        let replicas = ((load + load.sqrt()).ceil() as u32).min(goal.max).max(goal.min);
        Some(Advice { replicas, capacity, forecast: self.rate })
    }

    /// A checkpoint.
    pub fn save(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// `None` if `saved` is not a checkpoint.
    pub fn restore(saved: &str) -> Option<Self> {
        serde_json::from_str(saved).ok()
    }
}
