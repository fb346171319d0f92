//! Adds replicas ahead of a rise in load that has come at this time of day, or of the week, before.
//!
//! It predicts the rise and not the level. So on a day when the load does not come, the prediction
//! ends with the minutes in which the rise was due.

use std::ops::RangeInclusive;

use berth_model::spec::{CustomMetric, Metric, MetricSource, Policy};
use berth_model::state::{Level, Minute};
use berth_model::units::{Amount, Timestamp, count_of, show_duration};

use super::Subject;

const DAY: u64 = 24 * 60;
/// Each season's length in minutes, how many of them to look back, and its name.
const SEASONS: [(u64, u64, &str); 2] = [(DAY, 7, "on most days"), (7 * DAY, 2, "each week")];
/// What happened once is not expected again.
const LEAST_SEASONS: usize = 2;
/// A rise is measured from the highest of this many minutes before now.
const BASE_MINUTES: u64 = 5;
/// A smaller rise, as a share of its base, is within any policy's headroom.
const LEAST_RISE: f64 = 0.1;

/// How much later than usual a rise may have come last week.
const TOLERANCE_MINUTES: u64 = 30;

type Column = fn(Minute) -> Level;

#[derive(Clone, Debug, Default)]
pub struct Outlook {
    current: Option<Prediction>,
    /// Under utilization, a prediction leaves through the window as a measured demand does.
    lapsed: Option<(Timestamp, u32)>,
    /// When a prediction last ended.
    ended: Option<Timestamp>,
}

#[derive(Clone, Debug)]
struct Prediction {
    count: u32,
    why: String,
    /// Requests or a backlog. An idle replica's own CPU use must not predict its next wake.
    brings_work: bool,
}

impl Outlook {
    pub fn look(&mut self, subject: &Subject) {
        let next = if subject.scaling.predicts() { predict(subject) } else { None };
        if let Some(last) = std::mem::replace(&mut self.current, next) {
            self.ended = self.ended.max(last.brings_work.then_some(subject.now));
            if self.held(subject).is_none_or(|held| held <= last.count) {
                self.lapsed = Some((subject.now, last.count));
            }
        }
    }

    fn held(&self, subject: &Subject) -> Option<u32> {
        let Policy::Utilization(rule) = subject.scaling.policy() else { return None };
        self.lapsed.filter(|(at, _)| subject.now.since(*at) < rule.window).map(|(_, count)| count)
    }

    /// The count that expected load calls for, and why.
    pub fn floor(&self, subject: &Subject) -> Option<(u32, String)> {
        let current = self.current.as_ref().filter(|it| it.brings_work || subject.desired > 0);
        let current = current.map(|it| (it.count, it.why.clone()));
        let held = self.held(subject).filter(|_| subject.desired > 0);
        let held = held.map(|count| (count, format!("{count} were predicted within the window")));
        held.into_iter().chain(current).max_by_key(|it| it.0).filter(|_| subject.scaling.predicts())
    }

    /// The last moment at which load was expected.
    pub fn expected_at(&self, subject: &Subject) -> Option<Timestamp> {
        let at =
            self.current.as_ref().filter(|it| it.brings_work).map(|_| subject.now).or(self.ended);
        at.filter(|_| subject.scaling.predicts())
    }
}

fn predict(subject: &Subject) -> Option<Prediction> {
    let sized_since = subject.past.sized_since.minute();
    let requests = expected(subject, |it| it.requests, 0);
    let (mut wishes, mut brings_work) = (Vec::new(), requests.is_some());
    // Whatever the policy measures, requests need a replica.
    let mut wish = |rise: Option<(f64, &'static str)>, replicas_for_each: f64| {
        wishes.extend(rise.map(|(level, season)| (level * replicas_for_each, season)));
    };
    wish(requests, 0.0);
    match subject.scaling.policy() {
        Policy::Concurrency(rule) if requests.is_some() => {
            let slots = f64::from(subject.limit.unwrap_or(1)) * rule.up.max(Amount(1)).as_f64();
            wish(requests, for_each_request(subject, |it| it.running, 0, |_| 1.0) / slots);
        }
        Policy::Utilization(rule) => {
            for (metric, target) in rule.targets(subject.has_gpu) {
                let sized = |column| expected(subject, column, sized_since);
                match metric {
                    Metric::Cpu | Metric::Gpu => {
                        let column: Column =
                            if metric == Metric::Cpu { |it| it.cpu } else { |it| it.gpu };
                        wish(sized(column), 1.0 / target.as_f64());
                        // Quiet minutes count for little, since an idle replica uses some too.
                        let each = requests
                            .map(|_| for_each_request(subject, column, sized_since, |it| it));
                        wish(requests, each.unwrap_or(0.0) / target.as_f64());
                    }
                    Metric::RequestsPerMinute => wish(requests, 60.0 / target.as_f64()),
                    Metric::Custom(_) => {
                        let rise = sized(|it| it.custom);
                        let is_scraped =
                            |it: &CustomMetric| matches!(it.source, MetricSource::Replica(_));
                        brings_work |= rise.is_some() && !rule.metrics.values().any(is_scraped);
                        wish(rise, 1.0);
                    }
                }
            }
        }
        _ => {}
    }
    let (replicas, season) = wishes.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    // History is rounded, which must not cost a replica.
    let count = ((replicas * 0.999).ceil() as u32).max(1);
    let (needed, lead) = (count_of(count as usize, "replica"), show_duration(subject.lead()));
    Some(Prediction {
        count,
        brings_work,
        why: format!("load rises about now {season}: {needed} within {lead}"),
    })
}

/// The level that `column` should reach before a replica ordered now is ready, if that is a rise.
fn expected(subject: &Subject, column: Column, since: u64) -> Option<(f64, &'static str)> {
    let (now, ready) = (subject.wall.minute(), (subject.wall + subject.lead()).minute());
    let before = now.checked_sub(BASE_MINUTES)?..=now - 1;
    let level = |number: u64| {
        Some(column(subject.past.minute(number))).filter(|it| number >= since && it.get().is_some())
    };
    let rises = SEASONS.iter().filter_map(|&(length, count, name)| {
        let usual = |number: u64| {
            let earlier = (1..=count).filter_map(|ago| level(number.checked_sub(ago * length)?));
            let mut levels: Vec<_> = earlier.collect();
            levels.sort();
            (levels.len() >= LEAST_SEASONS).then(|| levels[(levels.len() - 1) / 2])
        };
        let highest = |minutes: RangeInclusive<u64>| minutes.filter_map(usual).max()?.get();
        let (base, ahead) = (highest(before.clone())?, highest(now..=ready)?);
        // What holds on most days may not hold on this one, as at a weekend.
        let is_day_off = || {
            let last_week =
                (now..=ready + TOLERANCE_MINUTES).filter_map(|it| it.checked_sub(7 * DAY));
            last_week
                .filter_map(level)
                .max()
                .and_then(Level::get)
                .is_some_and(|it| it < ahead / 2.0)
        };
        (ahead > base * (1.0 + LEAST_RISE) && !is_day_off()).then_some((ahead - base, name))
    });
    let (rise, season) = rises.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let today = before.filter_map(level).max().and_then(Level::get).unwrap_or(0.0);
    Some((today + rise, season))
}

/// How much of `column` one request a second has caused in the coming hour, on earlier days. The
/// column's own rise would repeat any shortage of replicas that there was then. `weight` takes a
/// minute's requests.
fn for_each_request(subject: &Subject, column: Column, since: u64, weight: fn(f64) -> f64) -> f64 {
    let days = (1..=14).filter_map(|ago| subject.wall.minute().checked_sub(ago * DAY));
    let minutes = days.flat_map(|start| start..start + 60 + subject.lead().as_secs() / 60);
    let known = minutes.filter(|it| *it >= since).map(|it| subject.past.minute(it));
    let known = known.filter_map(|it| column(it).get().zip(it.requests.get()));
    let (caused, requests) = known.fold((0.0, 0.0), |sum, (level, requests)| {
        (sum.0 + level * weight(requests), sum.1 + requests * weight(requests))
    });
    if requests > 0.0 { caused / requests } else { 0.0 }
}
