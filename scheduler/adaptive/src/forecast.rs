//! Forecasts the need in a short window that opens one lead from now: a centre, a spread and a tail.
//!
//! All of it is in square roots of requests a second, where the noise of random arrivals has the
//! same size at every rate. Memories are in forecasts, one a tick: at a start-up of two minutes, a day has 17,280.

use serde::{Deserialize, Serialize};

use crate::demand::Demand;
use crate::horizon::Horizon;
use crate::mean::Mean;
use crate::regression::{Inputs, Regression};
use crate::tail::Tail;

const REFIT_EVERY: u32 = 12;
const RECENT_MEMORY: f64 = 48.0;
const USUAL_MEMORY: f64 = 8000.0;
const REGRESSION_MEMORY: f64 = 35_000.0;
/// The longest, since rare errors matter most.
const TAIL_MEMORY: f64 = 100_000.0;
/// Before misses are seen they are assumed to be this share of the level, plus the noise of random arrivals.
const ASSUMED_MISS: f64 = 0.03;
/// The assumption counts as this many misses.
const ASSUMED_SAMPLES: f64 = 24.0;
/// A miss of this many spreads counts half in the regressions, so that one surge does not bend them.
const OUTLIER: f64 = 6.0;
/// The spread is at least this share of the usual miss.
const LEAST_SPREAD: f64 = 0.5;

/// What a forecast is made from, besides recent demand.
pub struct Context {
    pub horizon: Horizon,
    /// How the square root of the rate usually changes by the time of the window.
    pub season: f64,
    /// The highest need of several leads, fading.
    pub slow_peak: f64,
}

/// A fixed guess, and the inputs from which a regression corrects it.
#[derive(Clone, Debug, Default, PartialEq)]
struct Basis {
    guess: f64,
    inputs: Inputs,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Forecast {
    /// Of the highest need in the window.
    pub centre: f64,
    /// The size of miss to expect.
    pub spread: f64,
    /// How much it counts as evidence, from 0 to 1.
    pub weight: f64,
    centre_basis: Basis,
    spread_basis: Basis,
    /// The highest need that has come in the window so far.
    outcome: f64,
}

impl Forecast {
    /// How many spreads `need` lies above the centre.
    pub fn error(&self, need: f64) -> f64 {
        (need.sqrt() - self.centre) / self.spread
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Forecaster {
    centre: Regression,
    spread: Regression,
    tail: Tail,
    recent_miss: Mean,
    usual_miss: Mean,
    #[serde(skip)]
    since_refit: u32,
}

impl Forecaster {
    pub fn forecast(&mut self, demand: &Demand, context: &Context) -> Forecast {
        if self.since_refit == 0 {
            self.refit();
        }
        self.since_refit = (self.since_refit + 1) % REFIT_EVERY;

        // Every input is a distance from the level, so what is learned holds at any level.
        let level = demand.level().sqrt();
        let [instant, quick, _, slow, slower, slowest] =
            demand.means().map(|mean| mean.sqrt() - level);
        let peak = demand.peak(context.horizon.lag()).sqrt() - level;
        let slow_peak = context.slow_peak.sqrt() - level;
        let (recent, usual) = self.misses(level, context.horizon);
        let (jump, climb) = (quick.max(0.0), (-slow).max(0.0));
        // A climb beyond the noise tends to go on, where a small one tends to turn back.
        let steep_climb = (climb - usual).max(0.0);

        let centre_basis = Basis {
            guess: level + 0.4 * peak + 0.3 * quick + 0.3 * slow + 0.5 * usual,
            inputs: [
                usual,
                recent,
                peak,
                slow_peak,
                jump,
                steep_climb,
                context.season,
                instant,
                quick,
                slow,
                slower,
                slowest,
            ],
        };
        let spread_basis = Basis {
            guess: 0.7 * usual + 0.3 * recent,
            inputs: [
                usual,
                recent,
                peak,
                slow_peak,
                jump,
                climb,
                ASSUMED_MISS * level,
                instant,
                quick,
                slow,
                slower,
                slowest,
            ]
            .map(f64::abs),
        };
        let centre = (centre_basis.guess + self.centre.predict(&centre_basis.inputs)).max(0.0);
        let spread = (spread_basis.guess + self.spread.predict(&spread_basis.inputs))
            .max(LEAST_SPREAD * usual);
        Forecast { centre, spread, weight: 1.0, centre_basis, spread_basis, outcome: 0.0 }
    }

    /// The recent and the usual size of a miss.
    fn misses(&self, level: f64, horizon: Horizon) -> (f64, f64) {
        let noise = 0.25 / (horizon.step as f64).sqrt();
        let assumed = noise + ASSUMED_MISS * level;
        let trust = self.usual_miss.samples / (self.usual_miss.samples + ASSUMED_SAMPLES);
        // A load that has been perfectly even must not make the first ripple look like a storm.
        let blend = |seen: Mean| (assumed + trust * (seen.value - assumed)).max(noise / 4.0);
        (blend(self.recent_miss), blend(self.usual_miss))
    }

    fn refit(&mut self) {
        let keep = |memory: f64| 1.0 - f64::from(REFIT_EVERY) / memory;
        self.centre.refit(keep(REGRESSION_MEMORY));
        self.spread.refit(keep(REGRESSION_MEMORY));
        self.tail.refit(keep(TAIL_MEMORY));
    }

    /// Takes in one of the `window` ticks that a forecast was made for.
    pub fn see(&mut self, forecast: &mut Forecast, rate: f64, need: f64, window: usize) {
        forecast.outcome = forecast.outcome.max(need);
        let fill = if need > 0.0 { (rate / need).min(2.0) } else { 0.0 };
        self.tail.add(forecast.error(need), fill, forecast.weight / window as f64);
    }

    /// Learns from a forecast whose window has passed.
    pub fn mark(&mut self, forecast: &Forecast) {
        let Forecast { centre, spread, weight, centre_basis, spread_basis, outcome } = forecast;
        let miss = (outcome.sqrt() - centre).abs();
        let precision = weight / (spread.powi(2) + (miss / OUTLIER).powi(2));
        self.centre.add(&centre_basis.inputs, outcome.sqrt() - centre_basis.guess, precision);
        self.spread.add(&spread_basis.inputs, miss - spread_basis.guess, precision);
        let miss = miss.min(2.0 * OUTLIER * spread);
        self.recent_miss.add(miss, RECENT_MEMORY);
        self.usual_miss.add(miss, USUAL_MEMORY);
    }

    /// Requests a second expected to be late in the window if the fleet serves `supply` a second.
    pub fn late(&self, forecast: &Forecast, supply: f64) -> f64 {
        self.tail.late(forecast.centre, forecast.spread, supply)
    }
}
