use std::sync::Arc;
use std::time::Duration;

use berth_model::access::Secret;
use berth_model::command::{Command, Rejection};
use berth_model::ids::{Name, NodeId};
use berth_model::report::{Condition, Failure, Life, ReplicaUse, Startup};
use berth_model::routes::Split;
use berth_model::spec::Cold;
use berth_model::state::{Endpoint, Phase};
use berth_model::units::Amount;
use proptest::prelude::*;

use super::fleet::{Fleet, key, ready, seeded, spec, usage};

const QUICK: &str = "min: 0, max: 4, zero: {idle: 20s, minUptime: 0s}";

fn deployed(scaling: &str) -> Fleet {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.run(2);
    fleet.apply("m", &format!("scaling: {{{scaling}}}"));
    fleet
}

fn asleep(scaling: &str) -> Fleet {
    let mut fleet = deployed(scaling);
    fleet.run(100);
    assert_eq!((fleet.desired("m"), fleet.state.replicas.len()), (0, 0));
    fleet
}

fn split(fleet: &Fleet) -> Split {
    fleet.state.all_routes().endpoints[&key("m")].clone().unwrap().splits.remove(0)
}

#[test]
fn a_deploy_starts_a_replica_and_an_idle_hour_ends_it() {
    let mut fleet = deployed("min: 0");
    assert_eq!((fleet.replicas("m").len(), &fleet.deployment("m").phase), (1, &Phase::Deployed));
    assert_eq!(fleet.next_resize(4000), Some((3601, 0)));
    assert_eq!(fleet.explain("m").count, "at zero until there is work for it");
    assert_eq!((split(&fleet).failed, split(&fleet).queueing.cold), (false, Cold::Hold));
}

#[test]
fn under_concurrency_it_goes_straight_to_zero_after_the_down_delay() {
    let mut fleet = deployed("min: 0, max: 4, zero: {initial: 3}, concurrency: {downDelay: 2m}");
    fleet.run(121);
    assert_eq!(fleet.desired("m"), 0);
    fleet.request("m", 1);
    assert_eq!(fleet.desired("m"), 3);
}

#[test]
fn many_requests_between_two_samples_cause_one_wake_to_the_initial_count() {
    let mut fleet = asleep("min: 0, max: 4, zero: {initial: 2, idle: 20s, minUptime: 0s}");
    let resizes = fleet.deployment("m").resizes.len();
    (0..50).for_each(|_| fleet.request("m", 3));
    assert_eq!((fleet.replicas("m").len(), fleet.deployment("m").resizes.len()), (2, resizes + 1));
}

#[test]
fn demand_from_before_it_slept_does_not_raise_the_initial_count() {
    let mut fleet = deployed(QUICK);
    (fleet.usage, fleet.gateways[0].rate) = (usage(200, None), 1);
    fleet.run(20);
    (fleet.usage, fleet.gateways[0].rate) = (usage(0, None), 0);
    assert_eq!((fleet.desired("m"), fleet.next_resize(99)), (4, Some((31, 0))));
    fleet.run(1);
    fleet.request("m", 1);
    assert_eq!(fleet.desired("m"), 1);
}

#[test]
fn min_uptime_holds_after_each_wake() {
    let mut fleet = asleep("min: 0, zero: {idle: 10s, minUptime: 1m}, max: 1");
    fleet.request("m", 1);
    fleet.run(21);
    fleet.assert_explains("40s of minUptime (1m) is left");
    assert_eq!(fleet.next_resize(99), Some((40, 0)));
}

#[test]
fn both_timers_start_only_once_a_replica_is_ready() {
    for is_first_deploy in [true, false] {
        let mut fleet = if is_first_deploy { Fleet::of(&[("a", 1)]) } else { asleep(QUICK) };
        fleet.newcomers = Life::default();
        fleet.apply("m", &format!("scaling: {{{QUICK}}}"));
        fleet.request("m", 1);
        assert_eq!((fleet.desired("m"), fleet.next_resize(1200)), (1, None));
        fleet.newcomers = ready();
        fleet.settle();
        assert_eq!(fleet.next_resize(99), Some((21, 0)));
    }
}

#[test]
fn a_request_that_runs_or_is_held_for_long_is_not_idleness() {
    for (running, waiting) in [(1, 0), (0, 1)] {
        let mut fleet = deployed(
            "min: 0, max: 4, zero: {idle: 20s, minUptime: 0s}, utilization: {requestsPerMinute: 9, window: 15s}",
        );
        (fleet.gateways[1].running, fleet.gateways[1].waiting) = (running, waiting);
        assert_eq!(fleet.next_resize(600), None);
        (fleet.gateways[1].running, fleet.gateways[1].waiting) = (0, 0);
        assert_eq!(fleet.next_resize(99), Some((21, 0)), "timed from its end");
    }
}

#[test]
fn a_request_during_the_last_drain_gets_the_same_gpu_once_it_is_free() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.apply("m", &format!("scaling: {{{QUICK}}}; resources: {{gpu: 1}}"));
    fleet.run(20);
    fleet.freeze(1);
    assert!(fleet.step() && fleet.desired("m") == 0);
    assert!(
        fleet.state.replicas.values().all(|it| it.is_stopping())
            && !fleet.state.replicas.is_empty()
    );
    fleet.request("m", 1);
    assert_eq!((fleet.claims("m").len(), split(&fleet).targets.len()), (1, 1));
}

#[test]
fn silence_is_not_idleness() {
    let mut fleet = deployed(QUICK);
    fleet.gateways.iter_mut().for_each(|it| it.silent = true);
    assert_eq!(fleet.next_resize(600), None);
    fleet.assert_explains("not going to zero while a gateway or a backlog is unheard");

    fleet.gateways[0].silent = false;
    fleet.usage = ReplicaUse { running: Some(Amount(1)), ..usage(0, None) };
    assert_eq!(fleet.next_resize(600), None, "requests still come through the other");
    fleet.usage = usage(0, None);
    assert_eq!(fleet.next_resize(99), Some((20, 0)));
}

#[test]
fn a_gateway_that_counts_nothing_keeps_it_up() {
    let mut fleet = deployed(QUICK);
    for _ in 0..100 {
        fleet.seen.hear_gateway(&fleet.state, NodeId(2000), Arc::default(), fleet.now);
        assert_eq!(fleet.next_resize(1), None);
    }
}

#[test]
fn a_scheduler_that_starts_neither_wakes_it_nor_ends_it_early() {
    let mut fleet = deployed(QUICK);
    fleet.request("m", 1);
    fleet.run(15);
    fleet.forget_readings();
    assert_eq!(fleet.next_resize(99), Some((21, 0)));
    fleet.forget_readings();
    assert_eq!(fleet.next_resize(99), None);
}

#[test]
fn a_wake_that_finds_no_room_says_so_and_lapses_with_the_requests() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.apply("m", &format!("scaling: {{{QUICK}}}; resources: {{gpu: 1}}"));
    fleet.run(30);
    fleet.apply("other", "resources: {gpu: 1}");
    fleet.request("m", 1);
    assert_eq!(fleet.pending("m"), "needs 1 GPU; found 1 host with those GPUs taken");
    assert_eq!(fleet.next_resize(99), Some((21, 0)));
}

#[test]
fn at_zero_a_new_template_is_tried_and_new_settings_start_nothing() {
    let mut fleet = asleep(QUICK);
    let rejecting = "scaling: {min: 0, zero: {idle: 20s, cold: reject}}";
    fleet.apply("m", rejecting);
    assert_eq!((fleet.desired("m"), &fleet.deployment("m").phase), (0, &Phase::Deployed));
    assert_eq!(split(&fleet).queueing.cold, Cold::Reject);
    fleet.apply("m", &format!("{rejecting}; args: [new]"));
    assert_eq!(fleet.replicas("m").len(), 1);
}

#[test]
fn a_failed_update_and_a_new_secret_leave_it_at_zero() {
    let secret = |value| Command::SetSecret(key("token"), Some(Secret(vec![value])));
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.commit(secret(1));
    let working = format!("scaling: {{{QUICK}}}; env: {{TOKEN: {{secret: token}}}}");
    fleet.apply("m", &working);
    fleet.run(30);
    fleet.commit(secret(2));
    fleet.settle();
    assert_eq!((fleet.desired("m"), &fleet.deployment("m").phase), (0, &Phase::Deployed));

    let last_failure = Some(Failure::without_log("no such program"));
    fleet.newcomers = Life { condition: Condition::Broken, last_failure, ..Life::default() };
    fleet.apply("m", &format!("{working}; args: [broken]"));
    assert!(matches!(fleet.deployment("m").phase, Phase::RolledBack(_)));
    assert_eq!((fleet.state.replicas.len(), split(&fleet).queueing.startup.is_some()), (0, true));
}

#[test]
fn new_settings_take_effect_while_a_wake_waits_for_its_replica() {
    let mut fleet = asleep(QUICK);
    fleet.newcomers = Life::default();
    fleet.request("m", 1);
    fleet.apply("m", "scaling: {min: 0}");
    assert_eq!((fleet.desired("m"), &fleet.deployment("m").phase), (1, &Phase::Deployed));
}

#[test]
fn time_without_a_leader_is_not_start_up_time() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.submit("m", "");
    fleet.step();
    fleet.freeze(600);
    let [pull, fetch, load] = [5, 8, 10].map(Duration::from_secs);
    fleet.newcomers = Life { startup: Some(Startup { pull, fetch, load }), ..ready() };
    fleet.settle();
    assert_eq!(split(&fleet).queueing.startup, Some(Duration::from_secs(20)));
}

#[test]
fn gateways_learn_the_usual_start_up_time() {
    let mut fleet = asleep(QUICK);
    for seconds in [40, 300, 50] {
        fleet.newcomers = Life::default();
        fleet.request("m", 1);
        fleet.run(seconds);
        fleet.newcomers = ready();
        fleet.settle();
        fleet.run(30);
    }
    assert_eq!(split(&fleet).queueing.startup, Some(Duration::from_secs(40)));
}

#[test]
fn deployments_behind_one_endpoint_sleep_and_wake_apart() {
    let mut fleet = deployed(QUICK);
    fleet.apply("canary", &format!("scaling: {{{QUICK}}}"));
    let traffic = vec![(key("m").name, 90), (key("canary").name, 10)];
    fleet
        .state
        .endpoints
        .insert(key("m"), Arc::new(Endpoint { traffic, details: Default::default() }));
    fleet.run(30);
    fleet.request("canary", 1);
    let route = fleet.state.all_routes().endpoints[&key("m")].clone().unwrap();
    assert_eq!(route.splits.iter().map(|it| it.targets.len()).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn only_a_cluster_that_asks_undeploys_what_stays_at_zero() {
    let mut fleet = asleep(QUICK);
    fleet.freeze(40 * 86_400);
    fleet.run(2);
    assert_eq!(fleet.deployment("m").phase, Phase::Deployed);
    fleet.commit(Command::SetUndeployAfter(Some(Duration::from_secs(41 * 86_400))));
    fleet.run(2);
    assert!(!split(&fleet).failed);
    fleet.freeze(86_400);
    fleet.run(1);
    assert!(split(&fleet).failed, "time alone must bring it about");
    fleet.request("m", 1);
    assert_eq!(fleet.desired("m"), 0);
    assert!(fleet.explain("m").count.starts_with("undeployed after"));
    fleet.apply("m", &format!("scaling: {{{QUICK}}}"));
    assert_eq!(split(&fleet).targets.len(), 1);
}

#[test]
fn a_cluster_with_an_older_scheduler_refuses_it_and_keeps_no_past() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.state.version = 1;
    let specs = vec![spec("m", "scaling: {min: 0}")];
    let refusal =
        fleet.state.check_version(&Command::Apply { project: Name::default_project(), specs });
    assert_eq!(refusal, Err(Rejection::ClusterTooOld { cluster: 1, needed: 2 }));
    fleet.apply("m", "");
    fleet.run(150);
    fleet.apply("m", "resources: {cpu: 2}");
    assert_eq!(fleet.deployment("m").past, Default::default());
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn it_is_up_after_every_request_and_at_zero_after_every_long_silence(
        policy in prop::sample::select(&["utilization", "concurrency", "adaptive"][..]),
        gaps in prop::collection::vec(prop_oneof![0..40u64, 18..24u64], 1..12),
    ) {
        let mut fleet = deployed(&format!("{QUICK}, {policy}: {{}}"));
        for gap in gaps {
            fleet.request("m", 1);
            for second in 0..gap {
                let is_up = !split(&fleet).targets.is_empty();
                prop_assert!(if is_up { second <= 21 } else { second >= 20 }, "at {second}");
                fleet.run(1);
            }
        }
    }
}
