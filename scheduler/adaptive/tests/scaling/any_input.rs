use std::time::Duration;

use berth_adaptive::{Fleet, Goal, Learner, Second};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn count() -> impl Strategy<Value = f64> {
    prop_oneof![
        6 => Just(0.0),
        12 => 0.0..100.0,
        6 => (-30.0..9.0).prop_map(|power| 10f64.powf(power)),
        1 => proptest::num::f64::ANY,
    ]
}

fn replicas() -> impl Strategy<Value = u32> {
    prop_oneof![6 => 0..20u32, 1 => any::<u32>()]
}

fn duration() -> impl Strategy<Value = Duration> {
    prop_oneof![6 => (0..200_000u64).prop_map(Duration::from_millis), 1 => Just(Duration::ZERO), 1 => Just(Duration::MAX)]
}

prop_compose! {
    fn second()(counts in [count(), count(), count(), count(), count()], ready in replicas(), utilization in proptest::option::of(count())) -> Second {
        let [arrived, finished, late, running, waiting] = counts;
        Second { arrived, finished, late, running, waiting, ready, utilization }
    }
}

prop_compose! {
    fn goal()(
        late in prop_oneof![0.0..0.1, count()],
        times in [duration(), duration()],
        slots in proptest::option::of(replicas()),
        bounds in [replicas(), replicas()],
    ) -> Goal {
        let ([wait, startup], [a, b]) = (times, bounds);
        Goal { late, wait, slots, startup, min: a.min(b), max: a.max(b) }
    }
}

/// How far the clock jumps, wrapping around.
fn jump() -> impl Strategy<Value = u64> {
    prop_oneof![8 => 0..3u64, 1 => u64::MAX - 5.., 1 => 0..100_000u64, 1 => any::<u64>()]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn advice_is_finite_and_within_bounds_and_the_checkpoint_small(
        stretches in prop::collection::vec((jump(), 1..1000, [second(), second()], goal(), prop::collection::vec(duration(), 0..3)), 1..30),
    ) {
        let mut learner = Learner::default();
        let mut now = 0u64;
        for (jump, length, seconds, goal, starting) in stretches {
            now = now.wrapping_add(jump);
            for second in seconds.iter().cycle().take(length as usize) {
                learner.observe(now, second, &goal);
                now = now.wrapping_add(1);
            }
            if let Some(advice) = learner.advise(&Fleet { ready: seconds[0].ready, starting: &starting }, &goal) {
                prop_assert!((goal.min..=goal.max).contains(&advice.replicas));
                let figures = [advice.capacity, advice.forecast, advice.headroom, advice.waiting, advice.late];
                prop_assert!(figures.iter().all(|figure| figure.is_finite()), "{advice:?}");
            }
            // JSON has no NaN or infinity, so either would make the checkpoint unreadable.
            let saved = learner.save();
            prop_assert!(saved.len() < 16_000 && Learner::restore(&saved).is_some(), "{saved}");
        }
    }
}
