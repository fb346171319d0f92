//! Feeds the adaptive policy's learner, and keeps its latest advice.

use std::sync::Arc;
use std::time::Duration;

use berth_adaptive::{Advice, Fleet, Goal, Learner, Second};
use berth_model::limits::SUSPECT_AFTER;
use berth_model::spec::Adaptive;
use berth_model::state::Past;
use berth_model::units::{Timestamp, show_duration};

use super::{Sample, Subject, Wish};

/// A checkpoint is too large to commit every minute.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(15 * 60);
/// How long a learner that has just resumed, or has missed seconds, watches before it shrinks.
const SETTLING: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Adviser {
    learner: Learner,
    /// Asking again after each step of a plan could lead it in circles.
    advice: Option<Advice>,
    /// The first and last of the latest unbroken run of complete samples.
    watched: Option<(Timestamp, Timestamp)>,
    saved_at: Option<Timestamp>,
    pub checkpoint: Option<Arc<str>>,
}

impl Adviser {
    pub fn resume(past: &Past) -> Self {
        let learner = past.learned.as_deref().and_then(Learner::restore).unwrap_or_default();
        Self { learner, ..Self::default() }
    }

    /// Returns whether there is new advice.
    pub fn record(&mut self, subject: &Subject, sample: &Sample, budget: &Adaptive) -> bool {
        let (now, flow) = (subject.now, sample.flow);
        if flow.complete {
            let unbroken = self.watched.filter(|(_, last)| now.since(*last) < SUSPECT_AFTER);
            self.watched = Some((unbroken.map_or(now, |(first, _)| first), now));
        }
        let (min, max) = subject.scaling.widest_bounds();
        let goal = Goal {
            late: budget.late.as_f64() / 100.0,
            wait: budget.wait,
            slots: subject.limit,
            startup: subject.startup(),
            min: min.max(1),
            max,
        };
        // An incomplete second counts too, since what is missing must not hold up growth.
        let second = Second {
            arrived: flow.arrived,
            finished: flow.finished,
            late: flow.late,
            running: flow.running,
            waiting: flow.waiting_now,
            ready: sample.ready,
            utilization: [sample.cpu, sample.gpu]
                .iter()
                .filter_map(|it| it.known())
                .reduce(f64::max),
        };
        let began = (subject.wall.0 / 1000).saturating_sub(1);
        let is_heard = flow.complete || flow.arrived > 0.0;
        if !is_heard || !self.learner.observe(began, &second, &goal) {
            return false;
        }
        let fleet = Fleet { ready: sample.ready, starting: &sample.starting };
        self.advice = self.learner.advise(&fleet, &goal);
        if now.since(*self.saved_at.get_or_insert(now)) >= CHECKPOINT_EVERY {
            (self.saved_at, self.checkpoint) = (Some(now), Some(self.learner.save().into()));
        }
        self.advice.as_ref().is_some_and(|advice| advice.replicas != subject.desired)
    }

    pub fn wish(&self, now: Timestamp) -> Option<Wish> {
        let advice = self.advice.as_ref()?;
        let unbroken = self.watched.filter(|(_, last)| now.since(*last) < SUSPECT_AFTER);
        let watched = unbroken.map_or(Duration::ZERO, |(first, last)| last.since(first));
        let blind = (watched < SETTLING).then(|| {
            format!("every gateway has reported for {} more", show_duration(SETTLING - watched))
        });
        Some(Wish { count: advice.replicas, why: advice.to_string(), blind })
    }
}
