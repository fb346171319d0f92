use berth_model::ids::NodeId;
use berth_model::limits::SETBACK_HOSTS_KEPT;
use berth_model::report::{Condition, Failure, Life};
use berth_model::state::Phase;

use super::containers::{PRIVATE, set_login};
use super::fleet::{Fleet, wanting};

fn unprepared() -> Life {
    let last_failure = Some(Failure::without_log("no such image"));
    Life { condition: Condition::Unprepared, last_failure, ..Life::default() }
}

fn attempts(fleet: &Fleet) -> u32 {
    fleet.deployment("m").setbacks.iter().map(|(_, setback)| setback.count).sum()
}

fn failure(fleet: &Fleet) -> &str {
    match &fleet.deployment("m").phase {
        Phase::Failed(failure) | Phase::RolledBack(failure) => &failure.message,
        other => panic!("it is {other:?}"),
    }
}

/// It has deployed, and now its only host cannot prepare its replica.
fn let_down() -> Fleet {
    let mut fleet = Fleet::of(&[("a", 0)]);
    fleet.commit(set_login("old"));
    fleet.apply("m", PRIVATE);
    fleet.run(1);
    fleet.life_on.insert(NodeId(0), unprepared());
    fleet.settle();
    fleet
}

#[test]
fn on_one_host_a_deploy_fails_with_the_cause_after_three_attempts_and_holds_nothing() {
    let mut fleet = Fleet::of(&[("a", 8)]);
    fleet.newcomers = unprepared();
    fleet.apply("m", &wanting("count: 1", 8));
    assert_eq!((attempts(&fleet), fleet.state.replicas.len()), (1, 0));
    assert!(fleet.pending("m").ends_with("tried again after a failure (h0: no such image)"));
    fleet.run(2);
    assert_eq!(attempts(&fleet), 2);
    fleet.run(1);
    assert_eq!(
        failure(&fleet),
        "3 attempts to prepare a replica failed, the last on h0: no such image"
    );
    assert_eq!(fleet.state.hosts[&NodeId(0)].booked, Default::default());
}

#[test]
fn every_other_host_is_tried_before_a_deploy_fails() {
    let mut fleet = Fleet::of(&[("a", 0); 6]);
    fleet.life_on = (0..5).map(|host| (NodeId(host), unprepared())).collect();
    fleet.apply("m", "scaling: {min: 2}");
    assert_eq!(
        (&fleet.deployment("m").phase, fleet.layout("m")),
        (&Phase::Deployed, vec![0, 0, 0, 0, 0, 2])
    );
}

#[test]
fn failures_that_outlast_the_back_off_still_reach_every_host_and_end_the_deploy() {
    let mut fleet = Fleet::of(&[("a", 0); 4]);
    fleet.submit("m", "");
    for host in 0..4 {
        fleet.newcomers =
            Life { condition: Condition::Preparing("pulling".into()), ..Life::default() };
        fleet.settle();
        fleet.run(700);
        assert_eq!(fleet.replicas("m")[0].host, NodeId(host));
        fleet.newcomers = unprepared();
        fleet.step();
    }
    assert!(failure(&fleet).starts_with("4 attempts"));
}

#[test]
fn a_failed_update_keeps_the_old_version_and_holds_nothing_against_its_host() {
    let mut fleet = Fleet::of(&[("a", 0)]);
    fleet.apply("m", "image: m:1");
    let before = fleet.deployment("m").replicas.clone();
    fleet.newcomers = unprepared();
    fleet.apply("m", "image: m:2");
    fleet.run(3);
    assert!(failure(&fleet).ends_with("no such image"));
    assert_eq!((&fleet.deployment("m").replicas, attempts(&fleet)), (&before, 0));
}

#[test]
fn the_back_off_doubles_up_to_five_minutes_and_success_resets_it() {
    let mut fleet = let_down();
    for pause in [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300] {
        let before = attempts(&fleet);
        fleet.run(pause - 1);
        assert_eq!(attempts(&fleet), before);
        fleet.run(1);
        assert_eq!(attempts(&fleet), before + 1);
    }
    fleet.life_on.clear();
    fleet.run(300);
    assert_eq!((attempts(&fleet), fleet.layout("m")), (0, vec![1]));
}

#[test]
fn an_apply_or_a_new_credential_ends_the_back_off_at_once() {
    let remedies: [fn(&mut Fleet); 2] =
        [|fleet| fleet.submit("m", PRIVATE), |fleet| fleet.commit(set_login("new"))];
    for remedy in remedies {
        let mut fleet = let_down();
        fleet.run(100);
        fleet.life_on.clear();
        remedy(&mut fleet);
        fleet.settle();
        assert_eq!(fleet.layout("m"), [1]);
    }
}

#[test]
fn a_large_fleet_is_neither_tried_to_its_end_nor_churned() {
    let mut fleet = Fleet::of(&[("a", 0); 2 * SETBACK_HOSTS_KEPT]);
    fleet.newcomers = unprepared();
    fleet.apply("m", "");
    assert!(failure(&fleet).starts_with(&format!("{SETBACK_HOSTS_KEPT} attempts")));

    fleet.newcomers = fleet.veterans.clone();
    fleet.apply("m", "");
    (fleet.newcomers, fleet.veterans) = (unprepared(), unprepared());
    let placed_before = fleet.state.serial;
    fleet.run(60);
    assert!(fleet.state.serial - placed_before <= 7 * SETBACK_HOSTS_KEPT as u64);
    assert_eq!(fleet.deployment("m").setbacks.iter().count(), SETBACK_HOSTS_KEPT);
}

#[test]
fn preparing_ends_only_with_the_deploy_timeout_which_says_how_far_it_came() {
    let mut fleet = Fleet::of(&[("a", 0)]);
    fleet.newcomers.condition = Condition::Preparing("pulling m:1: 1Gi of 9Gi".into());
    fleet.apply("m", "deployTimeout: 1h");
    fleet.run(3599);
    assert_eq!(fleet.layout("m"), [1]);
    fleet.run(1);
    assert!(failure(&fleet).ends_with("(1h); pulling m:1: 1Gi of 9Gi"));
}
