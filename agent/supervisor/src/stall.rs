//! Tells a server that has hung from one that is busy.

use std::time::Duration;

use crate::progress::Count;

/// A hung engine can spin, so work only lengthens the limit, by this factor.
pub const WORKING_FACTOR: u32 = 10;

/// Follows one class of requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stall {
    pieces: u64,
    /// With a request waiting, since anything was last answered. Clients that give up and try
    /// again do not start it afresh.
    pub waited: Duration,
    /// The part of that in which the server did no work.
    idled: Duration,
}

impl Stall {
    /// Takes the time since the last call, and returns whether the server has stalled.
    pub fn note(&mut self, span: Duration, count: Count, working: bool, limit: Duration) -> bool {
        if count.pieces != self.pieces {
            *self = Self { pieces: count.pieces, ..Self::default() };
        } else if count.unanswered > 0 {
            self.waited += span;
            self.idled += if working { Duration::ZERO } else { span };
        }
        self.idled >= limit || self.waited >= limit.saturating_mul(WORKING_FACTOR)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The second in which it first stalls, under a limit of 5 s.
    fn stalls_at(seconds: impl IntoIterator<Item = (u64, u64, bool)>) -> Option<usize> {
        let mut stall = Stall::default();
        let stalled = seconds.into_iter().position(|(unanswered, pieces, working)| {
            stall.note(SECOND, Count { unanswered, paused: 0, pieces }, working, 5 * SECOND)
        });
        stalled.map(|index| index + 1)
    }

    #[test]
    fn an_idle_server_stalls_at_the_limit_and_a_working_one_much_later() {
        assert_eq!(stalls_at([(1, 0, false); 100]), Some(5));
        assert_eq!(stalls_at([(1, 0, true); 100]), Some(50));
        assert_eq!(stalls_at([(0, 0, false); 100]), None);
    }

    #[test]
    fn clients_that_give_up_and_return_do_not_hide_a_stall() {
        assert_eq!(stalls_at((0..100).map(|second| (second % 2, 0, false))), Some(10));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_server_that_keeps_answering_never_stalls_however_many_wait(
            load in prop::collection::vec((0..1000u64, any::<bool>()), 0..200),
            gap in 1..=4u64,
        ) {
            let seconds = (0..).zip(load).map(|(second, (waiting, working))| (waiting, second / gap, working));
            prop_assert_eq!(stalls_at(seconds), None);
        }
    }
}
