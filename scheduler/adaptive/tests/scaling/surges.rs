use crate::*;

#[test]
fn a_surge_that_saturates_the_fleet_is_sized_from_arrivals_and_cleared_in_one_start_up() {
    let mut world = small_world(120, 1);
    world.run(HOUR, |_| 8.0);
    let surge = world.run(5 * MINUTE, |_| 80.0);
    assert!((25..=50).contains(&surge.most), "{surge:?}");
    assert!(world.run(10 * MINUTE, |_| 80.0).late_share() < 0.01);
}

#[test]
fn a_start_that_takes_far_longer_than_measured_does_not_run_away() {
    let mut world = small_world(30, 2);
    world.goal.max = 1000;
    world.run(HOUR, |_| 20.0);
    world.startup = 20 * MINUTE;
    let surge = world.run(25 * MINUTE, |_| 40.0);
    assert!((11..=26).contains(&surge.most), "{surge:?}");
}

/// Four times the load for four minutes of each period.
fn surges(period: u64) -> impl Fn(u64) -> f64 {
    move |second| if (second + period / 2) % period < 4 * MINUTE { 32.0 } else { 8.0 }
}

#[test]
fn replicas_warm_up_just_before_an_hourly_surge() {
    let mut world = small_world(120, 3);
    // A day to learn it, and one to make up for the first surges.
    world.run(2 * DAY, surges(HOUR));
    let totals = world.run(DAY / 2, surges(HOUR));
    assert!(totals.late_share() < 0.011, "{totals:?}");
    // Always being ready for it would take 9.
    assert!(totals.mean_replicas() < 5.0, "{totals:?}");
}

#[test]
fn replicas_warm_up_for_a_daily_surge_even_from_zero_and_after_a_restart() {
    let job = |second| if (9 * HOUR..10 * HOUR).contains(&second) { 20.0 } else { 0.0 };
    let mut world = small_world(120, 4);
    world.goal.min = 0;
    for _ in 0..3 {
        world.run(DAY, job);
    }
    world.learner = berth_adaptive::Learner::restore(&world.learner.save()).unwrap();
    let totals = world.run(DAY, job);
    assert!(totals.late_share() < 0.01, "{totals:?}");
    assert!(totals.replica_seconds < (15 * HOUR) as f64, "{totals:?}");
}
