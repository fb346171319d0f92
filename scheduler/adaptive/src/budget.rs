//! Steers the price of a late request so that lateness comes out at the budget.
//!
//! The price grows exponentially with the debt: all lateness beyond the budget so far, in days'
//! allowances. A debt therefore lasts until it is paid back, and a saving until it is spent.
//! Traffic that needs a high price gets it only by going into debt, so the rise is steep.

use serde::{Deserialize, Serialize};

use crate::mean::Mean;
use crate::{DAY, MINUTE};

/// The share of the budget to aim for. Lateness comes in lumps, and the rest is the reserve for the next one.
const AIM: f64 = 0.8;
/// The rarer lateness must be, the more of it comes from events that have not been seen yet.
/// Below this budget the aim falls with its fourth root: to 45% at 0.1%.
const SMALL_BUDGET: f64 = 0.01;
/// A new learner steers by the allowance of its age plus this, so that it settles within hours.
const HEAD_START: f64 = 10.0 * MINUTE;
/// An allowance is at least this many requests, so that no single one moves the price much.
const LEAST_ALLOWANCE: f64 = 10.0;
/// While the allowance grows, savings and large debts shrink against it, so that early luck sets no
/// lasting price. A rise by e to this power stays, so that a first price that is too low is soon put right.
const LASTING_RISE: f64 = 3.0;
/// More debt or saving than this is forgotten.
const MOST_DEBT: f64 = 6.0;
const MOST_SAVING: f64 = 4.0;
/// A debt moves the price this many times as fast as a saving does.
const STEEPNESS: f64 = 3.0;
/// The price rises at most by e to this power. More debt keeps it there for longer.
const MOST_RISE: f64 = 6.0;
/// If errors fell off exponentially, `spread / allowed lateness` would be the right price. Real ones need about this share of it.
const FIRST_PRICE: f64 = 0.5;
/// Replicas come whole, which adds about this much to the spread.
const GRAIN: f64 = 0.2;
const MEMORY: f64 = 3.0 * DAY;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    /// Requests a second, and late ones.
    rate: Mean,
    late: Mean,
    /// Of the forecast, in replicas.
    spread: Mean,
    /// Negative when saving.
    debt: f64,
}

impl Budget {
    /// Counts a second whose lateness no advice could have changed.
    pub fn excuse(&mut self, arrived: f64) {
        self.rate.add(arrived, MEMORY);
        self.late.add(0.0, MEMORY);
    }

    /// Counts a second against a budget of `share`. `may_save` is false if the fleet could not have been smaller.
    pub fn spend(&mut self, arrived: f64, late: f64, share: f64, may_save: bool) {
        self.rate.add(arrived, MEMORY);
        self.late.add(late, MEMORY);
        let age = self.rate.samples + HEAD_START;
        if age < DAY {
            let lasting = self.debt.clamp(0.0, LASTING_RISE / self.steepness());
            self.debt -= (self.debt - lasting) / age;
        }
        let allowance = (share * self.rate.value * age.min(DAY)).max(LEAST_ALLOWANCE);
        let aim = AIM * (share / SMALL_BUDGET).min(1.0).sqrt().sqrt() * self.rate.samples / age;
        let change = (late - aim * share * arrived) / allowance;
        if change > 0.0 || may_save || self.debt > 0.0 {
            self.debt = (self.debt + change).clamp(-MOST_SAVING, MOST_DEBT);
        }
    }

    /// Takes in the spread of a forecast that stands for `seconds`.
    pub fn note_spread(&mut self, replicas: f64, seconds: f64) {
        self.spread.add(replicas, MEMORY / seconds);
    }

    /// The replicas that it is worth running to have one request a second fewer late.
    pub fn price(&self, share: f64) -> f64 {
        let allowed = share * self.rate.value.max(1.0 / DAY);
        let rise = (self.debt.exp() * self.urgency()).min(MOST_RISE.exp());
        FIRST_PRICE * (self.spread.value + GRAIN) / allowed * rise
    }

    /// A factor that is 1 without debt, and grows with it.
    pub fn urgency(&self) -> f64 {
        ((self.steepness() - 1.0) * self.debt.clamp(0.0, MOST_DEBT)).exp()
    }

    /// Grows over the first day, since a few hours' debt may be chance.
    fn steepness(&self) -> f64 {
        1.0 + (STEEPNESS - 1.0) * (self.rate.samples / DAY).clamp(0.0, 1.0)
    }

    /// Requests a second over the last days.
    pub fn rate(&self) -> f64 {
        self.rate.value
    }

    /// The share of requests that were late over the last days.
    pub fn late_share(&self) -> f64 {
        if self.rate.value > 0.0 { (self.late.value / self.rate.value).min(1.0) } else { 0.0 }
    }
}
