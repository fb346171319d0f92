//! Reads `scaling`.

use berth_model::spec::{
    Adaptive, Concurrency, Day, Scaling, Schedule, SecondPolicy, TimeOfDay, Utilization, Zero,
};

use super::Reader;
use crate::tree::{Node, Value};
use crate::{calendar, values};

const POLICIES: [&str; 3] = ["utilization", "concurrency", "adaptive"];
const SCHEDULE: &str = "{days: [mon, fri], from: \"09:00\", to: \"18:00\", min: 4}";

impl<'a> Reader<'a, '_> {
    pub(super) fn scaling(&mut self) -> Scaling {
        let default = Scaling::default();
        self.section("scaling");
        let min = self.value("scaling.min", values::count).unwrap_or(default.min);
        let schedules = self.items("scaling.schedules", SCHEDULE, Self::schedule);
        let least_max =
            schedules.iter().filter_map(|it| it.min).fold(default.max.max(min), u32::max);
        let policy = self.only_policy();
        Scaling {
            min,
            max: self.value("scaling.max", values::count).unwrap_or(least_max),
            required: self.value("scaling.required", values::count),
            utilization: if policy == "utilization" {
                self.utilization()
            } else {
                default.utilization
            },
            concurrency: (policy == "concurrency").then(|| self.concurrency()),
            adaptive: (policy == "adaptive").then(|| self.adaptive()),
            predict: self.predict(policy),
            zero: self.find("scaling.zero").map(|_| self.zero()),
            schedules,
        }
    }

    /// The first that is written. Any other is refused.
    fn only_policy(&mut self) -> &'static str {
        let entries = self.find("scaling").map_or(&[][..], Node::entries);
        let written = entries.iter().filter(|entry| !entry.node.is_null());
        let mut policies =
            written.filter_map(|it| POLICIES.into_iter().find(|key| **key == *it.key));
        let first = policies.next().unwrap_or(POLICIES[0]);
        for other in policies {
            self.refuse(&format!("scaling.{other}"), &SecondPolicy(first).to_string());
        }
        first
    }

    /// It reads as well beside the policy as inside it.
    fn predict(&mut self, policy: &str) -> Option<bool> {
        let inner = format!("scaling.{policy}.predict");
        match (self.value("scaling.predict", values::switch), policy) {
            (beside, "adaptive") => beside,
            (None, _) => self.value(&inner, values::switch),
            (beside, _) => {
                if self.find(&inner).is_some() {
                    self.refuse(&inner, "is also set as scaling.predict: remove one");
                }
                beside
            }
        }
    }

    fn utilization(&mut self) -> Utilization {
        let Utilization { interval, window, .. } = Utilization::default();
        self.section("scaling.utilization");
        Utilization {
            cpu: self.value("scaling.utilization.cpu", values::percent),
            gpu: self.value("scaling.utilization.gpu", values::percent),
            requests_per_minute: self
                .value("scaling.utilization.requestsPerMinute", values::amount),
            metrics: self.metrics(),
            interval: self
                .value("scaling.utilization.interval", values::duration)
                .unwrap_or(interval),
            window: self.value("scaling.utilization.window", values::duration).unwrap_or(window),
        }
    }

    fn concurrency(&mut self) -> Concurrency {
        let Concurrency { up, down, up_delay, down_delay } = Concurrency::default();
        self.section("scaling.concurrency");
        let path = |key| format!("scaling.concurrency.{key}");
        Concurrency {
            up: self.value(&path("up"), values::fraction).unwrap_or(up),
            down: self.value(&path("down"), values::fraction).unwrap_or(down),
            up_delay: self.value(&path("upDelay"), values::duration).unwrap_or(up_delay),
            down_delay: self.value(&path("downDelay"), values::duration).unwrap_or(down_delay),
        }
    }

    fn adaptive(&mut self) -> Adaptive {
        let Adaptive { late, wait } = Adaptive::default();
        self.section("scaling.adaptive");
        Adaptive {
            late: self.value("scaling.adaptive.late", values::marked_percent).unwrap_or(late),
            wait: self.value("scaling.adaptive.wait", values::duration).unwrap_or(wait),
        }
    }

    fn zero(&mut self) -> Zero {
        let Zero { initial, cold, .. } = Zero::default();
        self.section("scaling.zero");
        Zero {
            initial: self.value("scaling.zero.initial", values::count).unwrap_or(initial),
            min_uptime: self.value("scaling.zero.minUptime", values::duration),
            idle: self.value("scaling.zero.idle", values::duration),
            cold: self.value("scaling.zero.cold", values::cold).unwrap_or(cold),
        }
    }

    fn schedule(&mut self, place: &str, node: &'a Node) -> Result<Schedule, String> {
        if !matches!(node.value, Value::Map(_)) {
            return Err(format!("write each schedule like {SCHEDULE}"));
        }
        self.check_keys("scaling.schedules", node);
        Ok(self.within(place, node, |it| Schedule {
            days: it.value("days", calendar::days).unwrap_or(Day::ALL.into()),
            from: it.value("from", calendar::time_of_day).unwrap_or(TimeOfDay(0)),
            to: it.value("to", calendar::time_of_day).unwrap_or(TimeOfDay::END),
            time_zone: it.value("timeZone", calendar::time_zone).unwrap_or("UTC".into()),
            min: it.value("min", values::count),
            max: it.value("max", values::count),
        }))
    }
}

/// Whether the rule that is broken at `path` also rests on the value at `other`.
pub(super) fn rests_on(path: &str, other: &str) -> bool {
    let is_bound =
        ["scaling.min", "scaling.max"].contains(&other) || other.starts_with("scaling.schedules");
    match path.strip_prefix("scaling.") {
        Some("utilization.window") => other == "scaling.utilization.interval",
        Some("concurrency.up") => other == "scaling.concurrency.down",
        Some("concurrency.upDelay") => other == "scaling.concurrency.downDelay",
        Some("zero" | "zero.initial" | "required") => is_bound,
        Some(rest) if rest.starts_with("schedules.") => {
            other == "scaling.min" || other.strip_prefix(path).is_some_and(|it| it.starts_with('.'))
        }
        _ => false,
    }
}
