//! Looks for the settings that would have cost least within the late budget.

use std::time::Duration;

use berth_model::spec::{Adaptive, Cold, Concurrency, Metric, Scaling, Zero};
use berth_model::units::Amount;
use rayon::prelude::*;

use super::rivals::smallest_fleet;
use super::{Case, Measurement, Score, last_to_succeed};

/// Targets are tried in steps of this share of a full replica.
const STEP: f64 = 0.05;
const STEPS: u32 = 19;
const WINDOW_MINUTES: [u64; 3] = [1, 5, 20];
/// Up and down, in seconds.
const DELAYS: [(u64, u64); 2] = [(15, 300), (60, 1800)];
/// Adaptive may overshoot its own budget a little, so smaller shares of it are tried too.
const BUDGET_SHARES: [f64; 3] = [0.5, 0.8, 1.0];
/// A higher min is tried at the load of these percentiles of the minutes.
const MIN_PERCENTILES: [usize; 2] = [50, 90];
const IDLE_MINUTES: [u64; 3] = [5, 15, 60];
/// Zero is tried if this share of the time lies in silences that outlast the least idle time.
const SILENT_SHARE: f64 = 0.05;

pub type Candidate = (Scaling, Score);

/// What every candidate keeps to.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub min: u32,
    pub max: u32,
    pub cold: Cold,
}

/// A policy with all but its target chosen.
#[derive(Clone, Copy, Debug)]
enum Shape {
    Adaptive,
    Utilization { window: Duration },
    Concurrency { up_delay: Duration, down_delay: Duration },
}

/// A shape at the highest target that keeps the budget.
#[derive(Clone, Debug)]
struct Tuned {
    shape: Shape,
    step: u32,
    found: Candidate,
}

/// The cheapest of each kind that keeps the budget, cheapest first.
pub fn search(measured: &Measurement, range: Range) -> Vec<Candidate> {
    let (case, min) = (&measured.case, range.min.max(1));
    let bounded = |min| Scaling { min, max: range.max, ..Scaling::default() };
    let windows = WINDOW_MINUTES.map(|it| Shape::Utilization { window: Duration::from_mins(it) });
    let delays = DELAYS.map(|(up, down)| Shape::Concurrency {
        up_delay: Duration::from_secs(up),
        down_delay: Duration::from_secs(down),
    });
    // Without a limit, concurrency scaling would bring in one of 1.
    let delays = &delays[..if case.server.limit.is_some() { delays.len() } else { 0 }];
    let higher_mins = higher_mins(case, min, range.max);
    let kinds = [&[Shape::Adaptive][..], &windows, delays];
    let tuned = kinds.par_iter().filter_map(|shapes| {
        let best = cheapest(shapes.par_iter().map(|it| it.tune(measured, &bounded(min), 0)));
        // Only the best shape goes on. A higher min pays only if it allows a higher target.
        let (shape, from) =
            best.as_ref().map_or((*shapes.last()?, 0), |it| (it.shape, it.step + 1));
        let raised = higher_mins.par_iter().map(|min| shape.tune(measured, &bounded(*min), from));
        cheapest(rayon::iter::once(best).chain(raised))
    });
    let mut tuned: Vec<_> = tuned.collect();
    if range.min == 0 && has_long_silences(case) {
        let best = cheapest(tuned.par_iter().cloned().map(Some));
        tuned.extend(best.and_then(|best| with_zero(measured, best.shape, range)));
    }
    let scaling = tuned.into_iter().map(|it| it.found).filter(|(it, _)| it.min < it.max);
    let mut all: Vec<_> = smallest_fleet(case, min, range.max).into_iter().chain(scaling).collect();
    all.sort_by(by_cost);
    all
}

fn by_cost((_, one): &Candidate, (_, other): &Candidate) -> std::cmp::Ordering {
    one.replica_seconds.total_cmp(&other.replica_seconds)
}

fn cheapest(tries: impl ParallelIterator<Item = Option<Tuned>>) -> Option<Tuned> {
    tries.collect::<Vec<_>>().into_iter().flatten().min_by(|a, b| by_cost(&a.found, &b.found))
}

impl Shape {
    /// Tries the steps from `from` up.
    fn tune(self, measured: &Measurement, base: &Scaling, from: u32) -> Option<Tuned> {
        let steps = if let Self::Adaptive = self { BUDGET_SHARES.len() as u32 } else { STEPS };
        last_to_succeed(steps - from, |above| {
            let step = from + above;
            let found = measured.case.within_budget(self.at(step, measured, base.clone()))?;
            Some(Tuned { shape: self, step, found })
        })
    }

    /// A higher step runs replicas busier.
    fn at(self, step: u32, measured: &Measurement, mut scaling: Scaling) -> Scaling {
        let (Case { server, budget, .. }, busy) = (&measured.case, f64::from(step + 1) * STEP);
        let positive = |number| Amount::of(number).max(Amount(1));
        match self {
            Self::Adaptive => {
                let late = positive(budget.late.as_f64() * BUDGET_SHARES[step as usize]);
                scaling.adaptive = Some(Adaptive { late, ..*budget });
            }
            Self::Utilization { window } => {
                // Prediction is what wakes it before the first request of the day.
                scaling.predict = scaling.zero.map(|_| true);
                let rule = &mut scaling.utilization;
                let percent = |full: f64| Some(((100.0 * full * busy).round() as u32).max(1));
                let rate = 60.0 * server.capacity() * busy;
                rule.window = window;
                match measured.signal {
                    Some((Metric::Gpu, full)) => rule.gpu = percent(full),
                    Some((_, full)) => rule.cpu = percent(full),
                    None if rate < 20.0 => rule.requests_per_minute = Some(positive(rate)),
                    None => rule.requests_per_minute = Some(positive(rate.round())),
                }
            }
            Self::Concurrency { up_delay, down_delay } => {
                let up = positive(busy * server.slots / f64::from(server.limit.unwrap_or(1)));
                scaling.concurrency = Some(Concurrency { up, down: up, up_delay, down_delay });
            }
        }
        scaling
    }
}

fn higher_mins(case: &Case, min: u32, max: u32) -> Vec<u32> {
    let minutes = case.arrivals.counts().chunks(60);
    let mut loads: Vec<u64> = minutes.map(|it| it.iter().copied().map(u64::from).sum()).collect();
    loads.sort_unstable();
    let need = |percentile| loads[loads.len() * percentile / 100] as f64 / 60.0;
    let mut mins =
        MIN_PERCENTILES.map(|it| (1.1 * need(it) / case.server.capacity()).ceil() as u32).to_vec();
    mins.dedup();
    mins.retain(|it| min < *it && *it < max);
    mins
}

fn has_long_silences(case: &Case) -> bool {
    let counts = case.arrivals.counts();
    let silences = counts.split(|count| *count > 0).map(<[u32]>::len);
    let long = silences.filter(|seconds| *seconds as u64 > 60 * IDLE_MINUTES[0]);
    long.sum::<usize>() as f64 >= SILENT_SHARE * counts.len() as f64
}

/// Wakes use up some of the budget, so the target is tuned anew.
fn with_zero(
    measured: &Measurement,
    shape: Shape,
    Range { max, cold, .. }: Range,
) -> Option<Tuned> {
    cheapest(IDLE_MINUTES.par_iter().map(|minutes| {
        let (min_uptime, idle) = (Some(Duration::ZERO), Some(Duration::from_mins(*minutes)));
        let zero = Some(Zero { initial: 1, min_uptime, idle, cold });
        shape.tune(measured, &Scaling { min: 0, max, zero, ..Scaling::default() }, 0)
    }))
}
