use berth_model::command::Command;
use berth_model::ids::NodeId;
use berth_model::report::{Condition, Failure, Life};
use berth_model::state::Phase;

use super::fleet::{Fleet, key, ready};

fn crashing(restarts: u32) -> Life {
    let last_failure = Some(Failure { message: "it exited".into(), log: vec!["oops".into()] });
    Life { condition: Condition::BackingOff, restarts, last_failure, ..Life::default() }
}

#[test]
fn a_rollout_never_drops_below_the_count_nor_adds_more_than_one() {
    let mut fleet = Fleet::of(&[("a", 0), ("b", 0)]);
    fleet.apply("m", "scaling: {min: 4}");
    fleet.submit("m", "scaling: {min: 4}; env: {V: 2}");
    while fleet.step() {
        let ready = fleet.replicas("m").into_iter().filter(|it| fleet.view().is_ready(it)).count();
        assert!(ready >= 4 && fleet.state.replicas.len() <= 5);
    }
    assert_eq!((&fleet.deployment("m").phase, fleet.state.templates.len()), (&Phase::Deployed, 1));
}

#[test]
fn a_deploy_that_times_out_releases_even_its_ready_replicas() {
    let mut fleet = Fleet::of(&[("a", 2)]);
    fleet.apply("m", "resources: {gpu: {count: 1}}; scaling: {min: 3}; deployTimeout: 1m");
    fleet.run(59);
    assert_eq!(fleet.replicas("m").len(), 2);
    fleet.run(1);
    let Phase::Failed(failure) = &fleet.deployment("m").phase else { panic!("it has not failed") };
    assert!(
        failure
            .message
            .starts_with("2 of 3 replicas were ready after deployTimeout (1m); needs 1 GPU")
    );
    assert_eq!(fleet.state.hosts[&NodeId(0)].booked, Default::default());
}

#[test]
fn repeated_crashes_fail_an_update_and_the_old_version_stays() {
    let mut fleet = Fleet::of(&[("a", 0)]);
    fleet.apply("m", "scaling: {min: 2}");
    let before = (fleet.deployment("m").version.clone(), fleet.deployment("m").replicas.clone());
    fleet.newcomers = crashing(2);
    fleet.apply("m", "scaling: {min: 3}; env: {V: 2}");
    assert!(matches!(fleet.deployment("m").phase, Phase::Deploying { .. }));
    fleet.newcomers = crashing(3);
    while fleet.step() {}
    let after = fleet.deployment("m");
    assert!(matches!(&after.phase, Phase::RolledBack(failure) if failure.log == ["oops"]));
    assert_eq!((after.version.clone(), after.replicas.clone()), before);
}

#[test]
fn a_rollout_on_a_full_fleet_says_why_it_waits_and_going_back_restarts_nothing() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.apply("m", "resources: {gpu: {count: 1}}");
    let before = fleet.deployment("m").replicas.clone();
    fleet.apply("m", "resources: {gpu: {count: 1}}; env: {V: 2}");
    assert!(fleet.explain("m").pending.unwrap().reason.starts_with("a replacement starts before"));
    fleet.apply("m", "resources: {gpu: {count: 1}}");
    assert_eq!(
        (&fleet.deployment("m").phase, &fleet.deployment("m").replicas),
        (&Phase::Deployed, &before)
    );
}

#[test]
fn a_slow_rollout_that_makes_progress_does_not_time_out() {
    let mut fleet = Fleet::of(&[("a", 0)]);
    fleet.apply("m", "scaling: {min: 3}");
    fleet.newcomers = Life::default();
    fleet.apply("m", "scaling: {min: 3}; env: {V: 2}; deployTimeout: 1m");
    for _ in 0..3 {
        fleet.run(50);
        fleet.newcomers = ready();
        fleet.step();
        fleet.newcomers = Life::default();
        while fleet.step() {}
    }
    assert_eq!(fleet.deployment("m").phase, Phase::Deployed);
}

#[test]
fn a_silent_host_keeps_its_bookings_until_it_reports() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.apply("m", "resources: {gpu: {count: 1}}");
    fleet.silent.insert(NodeId(0));
    fleet.commit(Command::Delete(key("m")));
    fleet.run(600);
    fleet.step();
    assert_eq!(fleet.state.hosts[&NodeId(0)].booked.claims.len(), 1);
    fleet.silent.clear();
    fleet.step();
    assert!(fleet.state.deployments.is_empty() && fleet.state.templates.is_empty());
}

#[test]
fn on_a_full_fleet_a_replica_that_serves_nothing_makes_way_for_its_fix() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.apply("m", "resources: {gpu: {count: 1}}");
    fleet.veterans = crashing(9);
    fleet.apply("m", "resources: {gpu: {count: 1}}; env: {FIXED: 1}");
    assert_eq!(fleet.replicas("m")[0].template, fleet.deployment("m").version.template);
}

#[test]
fn the_defaults_outlast_a_server_that_downloads_for_over_an_hour() {
    const DOWNLOAD_SECONDS: u64 = 65 * 60;
    let mut fleet = Fleet::of(&[("a", 0)]);
    fleet.newcomers = Life::default();
    fleet.apply("m", "health: /health");
    let first = fleet.replicas("m")[0].clone();
    assert!(
        fleet.state.template(first.template).model.probes.start_timeout.as_secs()
            > DOWNLOAD_SECONDS
    );
    fleet.run(DOWNLOAD_SECONDS);
    fleet.newcomers = ready();
    fleet.run(1);
    fleet.settle();
    assert_eq!(
        (&fleet.deployment("m").phase, &fleet.replicas("m")[0].id),
        (&Phase::Deployed, &first.id)
    );
}

#[test]
fn a_deploy_succeeds_at_its_required_count_and_carries_on_to_min() {
    let mut fleet = Fleet::of(&[("a", 2), ("b", 1)]);
    fleet.life_on.insert(NodeId(1), crashing(5));
    fleet.apply("m", "resources: {gpu: 1}; scaling: {min: 4, required: 2}; deployTimeout: 1m");
    fleet.run(120);
    assert_eq!((&fleet.deployment("m").phase, fleet.desired("m")), (&Phase::Deployed, 4));
    fleet.assert_explains("deployed with 2 of min 4 replicas ready; replica m-");
    fleet.assert_explains(": it exited");
    assert_eq!(fleet.explain("m").pending.unwrap().count, 1);

    fleet.life_on.clear();
    fleet.settle();
    fleet.assert_explains("deployed with 3 of min 4");
}

#[test]
fn a_deploy_fails_only_once_its_required_count_is_out_of_reach() {
    for (crashing_hosts, has_failed) in [(1, false), (2, true)] {
        let mut fleet = Fleet::of(&[("a", 0), ("b", 0), ("c", 0)]);
        fleet.newcomers = Life::default();
        fleet.life_on.extend((0..crashing_hosts).map(|host| (NodeId(host), crashing(3))));
        fleet.apply("m", "scaling: {min: 3, required: 2}");
        assert_eq!(matches!(fleet.deployment("m").phase, Phase::Failed(_)), has_failed);
    }
}
