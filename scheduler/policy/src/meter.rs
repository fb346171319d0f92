//! A deployment's recent load: each second's sum over its replicas, averaged by interval.

use std::collections::VecDeque;
use std::time::Duration;

use berth_model::limits::REPORT_INTERVAL;
use berth_model::spec::{Metric, Utilization};
use berth_model::units::{Load, Timestamp};

/// Seconds are sampled by a timer, so spans are compared to the nearest one.
const JITTER: Duration = Duration::from_millis(500);

/// Utilization summed over replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Total {
    pub load: Load,
    /// If not, some readings were missing and `load` is only a lower bound.
    pub complete: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub start: Timestamp,
    pub end: Timestamp,
    cpu: Total,
    gpu: Total,
}

impl Interval {
    pub fn total(&self, metric: Metric) -> Total {
        match metric {
            Metric::Cpu => self.cpu,
            Metric::Gpu => self.gpu,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Meter {
    open_since: Timestamp,
    cpu: Vec<Total>,
    gpu: Vec<Total>,
    closed: VecDeque<Interval>,
}

impl Meter {
    pub fn new(now: Timestamp) -> Self {
        Self { open_since: now, cpu: Vec::new(), gpu: Vec::new(), closed: VecDeque::new() }
    }

    /// Returns whether this second ended an interval.
    pub fn record(&mut self, now: Timestamp, cpu: Total, gpu: Total, rule: &Utilization) -> bool {
        self.cpu.push(cpu);
        self.gpu.push(gpu);
        let span = now.since(self.open_since);
        if span + JITTER < rule.interval {
            return false;
        }
        let start = std::mem::replace(&mut self.open_since, now);
        let (cpu, gpu) = (close(&mut self.cpu, span), close(&mut self.gpu, span));
        self.closed.push_back(Interval { start, end: now, cpu, gpu });
        let kept = self.window(rule).count();
        self.closed.drain(..self.closed.len() - kept);
        true
    }

    /// The intervals that reach into the window, newest first.
    pub fn window(&self, rule: &Utilization) -> impl Iterator<Item = &Interval> + Clone {
        let (latest, window) = (self.open_since, rule.window);
        self.closed.iter().rev().take_while(move |each| latest.since(each.end) + JITTER < window)
    }

    /// How much longer every reading must keep arriving before the whole window is known.
    pub fn unknown_span(&self, rule: &Utilization, has_gpu: bool, now: Timestamp) -> Duration {
        // A scheduler that was behind or frozen took no samples, so its window lies in the past.
        if now.since(self.open_since) > rule.interval + 2 * REPORT_INTERVAL {
            return rule.window;
        }
        let known = self.window(rule).take_while(|interval| {
            rule.targets(has_gpu).all(|(metric, _)| interval.total(metric).complete)
        });
        let covered = known.last().map_or(Duration::ZERO, |last| self.open_since.since(last.start));
        if covered + JITTER >= rule.window { Duration::ZERO } else { rule.window - covered }
    }
}

/// A few incomplete seconds, as when a replica has just become ready, neither spoil an interval
/// nor pull its mean down.
fn close(seconds: &mut Vec<Total>, span: Duration) -> Total {
    let complete = || seconds.iter().filter(|second| second.complete).map(|second| second.load);
    let at_least = Load::mean(seconds.iter().map(|second| second.load));
    let total = Total {
        load: at_least.max(Load::mean(complete())).unwrap_or_default(),
        complete: REPORT_INTERVAL * 2 * complete().count() as u32 + JITTER >= span,
    };
    seconds.clear();
    total
}
