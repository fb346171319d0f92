//! What a deployment's past has taught: its load by the minute, and how long replicas take to start.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Stage, State};
use crate::command::Remembered;
use crate::ids::Key;
use crate::limits::{HISTORY_HOURS_PER_CLUSTER, HISTORY_HOURS_PER_DEPLOYMENT};
use crate::units::Timestamp;

const STARTUPS_KEPT: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Past {
    /// Sixty minutes for each hour since the Unix epoch that has any. Only the count of hours is
    /// bounded, so a clock that is wrong for a while cannot expire the rest.
    hours: OrdMap<u64, Arc<Vec<Minute>>>,
    /// Before this, `cpu`, `gpu` and `custom` were of other resources or other metrics.
    pub sized_since: Timestamp,
    /// Of the latest template that has started, oldest first.
    startups: VecDeque<Duration>,
    /// The latest checkpoint of adaptive scaling.
    pub learned: Option<Arc<str>>,
}

/// Means over one minute, for the whole deployment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Minute {
    /// Arrivals a second.
    pub requests: Level,
    /// Requests in flight at replicas.
    pub running: Level,
    /// Summed over replicas, where 1 is one replica at 100%.
    pub cpu: Level,
    pub gpu: Level,
    /// The replicas that its custom metrics asked for.
    pub custom: Level,
}

/// A number from 0 to 10^10 in two bytes, to one part in 4,000. The default is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Level(u16);

impl Level {
    const STEPS_PER_E: f64 = 2048.0;
    /// Steps are even below this, and grow with the value above it.
    const UNIT: f64 = 1e-3;

    pub fn of(value: Option<f64>) -> Self {
        let steps = |value: f64| ((value / Self::UNIT).ln_1p() * Self::STEPS_PER_E).round() as u16;
        Self(value.map_or(0, |value| steps(value).saturating_add(1)))
    }

    pub fn get(self) -> Option<f64> {
        Some((f64::from(self.0.checked_sub(1)?) / Self::STEPS_PER_E).exp_m1() * Self::UNIT)
    }
}

impl Past {
    /// `number` counts minutes since the Unix epoch.
    pub fn minute(&self, number: u64) -> Minute {
        let hour = self.hours.get(&(number / 60));
        hour.and_then(|hour| hour.get(number as usize % 60)).copied().unwrap_or_default()
    }

    /// Those of which anything is known, oldest first, each with its number.
    pub fn minutes(&self) -> impl Iterator<Item = (u64, Minute)> {
        (self.hours.iter())
            .flat_map(|(hour, minutes)| (hour * 60..).zip(minutes.iter().copied()))
            .filter(|(_, minute)| *minute != Minute::default())
    }

    pub fn record_minute(&mut self, number: u64, minute: Minute, hours_kept: usize) {
        let hour = Arc::make_mut(self.hours.entry(number / 60).or_default());
        hour.resize(60, Minute::default());
        hour[number as usize % 60] = minute;
        while self.hours.len() > hours_kept {
            // Hours that lie ahead were timed by a wrong clock, and go once they are the furthest.
            let ends = [self.hours.get_min(), self.hours.get_max()].into_iter().flatten();
            let furthest = ends.map(|(hour, _)| *hour).max_by_key(|it| it.abs_diff(number / 60));
            self.hours.remove(&furthest.expect("there are hours"));
        }
    }

    pub fn record_startup(&mut self, took: Duration) {
        if self.startups.len() == STARTUPS_KEPT {
            self.startups.pop_front();
        }
        self.startups.push_back(took);
    }

    /// The lower median, since a first start also pulls and fetches.
    pub fn usual_startup(&self) -> Option<Duration> {
        let mut sorted = Vec::from(self.startups.clone());
        sorted.sort();
        sorted.get(sorted.len().checked_sub(1)? / 2).copied()
    }

    pub fn slowest_startup(&self) -> Option<Duration> {
        self.startups.iter().max().copied()
    }
}

impl State {
    pub(super) fn record_startup(&mut self, key: &Key, took: Duration) {
        let deployment = &self.deployments[key];
        let template = deployment.version.template;
        let is_first_of_an_update = deployment.fallback().is_some_and(|it| it.template != template)
            && self
                .replicas_of(deployment)
                .all(|it| it.template != template || it.stage == Stage::Starting);
        let past = &mut self.deployment_mut(key).past;
        if is_first_of_an_update {
            past.startups.clear();
        }
        past.record_startup(took);
    }

    pub(super) fn remember(&mut self, Remembered { deployment, minutes, learned }: Remembered) {
        if !self.deployments.contains_key(&deployment) {
            return;
        }
        let fair_share = HISTORY_HOURS_PER_CLUSTER / self.deployments.len();
        let hours_kept = fair_share.clamp(1, HISTORY_HOURS_PER_DEPLOYMENT);
        let past = &mut self.deployment_mut(&deployment).past;
        for (number, minute) in minutes {
            past.record_minute(number, minute, hours_kept);
        }
        if learned.is_some() {
            past.learned = learned;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy() -> Minute {
        Minute { requests: Level::of(Some(1.0)), ..Minute::default() }
    }

    #[test]
    fn a_level_tells_zero_from_unknown_and_keeps_three_digits() {
        assert_eq!([None, Some(0.0)].map(|value| Level::of(value).get()), [None, Some(0.0)]);
        for value in [1.0 / 60.0, 0.6, 160.0, 1e10] {
            let kept = Level::of(Some(value)).get().unwrap();
            assert!((kept / value - 1.0).abs() < 3e-4, "{value} became {kept}");
        }
    }

    #[test]
    fn history_is_bounded_and_outlives_a_clock_that_was_years_ahead() {
        let mut past = Past::default();
        (0..180).for_each(|number| past.record_minute(number, busy(), 4));
        past.record_minute(9_000_000, busy(), 4);
        assert_eq!(past.minutes().count(), 181);
        (180..300).for_each(|number| past.record_minute(number, busy(), 4));
        assert!(past.minutes().map(|(number, _)| number).eq(60..300));
    }
}
