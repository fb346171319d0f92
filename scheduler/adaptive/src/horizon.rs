//! How far ahead to look, and in what steps.

use crate::{HOUR, MINUTE};

/// Ticks in the lead, give or take a half: a tick keeps its length while the start-up time wobbles.
const TICKS: f64 = 24.0;
const LONGEST_LEAD: f64 = 6.0 * HOUR;
/// Replicas cannot follow changes that are over in fewer service times than this.
const SERVICES: f64 = 4.0;
/// Nor can a forecast see changes in ticks with fewer requests than this.
const REQUESTS_PER_TICK: f64 = 2.0;
const LONGEST_FOR_THIN_TRAFFIC: f64 = 10.0 * MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Horizon {
    /// Seconds to look ahead: the start-up time, unless that is too short to be of use.
    pub lead: f64,
    /// Seconds in a tick.
    pub step: usize,
}

impl Horizon {
    /// `startup` and `service` are in seconds, and `rate` in requests a second.
    pub fn adjusted(self, startup: f64, service: f64, rate: f64) -> Self {
        let thin = (TICKS * REQUESTS_PER_TICK / rate).min(LONGEST_FOR_THIN_TRAFFIC);
        let lead = startup.max(SERVICES * service).max(thin).clamp(TICKS, LONGEST_LEAD);
        let fits = (TICKS / 1.5..=TICKS * 1.5).contains(&(lead / self.step as f64));
        Self { lead, step: if fits { self.step } else { (lead / TICKS).round() as usize } }
    }

    /// The ticks that cover `seconds`.
    pub fn ticks(self, seconds: f64) -> usize {
        (seconds / self.step as f64).ceil() as usize
    }

    /// The lead in ticks.
    pub fn lag(self) -> usize {
        self.ticks(self.lead)
    }
}
