//! A deployment's recent load: each second's totals, averaged by interval.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use berth_model::ids::Name;
use berth_model::limits::{REPORT_INTERVAL, SUSPECT_AFTER};
use berth_model::spec::{Metric, MetricSource, Utilization};
use berth_model::units::{Amount, Timestamp};

use super::{Sample, Subject, Total};

/// Seconds are sampled by a timer, so spans are compared to the nearest one.
pub const JITTER: Duration = Duration::from_millis(500);

/// Kept whether or not they are in force, so that naming one finds its window full.
const BUILT_IN: [Metric; 3] = [Metric::Cpu, Metric::Gpu, Metric::RequestsPerMinute];

#[derive(Clone, Debug)]
pub struct Interval {
    pub start: Timestamp,
    pub end: Timestamp,
    totals: Vec<(Metric, Total)>,
}

#[derive(Clone, Debug)]
pub struct Meter {
    open_since: Timestamp,
    open: Vec<(Metric, Seconds)>,
    closed: VecDeque<Interval>,
    /// Each custom metric's source, and since when its values have come from there.
    sources: BTreeMap<Name, (MetricSource, Timestamp)>,
}

/// Sums and counts.
#[derive(Clone, Copy, Debug, Default)]
struct Seconds {
    all: (u64, u32),
    complete: (u64, u32),
}

impl Meter {
    pub fn new(now: Timestamp, rule: &Utilization) -> Self {
        let sources =
            rule.metrics.iter().map(|(name, it)| (name.clone(), (it.source.clone(), now)));
        Self {
            open_since: now,
            open: Vec::new(),
            closed: VecDeque::new(),
            sources: sources.collect(),
        }
    }

    /// Unknown for a custom metric that has been given another source since.
    pub fn total(&self, interval: &Interval, metric: &Metric, rule: &Utilization) -> Total {
        let is_alike = |name| {
            (self.sources.get(name).zip(rule.metrics.get(name))).is_some_and(
                |((source, since), it)| *source == it.source && *since <= interval.start,
            )
        };
        let total = interval.totals.iter().find(|(each, _)| each == metric).map(|it| it.1);
        total
            .filter(|_| !matches!(metric, Metric::Custom(name) if !is_alike(name)))
            .unwrap_or_default()
    }

    /// Whether CPU or GPU use in the latest interval called for more than one replica.
    pub fn overfills_one(&self, subject: &Subject) -> bool {
        let rule = &subject.scaling.utilization;
        let mut uses =
            rule.targets(subject.has_gpu).filter(|(it, _)| matches!(it, Metric::Cpu | Metric::Gpu));
        self.closed.back().is_some_and(|latest| {
            uses.any(|(it, target)| self.total(latest, &it, rule).amount > target)
        })
    }

    fn follow_sources(&mut self, now: Timestamp, rule: &Utilization) {
        self.sources
            .retain(|name, it| rule.metrics.get(name).is_some_and(|now| now.source == it.0));
        for (name, metric) in &rule.metrics {
            // Replicas go on reporting the earlier series for a moment.
            let is_scraped = matches!(metric.source, MetricSource::Replica(_));
            let since = if is_scraped { now + SUSPECT_AFTER } else { now };
            self.sources.entry(name.clone()).or_insert_with(|| (metric.source.clone(), since));
        }
    }

    /// Returns whether this second ended an interval.
    pub fn record(&mut self, now: Timestamp, sample: &Sample, rule: &Utilization) -> bool {
        self.follow_sources(now, rule);
        if self.open.is_empty() {
            let custom = rule.metrics.keys().cloned().map(Metric::Custom);
            self.open.extend(BUILT_IN.into_iter().chain(custom).map(|it| (it, Seconds::default())));
        }
        for (metric, seconds) in &mut self.open {
            seconds.add(sample.total(metric));
        }
        let span = now.since(self.open_since);
        if span + JITTER < rule.interval {
            return false;
        }
        let start = std::mem::replace(&mut self.open_since, now);
        let totals = self.open.drain(..).map(|(metric, seconds)| (metric, seconds.mean(span)));
        self.closed.push_back(Interval { start, end: now, totals: totals.collect() });
        let kept = self.window(rule).count();
        self.closed.drain(..self.closed.len() - kept);
        true
    }

    /// The intervals that reach into the window, newest first.
    pub fn window(&self, rule: &Utilization) -> impl Iterator<Item = &Interval> + Clone {
        let (latest, window) = (self.open_since, rule.window);
        self.closed.iter().rev().take_while(move |each| latest.since(each.end) + JITTER < window)
    }

    /// How much longer `metric` must keep arriving before the whole window is known.
    pub fn unknown_span(&self, rule: &Utilization, metric: &Metric, now: Timestamp) -> Duration {
        // A scheduler that was behind or frozen took no samples, so its window lies in the past.
        if now.since(self.open_since) > rule.interval + 2 * REPORT_INTERVAL {
            return rule.window;
        }
        let known =
            self.window(rule).take_while(|interval| self.total(interval, metric, rule).complete);
        let covered = known.last().map_or(Duration::ZERO, |last| self.open_since.since(last.start));
        if covered + JITTER >= rule.window { Duration::ZERO } else { rule.window - covered }
    }
}

impl Seconds {
    fn add(&mut self, second: Total) {
        let more = |(sum, count): (u64, u32)| (sum.saturating_add(second.amount.0), count + 1);
        self.all = more(self.all);
        if second.complete {
            self.complete = more(self.complete);
        }
    }

    /// A few incomplete seconds, as when a replica has just become ready, neither spoil an
    /// interval nor pull its mean down.
    fn mean(self, span: Duration) -> Total {
        let mean = |(sum, count): (u64, u32)| sum.checked_div(count.into()).unwrap_or(0);
        Total {
            amount: Amount(mean(self.all).max(mean(self.complete))),
            complete: REPORT_INTERVAL * 2 * self.complete.1 + JITTER >= span,
        }
    }
}
