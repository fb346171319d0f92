//! How long a request may wait for a deployment, and when one that may not should come back.

use std::time::{Duration, Instant};

use berth_model::limits::QUEUE_TIME_LIMIT;
use berth_model::routes::Queueing;
use berth_model::spec::Cold;

use crate::refusal::Reason;

const LONGEST_WAIT: Duration = Duration::from_secs(30 * 60);
/// A start takes longer than usual on a host that has yet to download the model.
const SLOW_START_FACTOR: u32 = 3;
/// Without a measured start-up time, a client is told to let as long again pass, within these.
const SHORTEST_GUESS: Duration = Duration::from_secs(5);
const LONGEST_GUESS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Patience {
    pub queueing: Queueing,
    supply: Supply,
}

#[derive(Clone, Copy, Default)]
enum Supply {
    /// It has no replica, and no request has asked for one.
    #[default]
    Asleep,
    Waking {
        since: Instant,
        last_asked: Instant,
    },
    Routed {
        since: Instant,
    },
    /// No replica is coming.
    Gone,
}

impl Patience {
    pub fn follow(&mut self, queueing: Queueing, has_targets: bool, is_gone: bool, now: Instant) {
        self.queueing = queueing;
        self.supply = match (self.supply, has_targets) {
            _ if is_gone => Supply::Gone,
            (Supply::Routed { .. }, true) | (Supply::Waking { .. }, false) => self.supply,
            (_, true) => Supply::Routed { since: now },
            (_, false) => Supply::Asleep,
        };
    }

    /// Notes that a request found no room. Returns whether that begins a wake.
    pub fn ask(&mut self, now: Instant) -> bool {
        let under_way = match self.supply {
            Supply::Routed { .. } | Supply::Gone => return false,
            Supply::Asleep => None,
            // One that found no host has gone back to zero by now, unseen.
            Supply::Waking { since, last_asked } => {
                (now - last_asked <= self.hold_limit()).then_some(since)
            }
        };
        self.supply = Supply::Waking { since: under_way.unwrap_or(now), last_asked: now };
        under_way.is_none()
    }

    /// Until when a request may go on waiting. That is never sooner for one that arrived later.
    pub fn deadline(&self, arrived: Instant, now: Instant) -> Result<Instant, Reason> {
        let (deadline, reason): (_, fn(Duration) -> Reason) = match self.supply {
            Supply::Gone => return Err(Reason::Gone),
            // Those that were held through a start get their time to queue after it.
            Supply::Routed { since } => (arrived.max(since) + QUEUE_TIME_LIMIT, Reason::NoRoom),
            _ if self.queueing.cold == Cold::Reject => return Err(Reason::Cold),
            _ => (arrived + self.hold_limit(), Reason::NotStarted),
        };
        let deadline = deadline.min(arrived + LONGEST_WAIT);
        if now < deadline { Ok(deadline) } else { Err(reason(deadline - arrived)) }
    }

    /// `queue_age` is how long the first in the queue has waited, so about what clearing it takes.
    pub fn retry_after(&self, queue_age: Duration, now: Instant) -> Option<Duration> {
        let passed = match self.supply {
            Supply::Gone => return None,
            Supply::Routed { since } => return Some(queue_age.min(now - since)),
            Supply::Asleep => Duration::ZERO,
            Supply::Waking { since, .. } => now - since,
        };
        Some(match self.queueing.startup {
            Some(startup) => startup.saturating_sub(passed),
            None => passed.clamp(SHORTEST_GUESS, LONGEST_GUESS),
        })
    }

    fn hold_limit(&self) -> Duration {
        let usual = self.queueing.startup.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT);
        (usual * SLOW_START_FACTOR + QUEUE_TIME_LIMIT).min(LONGEST_WAIT)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const MINUTE: Duration = Duration::from_secs(60);

    fn at_zero(cold: Cold, startup: Option<Duration>) -> (Patience, Instant) {
        let (mut patience, now) = (Patience::default(), Instant::now());
        patience.follow(Queueing { cold, startup, late_after: None }, false, false, now);
        (patience, now)
    }

    #[test]
    fn a_held_request_outlasts_a_slow_start_and_then_queues_as_usual() {
        for (usual, taken) in [(Some(3 * MINUTE), 10 * MINUTE), (None, 20 * MINUTE)] {
            let (mut patience, arrived) = at_zero(Cold::Hold, usual);
            let ready = arrived + taken;
            assert!(patience.deadline(arrived, ready).is_ok());
            patience.follow(patience.queueing, true, false, ready);
            let end = ready + QUEUE_TIME_LIMIT;
            // Another replica does not give it more time.
            patience.follow(patience.queueing, true, false, ready + MINUTE);
            assert_eq!(patience.deadline(arrived, ready + MINUTE), Ok(end));
            assert_eq!(patience.deadline(arrived, end), Err(Reason::NoRoom(end - arrived)));
        }
    }

    #[test]
    fn a_start_that_is_long_overdue_is_not_waited_for() {
        for (usual, limit) in [(MINUTE, 5 * MINUTE), (Duration::MAX, LONGEST_WAIT)] {
            let (patience, arrived) = at_zero(Cold::Hold, Some(usual));
            assert_eq!(patience.deadline(arrived, arrived + limit), Err(Reason::NotStarted(limit)));
        }
    }

    #[test]
    fn rejected_requests_begin_one_wake_and_are_told_what_is_left_of_it() {
        let (mut patience, start) = at_zero(Cold::Reject, Some(MINUTE));
        let mut ask = |seconds: u32| {
            let now = start + seconds * SECOND;
            let begins = patience.ask(now);
            assert_eq!(patience.deadline(now, now), Err(Reason::Cold));
            (begins, patience.retry_after(Duration::ZERO, now).unwrap().as_secs())
        };
        let told = [100, 100, 145, 170, 5000].map(&mut ask);
        assert_eq!(told, [(true, 60), (false, 60), (false, 15), (false, 0), (true, 60)]);
    }

    #[test]
    fn without_a_measured_start_the_advice_grows_with_the_wake() {
        let (mut patience, start) = at_zero(Cold::Reject, None);
        patience.ask(start);
        let told = [0, 20, 600].map(|at| patience.retry_after(Duration::ZERO, start + at * SECOND));
        assert_eq!(told, [5, 20, 60].map(|seconds| Some(seconds * SECOND)));
    }

    #[test]
    fn a_request_that_the_last_replica_left_behind_begins_a_wake() {
        let (mut patience, now) = at_zero(Cold::Reject, Some(MINUTE));
        patience.follow(patience.queueing, true, false, now);
        assert!(!patience.ask(now) && patience.deadline(now, now).is_ok());
        patience.follow(patience.queueing, false, false, now);
        assert!(patience.ask(now));
        assert_eq!(patience.deadline(now, now), Err(Reason::Cold));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn deadlines_are_bounded_and_in_order_of_arrival(
            routes in prop::collection::vec((0..400u32, any::<bool>(), prop::option::of(0..900u32)), 0..30),
        ) {
            let (mut patience, first) = at_zero(Cold::Hold, None);
            let mut now = first;
            for (pause, has_targets, startup) in routes {
                now += pause * SECOND;
                let queueing = Queueing { startup: startup.map(|it| it * SECOND), ..patience.queueing };
                patience.follow(queueing, has_targets, false, now);
                let newest = patience.deadline(now, now).unwrap();
                prop_assert!(newest >= now + QUEUE_TIME_LIMIT);
                if let Ok(oldest) = patience.deadline(first, now) {
                    prop_assert!(oldest <= newest.min(first + LONGEST_WAIT));
                }
            }
        }
    }
}
