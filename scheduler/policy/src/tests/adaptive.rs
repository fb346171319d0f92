use std::time::Duration;

use super::fleet::{Fleet, key};

const RULE: &str = "max: 40, adaptive: {late: 1%, wait: 2s}";

/// Requests of 2 s each keep ten replicas' slots full.
fn loaded() -> Fleet {
    let mut fleet = Fleet::scaling(20, "concurrencyLimit: 4", RULE);
    (fleet.gateways[0].rate, fleet.gateways[0].running) = (20, 40);
    fleet.run(1000);
    fleet
}

#[test]
fn it_learns_what_a_replica_carries_and_keeps_some_spare() {
    let fleet = loaded();
    assert!((11..20).contains(&fleet.desired("m")), "{}", fleet.explain("m").count);
    let route = fleet.state.all_routes().endpoints[&key("m")].clone().unwrap();
    assert_eq!(route.splits[0].queueing.late_after, Some(Duration::from_secs(2)));
}

#[test]
fn a_scheduler_that_starts_has_what_was_learned_and_waits_before_shrinking() {
    let mut fleet = loaded();
    fleet.run(60);
    assert!(fleet.deployment("m").past.learned.is_some());
    let before = fleet.desired("m");
    fleet.forget_readings();
    (fleet.gateways[0].rate, fleet.gateways[0].running) = (2, 4);
    fleet.run(60);
    assert!(fleet.desired("m") >= before);
    fleet.run(900);
    assert!(fleet.desired("m") < 6, "{}", fleet.explain("m").count);
}

#[test]
fn with_no_gateway_heard_it_does_not_shrink() {
    let mut fleet = loaded();
    fleet.gateways.iter_mut().for_each(|it| it.silent = true);
    fleet.run(10);
    assert_eq!(fleet.next_resize(900), None);
}
