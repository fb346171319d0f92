//! Plain figures about the last seconds and minutes.

use crate::horizon::Horizon;
use crate::inputs::Second;
use crate::mean::Mean;
use crate::{HOUR, MINUTE};

/// Seconds that smooth out single requests and still show a surge at once.
const MOMENT: f64 = 10.0;
/// A deployment with no request for this long, and for two leads, is idle.
const QUIET: f64 = 10.0 * MINUTE;
/// A debt lengthens that time, since lulls may be what caused it. One that is unused must still come to rest.
const LONGEST_QUIET: f64 = 2.0 * HOUR;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Traffic {
    /// Seconds read since the last long break.
    pub seconds: u64,
    /// Requests a second, over a moment and over minutes.
    pub rate: Mean,
    pub slow_rate: Mean,
    pub running: Mean,
    /// The most requests that have been running or waiting together.
    pub most_at_once: f64,
    quiet: f64,
}

impl Traffic {
    /// `service` is how long a request takes. Its slots absorb any shorter burst.
    pub fn observe(&mut self, second: &Second, service: f64) {
        self.seconds += 1;
        self.rate.add(second.arrived, MOMENT.max(service));
        self.slow_rate.add(second.arrived, QUIET);
        self.running.add(second.running, MOMENT);
        let present = second.running + second.waiting;
        self.most_at_once = self.most_at_once.max(present);
        self.quiet = if second.arrived + present > 0.0 { 0.0 } else { self.quiet + 1.0 };
    }

    /// `urgency` is the budget's.
    pub fn is_idle(&self, horizon: Horizon, urgency: f64) -> bool {
        self.quiet > (QUIET * urgency).min(LONGEST_QUIET).max(2.0 * horizon.lead)
    }

    /// Whether no request has been seen since the readings began.
    pub fn is_silent(&self) -> bool {
        self.quiet >= self.seconds as f64
    }
}
