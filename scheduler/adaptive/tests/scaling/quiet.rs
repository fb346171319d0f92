use berth_adaptive::Cause;

use crate::*;

#[test]
fn no_traffic_gives_the_minimum() {
    for (min, rate_before) in [(0, 0.0), (2, 0.0), (0, 30.0), (2, 30.0)] {
        let mut world = small_world(30, 1);
        world.goal.min = min;
        world.run(HOUR, |_| rate_before);
        world.run(25 * MINUTE, |_| 0.0);
        let advice = world.advice.unwrap();
        assert_eq!((advice.replicas, advice.cause), (min, Cause::Idle));
    }
}

#[test]
fn lulls_that_cost_the_budget_are_bridged_but_an_unused_deployment_still_gets_the_minimum() {
    // 37 minutes apart, so that they follow no rhythm of the hour or day.
    let jobs = |second| if second % (37 * MINUTE) < 12 * MINUTE { 10.0 } else { 0.0 };
    let mut world = small_world(120, 5);
    world.run(DAY, jobs);
    let totals = world.run(DAY, |second| jobs(DAY + second));
    assert!(totals.late_share() < 0.01, "{totals:?}");
    world.run(2 * HOUR + MINUTE, |_| 0.0);
    let advice = world.advice.unwrap();
    assert_eq!((advice.replicas, advice.cause), (1, Cause::Idle));
}

#[test]
fn a_request_a_minute_needs_one_replica_and_no_starts() {
    let mut world = small_world(5, 2);
    let totals = world.run(DAY, |_| 1.0 / 60.0);
    assert_eq!((totals.most, totals.starts, totals.late), (1, 0, 0.0));
}

#[test]
fn rare_slow_requests_get_the_spare_replicas_that_queueing_calls_for() {
    let mut world = World::new(goal(Some(1), 30), Server::Workers(1), 30.0, 3);
    let totals = world.run(2 * DAY, |_| 1.0 / 60.0);
    // Erlang C gives 1.5% late with 3 replicas, and 0.2% with 4.
    assert!(totals.late_share() < 0.011 && totals.mean_replicas() < 4.5, "{totals:?}");
    assert!(totals.most <= 8 && totals.starts < 100, "{totals:?}");
}

#[test]
fn a_long_silence_does_not_spoil_the_first_hour_of_traffic() {
    let mut world = small_world(30, 4);
    world.run(DAY, |_| 0.0);
    world.run(10 * MINUTE, |_| 20.0);
    let totals = world.run(HOUR, wave(20.0));
    assert!(totals.late_share() < 0.01 && totals.mean_replicas() < 9.0, "{totals:?}");
}
