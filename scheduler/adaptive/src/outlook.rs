//! Makes a forecast each tick, marks each as its window passes, and notices the surges that they miss.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::DAY;
use crate::demand::{Demand, Tick};
use crate::forecast::{Context, Forecast, Forecaster};
use crate::horizon::Horizon;
use crate::season::Season;
use crate::surges::{Surge, Surges, Threat};

/// A forecast's window, as a share of the lead.
const WINDOW: f64 = 0.25;
/// A need this many spreads above a recent forecast is a surge.
const SURGE: f64 = 8.0;
/// Nothing is expected above this many times the record. The tail is learned mostly in calm times,
/// and scaled to a stormy spread it would reach absurdly far.
const BEYOND_RECORD: f64 = 1.4;
const RECORD_MEMORY: f64 = 7.0 * DAY;
/// In ticks.
const SLOW_PEAK_MEMORY: f64 = 200.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outlook {
    forecaster: Forecaster,
    season: Season,
    surges: Surges,
    /// The highest need of the last days.
    record: f64,
    #[serde(skip)]
    slow_peak: f64,
    /// Forecasts whose window has not passed, newest first, each with the level of its time.
    #[serde(skip)]
    open: VecDeque<(Forecast, f64)>,
    /// A surge that is still being measured, and the level before it.
    #[serde(skip)]
    surging: Option<(Surge, f64)>,
}

impl Outlook {
    /// Drops the forecasts, when a break in the readings or a new length of tick leaves them unmarkable.
    pub fn interrupt(&mut self) {
        self.open.clear();
        self.slow_peak = 0.0;
    }

    /// Takes in the tick that ends at `now`. Forecasts made while `idle` teach nothing about traffic.
    pub fn advance(&mut self, now: u64, tick: Tick, demand: &Demand, horizon: Horizon, idle: bool) {
        let step = horizon.step as f64;
        self.season.add(now, tick.rate);
        self.surges.pass(step);
        self.watch_for_surge(now, tick, demand, horizon);
        self.mark(tick, demand, horizon.lag());

        self.record = tick.need.max(self.record * (1.0 - step / RECORD_MEMORY));
        self.slow_peak =
            tick.need.max(self.slow_peak + (demand.level() - self.slow_peak) / SLOW_PEAK_MEMORY);
        let context = Context {
            horizon,
            season: self.season.change(now, horizon.lead),
            slow_peak: self.slow_peak,
        };
        let mut forecast = self.forecaster.forecast(demand, &context);
        if idle {
            forecast.weight = 0.0;
        }
        self.open.push_front((forecast, demand.level()));
    }

    fn mark(&mut self, tick: Tick, demand: &Demand, lag: usize) {
        let window = (lag as f64 * WINDOW) as usize;
        for (((forecast, _), need), age) in
            self.open.iter_mut().zip(demand.needs()).zip(1..).skip(lag)
        {
            self.forecaster.see(forecast, tick.rate, need, window);
            if age == lag + window && forecast.weight > 0.0 {
                self.forecaster.mark(forecast);
            }
        }
        self.open.truncate(lag + window - 1);
    }

    fn watch_for_surge(&mut self, now: u64, tick: Tick, demand: &Demand, horizon: Horizon) {
        // The newest forecasts have already seen a surge begin.
        if self.surging.is_none()
            && let Some((forecast, level)) = self.open.get(horizon.lag() / 4)
            && forecast.error(tick.need) > SURGE
        {
            let at = now.saturating_sub(horizon.step as u64);
            self.surging = Some((Surge { at, weight: 1.0, ..Surge::default() }, *level));
            // `Surges` answers for those that recur, so the forecast need not fear them at all other times.
            let by_chance = self.surges.by_chance(at).max(f64::EPSILON);
            self.open.iter_mut().for_each(|(forecast, _)| forecast.weight *= by_chance);
        }
        let Some((surge, level)) = &mut self.surging else { return };
        surge.rise = surge.rise.max(demand.rate().midpoint(tick.need) - *level);
        surge.requests += tick.rate * horizon.step as f64;
        if now.abs_diff(surge.at) as f64 >= horizon.lead {
            self.surges.add(*surge);
            self.surging = None;
        }
    }

    /// Requests a second expected to be late one lead from now, if the fleet serves `supply` a second.
    pub fn late(&self, supply: f64) -> f64 {
        let possible = |forecast: &Forecast| {
            supply <= BEYOND_RECORD * self.record.max(forecast.centre.powi(2))
        };
        match self.open.front() {
            Some((forecast, _)) if possible(forecast) => self.forecaster.late(forecast, supply),
            _ => 0.0,
        }
    }

    /// The need expected one lead from now, and its spread, in requests a second.
    pub fn expected(&self) -> (f64, f64) {
        let Some((Forecast { centre, spread, .. }, _)) = self.open.front() else {
            return (0.0, 0.0);
        };
        (centre * centre, spread * (2.0 * centre + spread))
    }

    /// The surges that may repeat at `time`.
    pub fn threats(&self, time: u64) -> Vec<Threat> {
        self.surges.threats(time)
    }
}
