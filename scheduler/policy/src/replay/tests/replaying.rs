use std::time::Duration;

use berth_model::spec::Adaptive;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{MONDAY, scaling};
use crate::replay::*;

const HOUR: usize = 3600;

fn case(slots: u32, service_seconds: f64, load: impl IntoIterator<Item = u32>) -> Case {
    let buckets: Vec<_> = load.into_iter().map(|count| Some(count.into())).collect();
    let server = Server {
        slots: slots.into(),
        limit: Some(slots),
        service: Duration::from_secs_f64(service_seconds),
        startup: Duration::from_secs(120),
        cpu: Some(1.0),
        gpu: None,
    };
    let arrivals = Arrivals::spread(MONDAY, 1, &buckets);
    Case { arrivals, server, budget: Adaptive::default(), warm_up: 0, first_count: 0 }
}

fn steps(parts: &[(usize, u32)]) -> Vec<u32> {
    parts.iter().flat_map(|&(seconds, count)| vec![count; seconds]).collect()
}

#[test]
fn utilization_grows_once_a_start_up_while_saturated_and_shrinks_after_its_window() {
    let Outcome { timeline, score, .. } =
        case(16, 4.0, steps(&[(60, 2), (900, 12), (900, 0)])).replay(&scaling("{max: 9}"));
    assert_eq!(timeline[..3], [(0, 1), (75, 2), (210, 4)]);
    assert_eq!(timeline.last(), Some(&(1260, 1)));
    assert_eq!((score.requests, score.work, score.peak), (10_920.0, 2730.0, 9));
}

#[test]
fn a_request_is_late_once_it_has_outwaited_the_seconds_allowed() {
    let late = |wait_ms| {
        let budget = Adaptive { wait: Duration::from_millis(wait_ms), ..Adaptive::default() };
        let case = Case { budget, ..case(16, 4.0, steps(&[(1, 20), (20, 0)])) };
        case.replay(&scaling("{}")).score.late
    };
    assert_eq!([200, 1000, 3000, 4000].map(late), [16.0, 12.0, 4.0, 0.0]);
}

#[test]
fn long_requests_wait_only_when_every_slot_is_taken_and_short_ones_share_a_slot() {
    let late = |slots, service, load: &[(usize, u32)]| {
        case(slots, service, steps(load)).replay(&scaling("{}")).score.late
    };
    assert_eq!(late(8, 600.0, &[(1, 8), (599, 0), (1, 8), (9, 0)]), 0.0);
    assert_eq!(late(8, 600.0, &[(1, 8), (500, 0), (1, 3), (9, 0)]), 3.0);
    assert_eq!(late(1, 2.5, &[(1, 1), (9, 0)]), 0.0);
    assert_eq!(late(1, 0.002, &[(60, 500)]), 0.0);
    assert_eq!(late(1, 0.002, &[(1, 1200), (9, 0)]), 200.0);
}

#[test]
fn long_requests_count_as_running_for_as_long_as_they_run() {
    let settings = scaling("{max: 3, concurrency: {predict: false}}");
    let timeline = case(1, 300.0, steps(&[(1, 1), (200, 0)])).replay(&settings).timeline;
    assert_eq!(timeline, [(0, 1), (60, 2)]);
}

#[test]
fn a_wake_from_zero_holds_or_rejects_what_arrives_while_it_starts() {
    let mut case = case(16, 1.0, steps(&[(1000, 0), (200, 1), (1000, 0)]));
    case.budget.wait = Duration::from_secs(100);
    let replay = |cold| {
        case.replay(&scaling(&format!("{{min: 0, zero: {{minUptime: 0s, idle: 5m, {cold}}}}}")))
    };
    let (held, rejected) = (replay("cold: hold"), replay("cold: reject"));
    assert_eq!(held.timeline, [(0, 1), (301, 0), (1001, 1), (1500, 0)]);
    assert_eq!((held.score.late, rejected.score.late, held.score.starts), (22.0, 121.0, 1));
}

#[test]
fn a_schedule_is_met_on_time_in_its_own_zone() {
    let settings = scaling(
        "{schedules: [{days: [mon], from: '10:00', to: '11:00', timeZone: Asia/Tokyo, min: 4}]}",
    );
    let timeline = case(16, 4.0, vec![0; 3 * HOUR]).replay(&settings).timeline;
    let [(0, 1), (up, 4), (down, 1)] = timeline[..] else { panic!("{timeline:?}") };
    assert!((HOUR - 240..=HOUR - 120).contains(&up) && down == 2 * HOUR, "{timeline:?}");
}

#[test]
fn prediction_learns_from_the_days_that_were_replayed() {
    let day = steps(&[(HOUR, 1), (HOUR, 20), (22 * HOUR, 1)]);
    let load = day.iter().copied().cycle().take(50 * HOUR);
    let case = Case { warm_up: 48 * HOUR, ..case(16, 4.0, load) };
    for metric in ["requestsPerMinute: 200", "cpu: 60"] {
        let late = |predict| {
            let settings =
                format!("{{max: 20, predict: {predict}, utilization: {{{metric}, window: 1m}}}}");
            case.replay(&scaling(&settings)).score.late
        };
        assert!(late(true) == 0.0 && late(false) > 1000.0, "{metric}");
    }
}

#[test]
fn unknown_time_is_neither_scored_nor_taken_for_a_silence() {
    let mut buckets = vec![Some(600.0); 90];
    buckets[30..60].fill(None);
    let case = Case { arrivals: Arrivals::spread(MONDAY, 60, &buckets), ..case(16, 4.0, []) };
    let Outcome { timeline, score, .. } = case.replay(&scaling("{max: 9}"));
    assert_eq!(score.requests, 36_000.0);
    assert!(timeline.iter().all(|&(second, count)| second < 600 || count >= 5), "{timeline:?}");
}

#[test]
fn the_fixed_rival_is_the_smallest_fleet_that_keeps_the_budget() {
    let case = case(16, 4.0, steps(&[(600, 3), (600, 18)]));
    let fleet = |own| Rival::Fixed.beside(&scaling(own), &case).max;
    assert_eq!((fleet("{max: 50}"), fleet("{max: 3}")), (5, 3));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn spreading_keeps_each_buckets_requests(
        width in 1..90usize,
        counts in prop::collection::vec(prop_oneof![Just(0u32), 0..9u32, 0..5_000_000u32], 1..20),
    ) {
        let buckets: Vec<_> = counts.iter().map(|count| Some(f64::from(*count))).collect();
        let arrivals = Arrivals::spread(MONDAY, width, &buckets);
        let sums: Vec<u32> = arrivals.counts().chunks(width).map(|it| it.iter().sum()).collect();
        prop_assert_eq!(sums, counts);
    }

    #[test]
    fn the_queue_serves_every_request_for_its_time_and_within_the_slots(
        slots in 1..20u32,
        service in prop_oneof![0.01..1.0, 1.0..30.0],
        load in prop::collection::vec(0..6u32, 1..30),
    ) {
        let mut queue = Queue::new(&case(slots, service, []).server);
        let (mut finished, mut ran) = (0.0, 0.0);
        for arrived in load.iter().copied().chain([0; 2500]) {
            let served = queue.serve(arrived, 2);
            prop_assert!(served.running <= f64::from(2 * slots) + 1e-6);
            (finished, ran) = (finished + served.finished, ran + served.running);
        }
        let requests = f64::from(load.iter().sum::<u32>());
        prop_assert!((finished - requests).abs() + (ran - requests * service).abs() < 1e-3);
    }

    #[test]
    fn counts_keep_their_bounds_and_do_not_depend_on_the_future(
        policy in prop::sample::select(&["utilization", "concurrency", "adaptive"][..]),
        min in 0..3u32,
        parts in prop::collection::vec((1..300usize, 0..40u32), 2..6),
    ) {
        let settings = scaling(&format!("{{min: {min}, max: 6, {policy}: {{}}}}"));
        let (load, cut) = (steps(&parts), parts[0].0);
        let other = load[..cut].iter().copied().chain([500; 30]);
        let [mut one, mut other] = [case(16, 4.0, load.clone()), case(16, 4.0, other)]
            .map(|case| case.replay(&settings).timeline);
        prop_assert!(one.iter().all(|(_, count)| (min..=6).contains(count)));
        one.retain(|(second, _)| *second <= cut);
        other.retain(|(second, _)| *second <= cut);
        prop_assert_eq!(one, other);
    }
}
