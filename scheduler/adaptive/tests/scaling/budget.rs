use crate::*;

#[test]
fn the_first_hour_keeps_the_budget_on_average_with_fewer_replicas_than_a_60_percent_target() {
    for startup in [2, 30, 120] {
        let late_shares = [0, 1, 2, 3, 4, 5, 6, 7].map(|seed| {
            let (mut adaptive, mut fixed) =
                (small_world(startup, seed), small_world(startup, seed));
            adaptive.run(10 * MINUTE, |_| 20.0);
            fixed.run_at_60_percent(10 * MINUTE, |_| 20.0);
            let (adaptive, fixed) =
                (adaptive.run(HOUR, wave(20.0)), fixed.run_at_60_percent(HOUR, wave(20.0)));
            assert!(
                adaptive.mean_replicas() < 0.9 * fixed.mean_replicas(),
                "{adaptive:?} {fixed:?}"
            );
            assert!(adaptive.starts < 30, "{adaptive:?}");
            adaptive.late_share()
        });
        // One queue can use up an hour's budget, so single hours scatter around it.
        let mean = late_shares.iter().sum::<f64>() / 8.0;
        assert!(
            mean < 0.011 && late_shares.iter().all(|share| *share < 0.025),
            "{startup} s: {late_shares:?}"
        );
    }
}

#[test]
fn lateness_settles_near_the_budget_and_a_looser_budget_costs_less() {
    let [strict, loose] = [0.01, 0.05].map(|late| {
        let mut world = small_world(120, 4);
        world.goal.late = late;
        world.run(DAY / 2, rough(20.0));
        let totals = world.run(2 * DAY, rough(20.0));
        assert!((0.5 * late..1.1 * late).contains(&totals.late_share()), "{late}: {totals:?}");
        totals.mean_replicas()
    });
    assert!(loose < strict, "{loose} {strict}");
}

#[test]
fn bursts_that_no_forecast_can_see_still_keep_the_budget() {
    let bursts = |second: u64| {
        let mut random = fastrand::Rng::with_seed(second / (7 * MINUTE));
        if random.f64() < 0.015 { 10.0 + 30.0 * random.f64() } else { 10.0 }
    };
    let mut world = small_world(120, 6);
    world.run(DAY, bursts);
    let totals = world.run(3 * DAY, |second| bursts(DAY + second));
    assert!(totals.late_share() < 0.01, "{totals:?}");
}

#[test]
fn a_replica_that_is_started_is_seldom_cancelled() {
    let mut world = small_world(120, 7);
    world.goal.late = 0.001;
    let totals = world.run(6 * HOUR, rough(40.0));
    assert!(totals.starts < 200 && totals.cancelled <= totals.starts / 10, "{totals:?}");
}

#[test]
fn lateness_while_the_count_is_held_down_does_not_raise_the_headroom() {
    let hold_downs: [fn(&mut World, u32); 2] =
        [|world, most| world.goal.max = most, |world, most| world.room = most];
    for hold_down in hold_downs {
        let (mut held, mut free) = (small_world(30, 5), small_world(30, 5));
        hold_down(&mut held, 5);
        assert!(held.run(2 * HOUR, |_| 19.5).late_share() > 0.2);
        free.run(2 * HOUR, |_| 19.5);
        hold_down(&mut held, 100);
        held.run(10 * MINUTE, |_| 19.5);
        let (held, free) = (held.run(HOUR, |_| 19.5), free.run(HOUR, |_| 19.5));
        assert!(held.mean_replicas() < free.mean_replicas() + 1.0, "{held:?} {free:?}");
    }
}

#[test]
fn advice_reads_as_arithmetic() {
    let advice = berth_adaptive::Advice {
        wanted: 12,
        forecast: 38.0,
        capacity: 4.0,
        headroom: 2.5,
        late: 0.0062,
        ..Default::default()
    };
    assert_eq!(
        advice.to_string(),
        "forecast 38.0 req/s / 4.0 req/s per replica + 2.5 headroom = 12; 0.62% late so far"
    );
}
