//! How many replicas a deployment may have, and what chooses among those counts.
//!
//! A field that cluster version 2 added is left out of the JSON while it is unset, so that a
//! scheduler of version 1 can read every spec that does not use it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CustomMetric, Schedule, Violations};
use crate::ids::Name;
use crate::limits::{
    MAX_INTERVALS_PER_WINDOW, MAX_METRICS_PER_SPEC, MAX_REPLICAS_PER_DEPLOYMENT,
    MAX_SCHEDULES_PER_SPEC, QUEUE_TIME_LIMIT, REPORT_INTERVAL,
};
use crate::units::{Amount, Load, show_duration};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Scaling {
    pub min: u32,
    pub max: u32,
    /// A deploy succeeds with this many ready, and carries on to `min`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required: Option<u32>,
    /// In force unless one of the next two is. See [`Self::policy`].
    pub utilization: Utilization,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<Concurrency>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adaptive: Option<Adaptive>,
    /// As stated. [`Self::predicts`] applies the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predict: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zero: Option<Zero>,
    /// The first that matches wins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub schedules: Vec<Schedule>,
}

impl Default for Scaling {
    fn default() -> Self {
        Self {
            min: 1,
            max: 1,
            required: None,
            utilization: Utilization::default(),
            concurrency: None,
            adaptive: None,
            predict: None,
            zero: None,
            schedules: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy<'a> {
    Utilization(&'a Utilization),
    Concurrency(&'a Concurrency),
    Adaptive(&'a Adaptive),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Utilization {
    /// Target percentages, as stated. [`Self::targets`] applies the defaults.
    pub cpu: Option<u32>,
    pub gpu: Option<u32>,
    /// For each replica.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_per_minute: Option<Amount>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<Name, CustomMetric>,
    pub interval: Duration,
    pub window: Duration,
}

impl Default for Utilization {
    fn default() -> Self {
        Self {
            cpu: None,
            gpu: None,
            requests_per_minute: None,
            metrics: BTreeMap::new(),
            interval: Duration::from_secs(15),
            window: Duration::from_secs(300),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Metric {
    Cpu,
    Gpu,
    RequestsPerMinute,
    Custom(Name),
}

impl Utilization {
    const DEFAULT_TARGET: u32 = 60;

    /// The metrics in force, each with what one replica should carry. Naming any replaces the
    /// defaults.
    pub fn targets(&self, has_gpu: bool) -> impl Iterator<Item = (Metric, Amount)> + Clone {
        let (cpu, gpu) = match (self.cpu, self.gpu, self.requests_per_minute) {
            (None, None, None) if self.metrics.is_empty() => {
                (Some(Self::DEFAULT_TARGET), has_gpu.then_some(Self::DEFAULT_TARGET))
            }
            (cpu, gpu, _) => (cpu, gpu),
        };
        let of_one = |percent| Load::percent(percent).into();
        let built_in = [
            (Metric::Cpu, cpu.map(of_one)),
            (Metric::Gpu, gpu.map(of_one)),
            (Metric::RequestsPerMinute, self.requests_per_minute),
        ];
        (built_in.into_iter().filter_map(|(metric, target)| Some((metric, target?))))
            .chain(self.metrics.iter().map(|(name, it)| (Metric::Custom(name.clone()), it.target)))
    }
}

/// Thresholds are shares of all the replicas' slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Concurrency {
    pub up: Amount,
    pub down: Amount,
    pub up_delay: Duration,
    pub down_delay: Duration,
}

impl Default for Concurrency {
    fn default() -> Self {
        let (up_delay, down_delay) = (Duration::from_secs(60), Duration::from_secs(30 * 60));
        Self { up: Amount(750), down: Amount(750), up_delay, down_delay }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Adaptive {
    /// The percentage of requests that may wait for longer than `wait`.
    pub late: Amount,
    pub wait: Duration,
}

impl Default for Adaptive {
    fn default() -> Self {
        Self { late: Amount::ONE, wait: Duration::from_secs(1) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Zero {
    pub initial: u32,
    /// As stated. [`Scaling::rest_timers`] applies the defaults.
    pub min_uptime: Option<Duration>,
    pub idle: Option<Duration>,
    pub cold: Cold,
}

impl Default for Zero {
    fn default() -> Self {
        Self { initial: 1, min_uptime: None, idle: None, cold: Cold::Hold }
    }
}

/// What becomes of a request that finds no replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cold {
    #[default]
    Hold,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RestTimers {
    pub min_uptime: Duration,
    pub idle: Duration,
}

impl Scaling {
    pub fn policy(&self) -> Policy<'_> {
        match (&self.concurrency, &self.adaptive) {
            (Some(rule), _) => Policy::Concurrency(rule),
            (_, Some(goal)) => Policy::Adaptive(goal),
            _ => Policy::Utilization(&self.utilization),
        }
    }

    pub fn predicts(&self) -> bool {
        self.predict.unwrap_or(self.concurrency.is_some())
    }

    /// The concurrency limit of a replica whose template states none.
    pub fn implied_limit(&self) -> Option<u32> {
        self.concurrency.map(|_| 1)
    }

    /// The lowest min and the highest max, over all times of the week.
    pub fn widest_bounds(&self) -> (u32, u32) {
        let mins = self.schedules.iter().filter_map(|schedule| schedule.min);
        let maxes = self.schedules.iter().filter_map(|schedule| schedule.max);
        (mins.fold(self.min, u32::min), maxes.fold(self.max, u32::max))
    }

    /// How it behaves at zero, if it can ever be there.
    pub fn at_zero(&self) -> Option<Zero> {
        (self.widest_bounds().0 == 0).then(|| self.zero.unwrap_or_default())
    }

    /// The fewest replicas with which a deploy can succeed, at whatever time.
    pub fn required_count(&self) -> u32 {
        self.widest_bounds().0.min(self.required.unwrap_or(u32::MAX))
    }

    pub fn rest_timers(&self) -> RestTimers {
        let Zero { min_uptime, idle, .. } = self.zero.unwrap_or_default();
        let usual = self.concurrency.map_or((HOUR, HOUR), |it| (Duration::ZERO, it.down_delay));
        RestTimers { min_uptime: min_uptime.unwrap_or(usual.0), idle: idle.unwrap_or(usual.1) }
    }

    /// The cluster version from which every scheduler treats it alike.
    pub fn since_version(&self) -> u32 {
        let Utilization { cpu, gpu, interval, window, .. } = self.utilization;
        let utilization = Utilization { cpu, gpu, interval, window, ..Utilization::default() };
        let first = Self { min: self.min.max(1), max: self.max, utilization, ..Self::default() };
        if *self == first { 1 } else { 2 }
    }

    pub(super) fn check(&self, has_gpu: bool, found: &mut Violations) {
        self.check_counts(found);
        self.utilization.check(has_gpu, found);
        self.concurrency.iter().for_each(|rule| rule.check(found));
        self.adaptive.iter().for_each(|goal| goal.check(found));
        let stated = [
            ("utilization", self.utilization != Utilization::default()),
            ("concurrency", self.concurrency.is_some()),
            ("adaptive", self.adaptive.is_some()),
        ];
        let mut policies = stated.into_iter().filter_map(|(key, is)| is.then_some(key));
        if let (Some(first), Some(second)) = (policies.next(), policies.next()) {
            found.require(false, &["scaling", second], SecondPolicy(first));
        }
        found.require(
            self.adaptive.is_none() || self.predict.is_none(),
            &["scaling", "predict"],
            "adaptive makes its own forecast: remove this",
        );
        self.zero.iter().for_each(|zero| zero.check(self, found));
        let (count, path) = (self.schedules.len(), ["scaling", "schedules"]);
        found.require_at_most(MAX_SCHEDULES_PER_SPEC, count, "schedules", &path);
        super::schedule::check_all(self, found);
    }

    fn check_counts(&self, found: &mut Violations) {
        let Self { min, max, required, .. } = *self;
        let scheduled = self.schedules.iter().filter_map(|schedule| schedule.min).max();
        if min > max {
            let message = format!("{max} is below min ({min}): raise max or lower min");
            found.require(false, &["scaling", "max"], message);
        } else if let Some(scheduled) = scheduled.filter(|scheduled| *scheduled > max) {
            let message = format!("{max} is below a schedule's min ({scheduled}): raise max");
            found.require(false, &["scaling", "max"], message);
        } else {
            let key = if min > MAX_REPLICAS_PER_DEPLOYMENT { "min" } else { "max" };
            found.require_from_one_to(MAX_REPLICAS_PER_DEPLOYMENT, Some(max), &["scaling", key]);
        }
        found.require(
            required.is_none_or(|required| (1..=min).contains(&required)),
            &["scaling", "required"],
            format_args!("must be from 1 to min ({min})"),
        );
    }
}

/// The refusal of a policy that follows this one.
pub struct SecondPolicy(pub &'static str);

impl fmt::Display for SecondPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a deployment has one policy: remove this, or remove scaling.{}", self.0)
    }
}

impl Utilization {
    fn check(&self, has_gpu: bool, found: &mut Violations) {
        let path = |key| ["scaling", "utilization", key];
        let Self { cpu, gpu, requests_per_minute, interval, window, .. } = *self;
        found.require_from_one_to(100, cpu, &path("cpu"));
        found.require_from_one_to(100, gpu, &path("gpu"));
        found.require(
            has_gpu || gpu.is_none(),
            &path("gpu"),
            "the replicas have no GPU: add resources.gpu or remove this target",
        );
        let is_positive = requests_per_minute != Some(Amount(0));
        found.require(is_positive, &path("requestsPerMinute"), "must be more than 0");
        found.require(
            (REPORT_INTERVAL..=HOUR).contains(&interval),
            &path("interval"),
            "must be from 1s to 1h",
        );
        found.require(window >= interval, &path("window"), "must be at least as long as interval");
        found.require(
            interval.is_zero() || window <= interval.saturating_mul(MAX_INTERVALS_PER_WINDOW),
            &path("window"),
            format_args!(
                "can span {MAX_INTERVALS_PER_WINDOW} intervals: shorten it or lengthen interval"
            ),
        );
        found.require_at_most(
            MAX_METRICS_PER_SPEC,
            self.metrics.len(),
            "metrics",
            &path("metrics"),
        );
        for (name, metric) in self.metrics.iter().take(MAX_METRICS_PER_SPEC) {
            metric.check(name, found);
        }
    }
}

impl Concurrency {
    fn check(&self, found: &mut Violations) {
        let path = |key| ["scaling", "concurrency", key];
        let Self { up, down, up_delay, down_delay } = *self;
        found.require(up <= Amount::ONE, &path("up"), "must be from 0 to 1");
        found.require(down <= Amount::ONE, &path("down"), "must be from 0 to 1");
        found.require(
            up >= down || down > Amount::ONE,
            &path("up"),
            format_args!("{up} is below down ({down}): raise up or lower down"),
        );
        let (up_shown, down_shown) = (show_duration(up_delay), show_duration(down_delay));
        found.require(
            up_delay <= down_delay,
            &path("upDelay"),
            format_args!(
                "{up_shown} is above downDelay ({down_shown}): shorten it or lengthen downDelay"
            ),
        );
    }
}

impl Adaptive {
    fn check(&self, found: &mut Violations) {
        let path = |key| ["scaling", "adaptive", key];
        let is_sensible = (Amount(1)..=Amount::whole(50)).contains(&self.late);
        found.require(is_sensible, &path("late"), "must be from 0.001% to 50%");
        found.require(
            (Duration::from_millis(1)..QUEUE_TIME_LIMIT).contains(&self.wait),
            &path("wait"),
            format_args!(
                "must be at least 1ms and under {}, for which a request can be queued",
                show_duration(QUEUE_TIME_LIMIT)
            ),
        );
    }
}

impl Zero {
    fn check(&self, scaling: &Scaling, found: &mut Violations) {
        found.require(
            scaling.at_zero().is_some(),
            &["scaling", "zero"],
            "has no effect unless min is 0: set that, or remove this",
        );
        found.require(
            (1..=scaling.max.max(1)).contains(&self.initial),
            &["scaling", "zero", "initial"],
            format_args!("must be from 1 to max ({})", scaling.max),
        );
    }
}
