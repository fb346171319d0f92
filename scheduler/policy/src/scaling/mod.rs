//! How many replicas a deployment should have.
//!
//! A [`Scaler`] takes one [`Sample`] a second, and knows nothing of hosts or gateways. So a
//! scheduler and a replay of a trace drive the same code.

mod adaptive;
mod combine;
mod concurrency;
mod hints;
mod inputs;
mod journal;
mod meter;
mod prediction;
mod rest;
mod schedule;
mod utilization;

use std::sync::Arc;

use berth_model::limits::REPORT_INTERVAL;
use berth_model::spec::Policy;
use berth_model::state::Minute;
use berth_model::units::Timestamp;

use self::adaptive::Adviser;
pub use self::combine::Verdict;
use self::concurrency::Streak;
use self::hints::Recent;
pub use self::inputs::{Flow, Sample, Subject, Total};
use self::journal::Journal;
use self::meter::Meter;
use self::prediction::Outlook;
use self::rest::Uptime;
pub use self::schedule::{Bounds, bounds};

/// One deployment's recent past. Every scheduler keeps its own, outside the Raft log.
#[derive(Clone, Debug, Default)]
pub struct Scaler {
    /// When the latest sample was taken, and whether it knew all that could keep it from zero.
    latest: Option<(Timestamp, bool)>,
    /// The minute that it was then, and the one in which a replica ordered then would be ready.
    horizon: (u64, u64),
    meter: Option<Meter>,
    streak: Option<Streak>,
    adviser: Option<Box<Adviser>>,
    outlook: Outlook,
    uptime: Uptime,
    /// When its replicas last showed work that no request accounts for.
    worked_at: Option<Timestamp>,
    recent: Recent,
    journal: Journal,
}

/// What a policy asks for, with its arithmetic.
struct Wish {
    count: u32,
    why: String,
    /// What it is missing, if it knows too little to shrink.
    blind: Option<String>,
}

impl Scaler {
    /// Call once a second. Returns whether [`Self::decide`] may now say something else.
    pub fn record(&mut self, subject: &Subject, sample: &Sample) -> bool {
        let Subject { scaling, now, wall, .. } = *subject;
        self.latest = Some((now, sample.knows_all_work(subject)));
        self.uptime.record(subject, sample);
        self.recent.record(sample);
        self.journal.record(subject, sample);

        let horizon = (wall.minute(), (wall + subject.lead()).minute());
        let has_moved = std::mem::replace(&mut self.horizon, horizon) != horizon;
        if has_moved {
            self.outlook.look(subject);
        }
        let goes_by_clock = scaling.predicts() || !scaling.schedules.is_empty();

        // What another policy kept would have a gap in it by the time that it is next in force.
        let (meter, streak, adviser) = (self.meter.take(), self.streak.take(), self.adviser.take());
        let policy_is_due = match scaling.policy() {
            Policy::Utilization(rule) => {
                let meter = meter.filter(|_| subject.desired > 0);
                self.meter
                    .insert(meter.unwrap_or_else(|| Meter::new(now, rule)))
                    .record(now, sample, rule)
            }
            Policy::Concurrency(rule) => {
                self.streak.insert(Streak::next(streak, subject, sample, rule)).is_due(subject)
            }
            Policy::Adaptive(goal) => {
                let adviser = adviser.unwrap_or_else(|| Adviser::resume(subject.past).into());
                self.adviser.insert(adviser).record(subject, sample, goal)
            }
        };
        let is_loaded =
            policy_is_due && self.meter.as_ref().is_some_and(|it| it.overfills_one(subject));
        if is_loaded || sample.has_custom_load() {
            self.worked_at = Some(now);
        }
        policy_is_due || (has_moved && goes_by_clock) || rest::is_due(self, subject)
    }

    /// The last few whole minutes, by number, for [`berth_model::state::Past`].
    pub fn minutes(&self) -> impl Iterator<Item = (u64, Minute)> {
        self.journal.closed()
    }

    /// What adaptive scaling has learned, as of a recent moment.
    pub fn checkpoint(&self) -> Option<&Arc<str>> {
        self.adviser.as_ref()?.checkpoint.as_ref()
    }

    /// Ways in which utilization is misleading now, each with its remedy.
    pub fn hints(&self, subject: &Subject) -> Vec<String> {
        self.recent.hints(subject)
    }

    /// Whether every gateway and every backlog is being heard.
    pub(crate) fn knows_all_work(&self, now: Timestamp) -> bool {
        self.is_current(now) && self.latest.is_some_and(|(_, knew_all)| knew_all)
    }

    /// A scheduler that was behind or frozen took no samples, so what it knows lies in the past.
    fn is_current(&self, now: Timestamp) -> bool {
        self.latest.is_some_and(|(at, _)| now.since(at) <= 3 * REPORT_INTERVAL)
    }
}
