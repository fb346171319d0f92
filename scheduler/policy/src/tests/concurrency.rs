use berth_model::command::Command;
use berth_model::ids::{NodeId, ReplicaId};
use berth_model::report::{Life, ReplicaUse};
use berth_model::state::HostMode;
use berth_model::units::Amount;
use proptest::prelude::*;

use super::fleet::{Fleet, key, seeded, usage};

const FOUR_SLOTS: &str = "concurrencyLimit: 4";
const DEFAULTS: &str = "max: 20, concurrency: {}";
const BRISK: &str = "max: 20, concurrency: {upDelay: 10s, downDelay: 100s}";

fn ids(fleet: &Fleet) -> Vec<ReplicaId> {
    fleet.replicas("m").iter().map(|it| it.id.clone()).collect()
}

#[test]
fn a_minute_at_the_threshold_adds_one_replica_and_restarts_the_timer() {
    let mut fleet = Fleet::scaling(2, FOUR_SLOTS, DEFAULTS);
    fleet.gateways[0].running = 6;
    fleet.run(45);
    fleet.assert_explains(
        "6 running or waiting / (2 replicas x limit 4) = 0.75, at or above 0.75 for 45s of 1m -> 2",
    );
    assert_eq!(fleet.next_resize(99), Some((15, 3)));
    fleet.gateways[0].running = 12;
    assert_eq!(fleet.next_resize(99), Some((60, 4)));
}

#[test]
fn half_an_hour_below_it_removes_one_at_a_time_and_keeps_min() {
    let mut fleet = Fleet::scaling(3, FOUR_SLOTS, DEFAULTS);
    assert_eq!(fleet.next_resize(2000), Some((1800, 2)));
    assert_eq!(fleet.next_resize(2000), Some((1800, 1)));
    assert_eq!(fleet.next_resize(2000), None);
}

#[test]
fn the_load_must_stay_beyond_its_threshold_for_the_whole_delay() {
    for (steady, interruption, delay, next) in [(8, 5, 10, 3), (1, 6, 100, 1)] {
        let mut fleet = Fleet::scaling(2, FOUR_SLOTS, BRISK);
        for (running, seconds) in [(steady, delay - 1), (interruption, 1)] {
            fleet.gateways[0].running = running;
            fleet.run(seconds);
        }
        fleet.gateways[0].running = steady;
        assert_eq!(fleet.next_resize(200), Some((delay, next)));
    }
}

#[test]
fn waiting_requests_count_at_every_gateway_and_starting_replicas_count_as_ordered() {
    let mut fleet = Fleet::scaling(1, FOUR_SLOTS, BRISK);
    fleet.newcomers = Life::default();
    (fleet.gateways[0].running, fleet.gateways[0].waiting, fleet.gateways[1].waiting) = (4, 3, 4);
    fleet.run(600);
    assert_eq!(fleet.desired("m"), 4, "11 requests are under 0.75 of 16 slots");
}

#[test]
fn steady_traffic_settles_since_a_step_down_that_would_flap_is_skipped() {
    let mut fleet = Fleet::scaling(1, "", BRISK);
    (fleet.gateways[0].rate, fleet.gateways[0].running) = (5, 5);
    fleet.run(60);
    assert_eq!((fleet.desired("m"), fleet.next_resize(1000)), (7, None));
    fleet.assert_explains("below 0.75, but one fewer would be at 0.83 -> 7");
}

#[test]
fn between_the_thresholds_nothing_changes() {
    let rule = "max: 9, concurrency: {up: 0.8, down: 0.2, upDelay: 1s, downDelay: 1s}";
    let mut fleet = Fleet::scaling(5, FOUR_SLOTS, rule);
    fleet.gateways[0].running = 4;
    assert_eq!(fleet.next_resize(30), None);
}

#[test]
fn the_limit_becomes_one_and_is_lifted_again_without_replacing_a_replica() {
    let mut fleet = Fleet::scaling(2, "", "min: 2, max: 3");
    let before = ids(&fleet);
    for (policy, limit) in [("concurrency", Some(1)), ("adaptive", None)] {
        let host = fleet.replicas("m")[0].host;
        let revision = fleet.state.hosts[&host].revision;
        fleet.apply("m", &format!("scaling: {{min: 2, max: 3, {policy}: {{}}}}"));
        let assigned = fleet.state.assignments(host).unwrap();
        assert!(assigned.stamp.revision > revision);
        assert_eq!(assigned.replicas[&before[0]].scaling.implied_limit, limit);
        let route = fleet.state.all_routes().endpoints[&key("m")].clone().unwrap();
        assert_eq!(route.splits[0].targets[0].concurrency_limit, limit);
        assert_eq!(ids(&fleet), before);
    }
}

#[test]
fn a_dead_gateways_requests_hold_the_count_only_until_it_is_given_up_on() {
    let mut fleet = Fleet::scaling(3, FOUR_SLOTS, BRISK);
    fleet.gateways[1].running = 8;
    fleet.run(200);
    fleet.gateways[1].silent = true;
    fleet.run(10);
    fleet.assert_explains("as a gateway is not reporting -> 3");
    assert!(matches!(fleet.next_resize(200), Some((20..=120, 2))));
}

#[test]
fn requests_through_a_cut_off_gateway_still_count_at_their_replicas() {
    let mut fleet = Fleet::scaling(3, FOUR_SLOTS, BRISK);
    fleet.gateways[1].silent = true;
    fleet.usage = ReplicaUse { running: Some(Amount::whole(2)), ..usage(0, None) };
    assert_eq!(fleet.next_resize(300), None);
}

#[test]
fn a_gateway_that_restarts_or_reports_unevenly_shows_no_burst() {
    let mut fleet =
        Fleet::scaling(1, "", "max: 9, utilization: {requestsPerMinute: 600, interval: 1s}");
    fleet.gateways[0].rate = 10;
    for round in 0..60 {
        fleet.gateways[0].silent = round % 7 < 3;
        if round == 40 {
            fleet.gateways[0].report = Default::default();
        }
        assert_eq!(fleet.next_resize(1), None, "in second {round}");
    }
}

#[test]
fn of_otherwise_equal_replicas_the_least_busy_goes() {
    for idle in 0..2 {
        let mut fleet = Fleet::scaling(2, "spread: none", BRISK);
        let running = |count| ReplicaUse { running: Some(Amount(count)), ..usage(0, None) };
        let (before, _) = (ids(&fleet), fleet.usage = running(300));
        fleet.usage_of.insert(before[idle].clone(), running(0));
        assert_eq!(fleet.next_resize(200), Some((100, 1)));
        assert_eq!(ids(&fleet), [before[1 - idle].clone()]);
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn steps_are_single_and_no_closer_than_their_delay(
        loads in prop::collection::vec((0..30u32, any::<bool>(), 1..150u64), 1..8),
    ) {
        let (mut fleet, mut since) = (Fleet::scaling(3, FOUR_SLOTS, BRISK), 0);
        for (running, silent, seconds) in loads {
            (fleet.gateways[0].running, fleet.gateways[0].silent) = (running, silent);
            for _ in 0..seconds {
                let before = fleet.desired("m");
                since += 1;
                if let Some((_, after)) = fleet.next_resize(1) {
                    prop_assert_eq!(after.abs_diff(before), 1);
                    let delay = if after > before { 10 } else { 100 };
                    prop_assert!(std::mem::take(&mut since) >= delay);
                }
            }
        }
    }
}

#[test]
fn a_dip_of_one_second_does_not_hide_that_a_step_down_would_flap() {
    let mut fleet = Fleet::scaling(2, "", BRISK);
    for second in 0..400 {
        fleet.gateways[0].running = u32::from(second % 20 != 19);
        assert_eq!(fleet.next_resize(1), None);
    }
}

#[test]
fn a_request_whose_client_has_left_counts_while_it_holds_its_slot() {
    let mut fleet = Fleet::scaling(1, "", BRISK);
    fleet.usage = ReplicaUse { running: Some(Amount::ONE), ..usage(0, None) };
    assert_eq!(fleet.next_resize(99), Some((10, 2)));
}

#[test]
fn of_starting_replicas_the_youngest_goes_though_its_zone_is_the_emptier() {
    let mut fleet = Fleet::of(&[("a", 0), ("b", 0)]);
    fleet.newcomers = Life::default();
    fleet.commit(Command::SetHostMode(NodeId(1), HostMode::Cordoned));
    fleet.apply("m", "scaling: {min: 2}");
    fleet.run(100);
    fleet.commit(Command::SetHostMode(NodeId(1), HostMode::Open));
    for (min, layout) in [(3, [2, 1]), (2, [2, 0])] {
        fleet.apply("m", &format!("scaling: {{min: {min}}}"));
        assert_eq!(fleet.layout("m"), layout);
    }
}
