//! What the caller tells the learner.

use std::time::Duration;

/// One second of a deployment, summed over all gateways.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Second {
    /// Requests that arrived, including those refused for a full queue.
    pub arrived: f64,
    /// Requests whose answer ended.
    pub finished: f64,
    /// Requests whose wait at a gateway passed the limit, or that were refused. Each counts once.
    pub late: f64,
    /// The mean number in flight at replicas.
    pub running: f64,
    /// The number queued at gateways when the second ended.
    pub waiting: f64,
    pub ready: u32,
    /// The higher of CPU and GPU use, summed over ready replicas: 1.0 is one replica at 100%.
    pub utilization: Option<f64>,
}

/// What the deployment asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Goal {
    /// The share of requests that may be late: 0.01 is 1%.
    pub late: f64,
    /// A request that waits longer than this is late.
    pub wait: Duration,
    /// How many requests a gateway sends to one replica at a time, if there is a limit.
    pub slots: Option<u32>,
    /// How long a new replica takes to become ready, as last measured.
    pub startup: Duration,
    pub min: u32,
    pub max: u32,
}

/// The replicas that exist now.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fleet<'a> {
    pub ready: u32,
    /// The age of each replica that is starting or pending.
    pub starting: &'a [Duration],
}

/// No reading is this large. The bound keeps sums of squares finite.
const LARGEST: f64 = 1e9;

impl Second {
    /// Whether every count is a number that a gateway could have reported.
    pub(crate) fn is_plausible(&self) -> bool {
        let counts = [self.arrived, self.finished, self.late, self.running, self.waiting];
        counts.iter().all(|count| (0.0..=LARGEST).contains(count))
    }
}

impl Goal {
    /// The budget. No headroom makes lateness impossible, so it is never quite zero.
    pub(crate) fn late_share(&self) -> f64 {
        if self.late > 1e-6 { self.late.min(1.0) } else { 1e-6 }
    }

    pub(crate) fn bound(&self, replicas: u32) -> u32 {
        replicas.min(self.max).max(self.min)
    }
}
