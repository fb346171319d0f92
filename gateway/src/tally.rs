//! The arithmetic behind one deployment's [`Traffic`].

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use berth_model::report::Traffic;

const FORGET_AFTER: Duration = Duration::from_secs(600);

/// The times that it is given must never go back.
pub struct Tally {
    traffic: Traffic,
    counted_to: Instant,
    active_at: Instant,
    /// Time at a replica turns into waiting if it ends in a refusal, but a total must not fall.
    reported_running_time: Duration,
    /// The waiting requests that are not yet late.
    due: BTreeSet<Due>,
}

/// When a request becomes late, and its number.
type Due = (Instant, u64);

/// One request's part in a tally.
pub struct Entry {
    due: Option<Due>,
    is_late: bool,
    running_since: Option<Instant>,
}

impl Tally {
    pub fn new(now: Instant) -> Self {
        Self {
            traffic: Traffic::default(),
            counted_to: now,
            active_at: now,
            reported_running_time: Duration::ZERO,
            due: BTreeSet::new(),
        }
    }

    pub fn arrive(&mut self, late_after: Option<Duration>, now: Instant) -> Entry {
        self.advance(now);
        self.traffic.arrived += 1;
        let due = late_after.and_then(|wait| Some((now.checked_add(wait)?, self.traffic.arrived)));
        let entry = Entry { due, is_late: false, running_since: None };
        self.start_waiting(&entry);
        entry
    }

    pub fn dispatch(&mut self, entry: &mut Entry, now: Instant) {
        self.advance(now);
        self.stop_waiting(entry);
        self.traffic.running += 1;
        entry.running_since = Some(now);
    }

    /// The replica did not take it, so it has been waiting all along.
    pub fn take_back(&mut self, entry: &mut Entry, now: Instant) {
        let Some(since) = entry.running_since.take() else { return };
        self.advance(now);
        self.traffic.running -= 1;
        self.traffic.running_time -= now - since;
        self.traffic.waiting_time += now - since;
        self.start_waiting(entry);
    }

    pub fn end(&mut self, entry: &mut Entry, is_turned_away: bool, now: Instant) {
        self.advance(now);
        self.active_at = now;
        if entry.running_since.is_some() {
            self.traffic.running -= 1;
            self.traffic.finished += 1;
        } else {
            self.stop_waiting(entry);
            self.traffic.late += u64::from(is_turned_away && !entry.is_late);
        }
    }

    /// `None` if it has had no request lately.
    pub fn report(&mut self, now: Instant) -> Option<Traffic> {
        self.advance(now);
        let is_busy = self.traffic.running > 0 || self.traffic.waiting > 0;
        let quiet_for = if is_busy { Duration::ZERO } else { now - self.active_at };
        if quiet_for >= FORGET_AFTER {
            *self = Self::new(now);
        }
        let running_time = self.reported_running_time.max(self.traffic.running_time);
        self.reported_running_time = running_time;
        (self.traffic.arrived > 0).then_some(Traffic { running_time, quiet_for, ..self.traffic })
    }

    fn advance(&mut self, now: Instant) {
        let span = now - std::mem::replace(&mut self.counted_to, now);
        self.traffic.running_time += span * self.traffic.running;
        self.traffic.waiting_time += span * self.traffic.waiting;
        while self.due.first().is_some_and(|(due, _)| *due < now) {
            self.due.pop_first();
            self.traffic.late += 1;
        }
    }

    fn start_waiting(&mut self, entry: &Entry) {
        self.traffic.waiting += 1;
        self.due.extend(entry.due.filter(|_| !entry.is_late));
    }

    fn stop_waiting(&mut self, entry: &mut Entry) {
        self.traffic.waiting -= 1;
        entry.is_late |= entry.due.is_some_and(|due| !self.due.remove(&due));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const LATE_AFTER: Duration = Duration::from_secs(3);

    #[test]
    fn only_a_long_quiet_spell_restarts_the_totals() {
        let start = Instant::now();
        let mut tally = Tally::new(start);
        assert_eq!(tally.report(start), None);
        let mut long = tally.arrive(None, start);
        tally.dispatch(&mut long, start);
        let end = start + 2 * FORGET_AFTER;
        assert_eq!(tally.report(end).unwrap().running_time, 2 * FORGET_AFTER);
        tally.end(&mut long, false, end);
        assert_eq!(tally.report(end + FORGET_AFTER - SECOND).unwrap().finished, 1);
        assert_eq!(tally.report(end + FORGET_AFTER), None);
        tally.arrive(None, end + FORGET_AFTER);
        let afresh = Traffic { arrived: 1, waiting: 1, ..Traffic::default() };
        assert_eq!(tally.report(end + FORGET_AFTER), Some(afresh));
    }

    /// A request's own account of itself.
    struct Story {
        entry: Entry,
        waited: Duration,
        ran: Option<Duration>,
        is_open: bool,
        was_turned_away: bool,
    }

    fn retell(stories: &[Story], quiet_for: Duration) -> Traffic {
        let count = |is: fn(&Story) -> bool| stories.iter().filter(|it| is(it)).count();
        Traffic {
            arrived: stories.len() as u64,
            finished: count(|it| !it.is_open && it.ran.is_some()) as u64,
            late: count(|it| it.was_turned_away || it.waited > LATE_AFTER) as u64,
            running_time: stories.iter().filter_map(|it| it.ran).sum(),
            waiting_time: stories.iter().map(|it| it.waited).sum(),
            running: count(|it| it.is_open && it.ran.is_some()) as u32,
            waiting: count(|it| it.is_open && it.ran.is_none()) as u32,
            quiet_for,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn totals_add_up_each_request_once_and_never_fall(
            steps in prop::collection::vec((0..10u8, any::<prop::sample::Index>()), 0..150),
        ) {
            let mut now = Instant::now();
            let (mut tally, mut stories) = (Tally::new(now), Vec::<Story>::new());
            let (mut quiet_for, mut most_run) = (Duration::ZERO, Duration::ZERO);
            for (step, which) in steps {
                let mut open: Vec<_> = stories.iter_mut().filter(|it| it.is_open).collect();
                let chosen = (!open.is_empty()).then(|| which.index(open.len()));
                match (step, chosen.map(|index| &mut *open[index])) {
                    (0 | 1, _) => {
                        let entry = tally.arrive(Some(LATE_AFTER), now);
                        let (waited, ran) = (Duration::ZERO, None);
                        stories.push(Story { entry, waited, ran, is_open: true, was_turned_away: false });
                        quiet_for = Duration::ZERO;
                    }
                    (2 | 3, Some(story)) => match story.ran.take() {
                        Some(ran) => {
                            tally.take_back(&mut story.entry, now);
                            story.waited += ran;
                        }
                        None => {
                            tally.dispatch(&mut story.entry, now);
                            story.ran = Some(Duration::ZERO);
                        }
                    },
                    (4 | 5, Some(story)) => {
                        story.was_turned_away = step == 4 && story.ran.is_none();
                        story.is_open = false;
                        tally.end(&mut story.entry, story.was_turned_away, now);
                    }
                    (6 | 7, _) => {
                        let mut expected = retell(&stories, quiet_for);
                        most_run = most_run.max(expected.running_time);
                        expected.running_time = most_run;
                        prop_assert_eq!(tally.report(now), (!stories.is_empty()).then_some(expected));
                    }
                    _ => {
                        now += SECOND;
                        quiet_for += SECOND * u32::from(open.is_empty());
                        for story in open {
                            *story.ran.as_mut().unwrap_or(&mut story.waited) += SECOND;
                        }
                    }
                }
            }
        }
    }
}
