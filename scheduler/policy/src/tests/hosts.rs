use berth_model::command::Command;
use berth_model::ids::NodeId;
use berth_model::state::{HostMode, Phase};

use super::fleet::{Fleet, usage};

fn silence(fleet: &mut Fleet, hosts: &[u64]) {
    fleet.silent = hosts.iter().copied().map(NodeId).collect();
}

#[test]
fn a_lost_zone_is_repaired_a_host_at_a_time_and_adopted_when_it_returns() {
    let mut fleet = Fleet::of(&[("a", 1), ("a", 1), ("a", 1), ("b", 8), ("c", 8)]);
    fleet.apply("m", "resources: {gpu: {count: 1}}; scaling: {min: 9}");
    let before = fleet.deployment("m").replicas.clone();
    silence(&mut fleet, &[0, 1, 2]);
    fleet.run(29);
    assert!(fleet.lost().is_empty());
    fleet.run(2);
    assert_eq!((fleet.lost(), fleet.state.replicas.len()), (vec![0], 10));
    fleet.run(4);
    assert_eq!(fleet.layout("m"), [0, 0, 0, 5, 4]);
    assert_eq!(fleet.state.assignments(NodeId(0)).unwrap().replicas.len(), 1);

    silence(&mut fleet, &[]);
    fleet.run(1);
    assert_eq!((fleet.lost(), &fleet.deployment("m").replicas), (vec![], &before));
}

#[test]
fn when_most_hosts_go_silent_nothing_is_replaced_and_stragglers_get_a_fresh_grace() {
    let mut fleet = Fleet::of(&[("a", 0), ("b", 0), ("c", 0)]);
    fleet.apply("m", "scaling: {min: 3}");
    silence(&mut fleet, &[0, 1]);
    fleet.run(600);
    assert!(crate::is_braked(fleet.view()));
    silence(&mut fleet, &[0]);
    fleet.run(29);
    assert_eq!((fleet.lost(), fleet.state.replicas.len()), (vec![], 3));
    fleet.run(1);
    assert_eq!(fleet.lost(), [0]);
}

#[test]
fn a_cordon_moves_nothing_and_a_drain_moves_replacement_first() {
    let mut fleet = Fleet::of(&[("a", 0), ("b", 0)]);
    fleet.apply("m", "scaling: {min: 4}");
    fleet.commit(Command::SetHostMode(NodeId(0), HostMode::Cordoned));
    fleet.apply("m", "scaling: {min: 6}");
    assert_eq!(fleet.layout("m"), [2, 4]);
    fleet.commit(Command::SetHostMode(NodeId(0), HostMode::Draining));
    while fleet.step() {
        assert!(
            fleet.replicas("m").into_iter().filter(|it| fleet.view().is_ready(it)).count() >= 6
        );
    }
    assert_eq!(fleet.layout("m"), [0, 6]);

    fleet.commit(Command::SetHostMode(NodeId(1), HostMode::Draining));
    while fleet.step() {}
    assert_eq!(fleet.layout("m"), [0, 6]);
    assert!(fleet.explain("m").pending.unwrap().reason.contains("2 hosts cordoned"));
}

#[test]
fn a_pause_stops_scaling_replacing_and_timeouts_until_it_is_lifted() {
    let mut fleet = Fleet::of(&[("a", 0), ("b", 0), ("c", 0)]);
    fleet.apply("m", "scaling: {min: 3, max: 4}");
    fleet.commit(Command::SetPaused(true));
    fleet.apply("new", "deployTimeout: 1m");
    fleet.usage = usage(200, None);
    silence(&mut fleet, &[2]);
    fleet.run(120);
    assert_eq!((fleet.state.replicas.len(), fleet.lost()), (3, vec![]));
    assert!(fleet.explain("new").pending.unwrap().reason.contains("paused"));

    fleet.commit(Command::SetPaused(false));
    fleet.run(30);
    assert_eq!((fleet.replicas("m").len(), fleet.lost()), (4, vec![2]));
    assert_eq!(fleet.deployment("new").phase, Phase::Deployed);
}
