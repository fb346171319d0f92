//! The usual shape of a day. It helps the forecast when replicas take many minutes to start.

use serde::{Deserialize, Serialize};

use crate::DAY;
use crate::mean::Mean;

const SLOTS: usize = 48;
const SLOT: f64 = DAY / SLOTS as f64;
/// Days that the shape remembers.
const MEMORY: f64 = 7.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Season {
    /// For each half hour, the mean square root of the rate and the days behind it.
    slots: Vec<(f64, f64)>,
    /// The present half hour and its rate so far.
    #[serde(skip)]
    filling: (usize, Mean),
}

impl Season {
    pub fn add(&mut self, now: u64, rate: f64) {
        self.slots.resize(SLOTS, (0.0, 0.0));
        let slot = (time_of_day(now) / SLOT) as usize;
        if slot != self.filling.0 {
            let (filled, rate) = std::mem::replace(&mut self.filling, (slot, Mean::default()));
            if rate.samples > 0.0 {
                let (value, samples) = self.slots[filled];
                let mut mean = Mean { value, samples };
                mean.add(rate.value.sqrt(), MEMORY);
                self.slots[filled] = (mean.value, mean.samples);
            }
        }
        self.filling.1.add(rate, SLOT);
    }

    /// How the square root of the rate usually changes from `lead` seconds ago to as far ahead.
    pub fn change(&self, now: u64, lead: f64) -> f64 {
        let now = time_of_day(now);
        self.at(now + lead).zip(self.at(now - lead)).map_or(0.0, |(then, before)| then - before)
    }

    fn at(&self, time: f64) -> Option<f64> {
        let at = (time / SLOT - 0.5).rem_euclid(SLOTS as f64);
        let known = |slot: usize| {
            self.slots.get(slot % SLOTS).filter(|(_, days)| *days > 0.0).map(|(mean, _)| *mean)
        };
        let (before, after) = (known(at as usize)?, known(at as usize + 1)?);
        Some(before + (after - before) * at.fract())
    }
}

fn time_of_day(time: u64) -> f64 {
    (time % DAY as u64) as f64
}
