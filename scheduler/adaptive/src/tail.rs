//! How far the need has strayed from its forecasts, in units of their spread.

use serde::{Deserialize, Serialize};

const BINS: usize = 64;
/// Errors below this many spreads share the first bin: no sensible fleet is that small.
const LOWEST: f64 = -4.0;
/// Bins are narrow up to about this many spreads above the lowest, and widen beyond.
const BEND: f64 = 10.0;
/// Before any error is seen, they are taken to follow a logistic curve. Its middle is below zero
/// because the centre is that of the window's highest need.
const GUESS_MIDDLE: f64 = -1.0;
const GUESS_SCALE: f64 = 0.7;
/// The guess counts as this many forecasts.
const GUESS_WEIGHT: f64 = 20.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tail {
    counts: Vec<f64>,
    total: f64,
    /// For each bin, the share of errors in it or above, and their first two moments.
    #[serde(skip)]
    above: Vec<[f64; 3]>,
}

impl Tail {
    /// `fill` is the arrival rate as a share of the need: how much would be late if the need went unmet.
    pub fn add(&mut self, error: f64, fill: f64, weight: f64) {
        self.counts.resize(BINS, 0.0);
        self.counts[(position(error) as usize).min(BINS - 1)] += weight * fill;
        self.total += weight;
    }

    /// Brings `late` up to date, then keeps a share of the evidence.
    pub fn refit(&mut self, keep: f64) {
        self.counts.resize(BINS, 0.0);
        self.above.resize(BINS + 1, [0.0; 3]);
        for bin in (0..BINS).rev() {
            let error = error_at(bin as f64 + 0.5);
            let guess = guess_above(error_at(bin as f64)) - guess_above(error_at(bin as f64 + 1.0));
            let share = (self.counts[bin] + GUESS_WEIGHT * guess) / (self.total + GUESS_WEIGHT);
            let [count, first, second] = self.above[bin + 1];
            self.above[bin] =
                [count + share, first + share * error, second + share * error * error];
            self.counts[bin] *= keep;
        }
        self.total *= keep;
    }

    /// The rate of requests expected to arrive while the need exceeds `supply`.
    /// `centre` and `spread` forecast the square root of the need.
    pub fn late(&self, centre: f64, spread: f64, supply: f64) -> f64 {
        let at = position((supply.sqrt() - centre) / spread);
        let rate = |[count, first, second]: [f64; 3]| {
            centre * centre * count + 2.0 * centre * spread * first + spread * spread * second
        };
        match self.above.get(at as usize..) {
            Some(&[here, next, ..]) => rate(here) + (rate(next) - rate(here)) * at.fract(),
            _ => 0.0,
        }
    }
}

/// The share of errors above `error` that is assumed before any is seen.
fn guess_above(error: f64) -> f64 {
    1.0 / (1.0 + ((error - GUESS_MIDDLE) / GUESS_SCALE).exp())
}

fn position(error: f64) -> f64 {
    let above = (error - LOWEST).max(0.0);
    (BINS + 1) as f64 * above / (above + BEND)
}

fn error_at(position: f64) -> f64 {
    LOWEST + BEND * position / ((BINS + 1) as f64 - position)
}
