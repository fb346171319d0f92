//! Replays a load through the [`Scaler`] that schedulers use, against a model of the replicas.

mod arrivals;
mod deadline;
mod deployment;
mod measure;
mod queue;
mod rivals;
mod search;
#[cfg(test)]
mod tests;

use std::time::Duration;

use berth_model::spec::{Adaptive, Cold, Scaling};

pub use self::arrivals::Arrivals;
use self::deadline::Deadline;
use self::deployment::Deployment;
pub use self::measure::{Given, Measurement, measure};
use self::queue::Queue;
pub use self::rivals::Rival;
pub use self::search::{Candidate, Range, search};
use crate::{Flow, Scaler};

/// How one replica serves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Server {
    /// How many requests it runs at once at full speed. At least 1.
    pub slots: f64,
    /// Its concurrency limit, which is what the scaler is told.
    pub limit: Option<u32>,
    pub service: Duration,
    pub startup: Duration,
    /// What it reads with every slot busy, where 1 is 100%.
    pub cpu: Option<f64>,
    pub gpu: Option<f64>,
}

impl Server {
    /// Requests a second.
    pub fn capacity(&self) -> f64 {
        self.slots / self.service.as_secs_f64()
    }
}

/// All that stays the same while settings are compared.
#[derive(Clone, Debug)]
pub struct Case {
    pub arrivals: Arrivals,
    pub server: Server,
    /// What counts as late, and how much of it is allowed.
    pub budget: Adaptive,
    /// Seconds at the start that are replayed and not scored.
    pub warm_up: usize,
    /// How many replicas are there at second 0, if that is more than a deploy starts.
    pub first_count: u32,
}

/// Totals over the scored seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    pub requests: f64,
    pub late: f64,
    /// Ready and starting.
    pub replica_seconds: f64,
    /// The replica-seconds that the requests need.
    pub work: f64,
    pub peak: u32,
    pub starts: u64,
}

impl Score {
    pub fn replica_hours(&self) -> f64 {
        self.replica_seconds / 3600.0
    }

    /// As a share of the work, unless that was more than the replicas could do.
    pub fn idle_percent(&self) -> Option<f64> {
        (self.work > 0.0 && self.work <= self.replica_seconds)
            .then(|| 100.0 * (self.replica_seconds / self.work - 1.0))
    }

    pub fn late_percent(&self) -> Option<f64> {
        (self.requests > 0.0).then(|| 100.0 * self.late / self.requests)
    }

    pub fn keeps(&self, budget: &Adaptive) -> bool {
        self.late_percent().is_none_or(|late| late <= budget.late.as_f64())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub score: Score,
    /// The count at second 0, and each change with its second.
    pub timeline: Vec<(usize, u32)>,
    /// By when they arrived, whether scored or not.
    pub late_by_minute: Vec<f64>,
}

impl Case {
    pub fn is_scored(&self, second: usize) -> bool {
        second >= self.warm_up && self.arrivals.is_known(second)
    }

    /// The arrivals of each scored second.
    pub fn scored(&self) -> impl Iterator<Item = u32> {
        let all = self.arrivals.counts().iter().enumerate();
        all.filter(|(second, _)| self.is_scored(*second)).map(|(_, count)| *count)
    }

    pub fn replay(&self, scaling: &Scaling) -> Outcome {
        self.replay_until(scaling, |_| false)
    }

    /// `None`, and sooner, if it misses the budget.
    fn within_budget(&self, scaling: Scaling) -> Option<Candidate> {
        let requests = self.scored().map(u64::from).sum::<u64>() as f64;
        let has_missed = |so_far: &Score| !Score { requests, ..*so_far }.keeps(&self.budget);
        let score = self.replay_until(&scaling, has_missed).score;
        (!has_missed(&score)).then_some((scaling, score))
    }

    fn replay_until(&self, scaling: &Scaling, has_seen_enough: impl Fn(&Score) -> bool) -> Outcome {
        let mut deployment = Deployment::new(scaling, self);
        let (mut scaler, mut queue) = (Scaler::default(), Queue::new(&self.server));
        let mut scored = Deadline::new(self.budget.wait);
        // The policy is told of what is late by its own terms, whatever it is scored by.
        let mut reported = scaling.adaptive.map(|goal| Deadline::new(goal.wait));
        let rejects = scaling.at_zero().is_some_and(|zero| zero.cold == Cold::Reject);
        let mut outcome = Outcome::default();
        let Outcome { score, timeline, late_by_minute } = &mut outcome;
        for (second, &arrived) in self.arrivals.counts().iter().enumerate() {
            if second % 60 == 0 {
                if has_seen_enough(score) {
                    break;
                }
                late_by_minute.push(0.0);
            }
            let started = deployment.begin(second, &mut scaler);
            let (desired, ready) = (deployment.desired(), deployment.ready());
            if timeline.last().is_none_or(|(_, last)| *last != desired) {
                timeline.push((second, desired));
            }

            let refused = if rejects && ready == 0 { arrived } else { 0 };
            let served = queue.serve(arrived - refused, ready);
            let late_by = |deadline: &mut Deadline| {
                deadline.passed(arrived - refused, served.waiting) + f64::from(refused)
            };
            let late = late_by(&mut scored);
            deployment.observe(Flow {
                arrived: arrived.into(),
                finished: served.finished,
                late: reported.as_mut().map_or(late, late_by),
                running: served.running,
                waiting: served.waiting,
                waiting_now: served.waiting,
                complete: true,
            });

            let arrived_at = second.saturating_sub(self.budget.wait.as_secs() as usize);
            late_by_minute[arrived_at / 60] += late - f64::from(refused);
            late_by_minute[second / 60] += f64::from(refused);
            if self.is_scored(second) {
                score.requests += f64::from(arrived);
                score.late += late;
                score.replica_seconds += f64::from(desired);
                score.peak = score.peak.max(desired);
                score.starts += u64::from(started);
            }
        }
        score.work = score.requests / self.server.capacity();
        outcome
    }
}

/// Finds the last of `0..count` for which `attempt` gives something, if all before it do too.
fn last_to_succeed<T>(count: u32, mut attempt: impl FnMut(u32) -> Option<T>) -> Option<T> {
    let (mut untried, mut found) = (0..count, None);
    while !untried.is_empty() {
        let middle = untried.start.midpoint(untried.end);
        match attempt(middle) {
            Some(result) => (untried.start, found) = (middle + 1, Some(result)),
            None => untried.end = middle,
        }
    }
    found
}
