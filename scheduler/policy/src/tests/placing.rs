use std::collections::BTreeSet;

use berth_model::command::{Change, Command, Decision};
use berth_model::hardware::Booking;
use berth_model::ids::NodeId;
use berth_model::units::{Cpu, Memory};
use proptest::prelude::*;

use super::fleet::{Fleet, key, seeded};

fn gpus(count: u32, replicas: usize, spread: &str) -> String {
    format!(
        "resources: {{gpu: {{count: {count}}}}}; scaling: {{min: {replicas}}}; spread: {spread}"
    )
}

#[test]
fn a_gpu_replica_books_its_fraction_of_the_host_and_others_a_default() {
    let mut fleet = Fleet::of(&[("a", 8)]);
    fleet.apply("two", &gpus(2, 1, "none"));
    fleet.apply("plain", "");
    fleet.apply("stated", "resources: {cpu: 100m, memory: 1Gi, gpu: {count: 1}}");
    let booked = |name| {
        let booking = &fleet.replicas(name)[0].booking;
        (booking.cpu, booking.memory, booking.claims.len())
    };
    assert_eq!(booked("two"), (Cpu::cores(14), Memory::gib(112), 2));
    assert_eq!(booked("plain"), (Cpu::cores(1), Memory::mib(512), 0));
    assert_eq!(booked("stated"), (Cpu(100), Memory::gib(1), 1));
}

#[test]
fn eight_sliced_gpus_hold_56_replicas_a_card_at_a_time_and_no_whole_gpu() {
    let mut fleet = Fleet::of(&[("a", 8)]);
    fleet.change_host(0, |host| host.gpus.iter_mut().for_each(Fleet::slice_into_sevenths));
    fleet.apply("whole", &gpus(1, 1, "none"));
    let reason = fleet.explain("whole").pending.unwrap().reason;
    assert!(
        reason.ends_with("1 host without such GPUs; the fleet has h100-80gb (MIG only: 1g.10gb)"),
        "{reason}"
    );
    fleet.apply("m", "resources: {gpu: {mig: 1g.10gb}}; scaling: {min: 7}");
    assert!(
        fleet
            .replicas("m")
            .iter()
            .all(|it| it.booking.claims[0].to_string().starts_with("MIG-GPU-0-0-"))
    );
    fleet.apply("m", "resources: {gpu: {mig: 1g.10gb}}; scaling: {min: 57}");
    assert_eq!((fleet.replicas("m").len(), fleet.explain("m").pending.unwrap().count), (56, 1));
}

#[test]
fn a_host_with_fewer_cards_than_a_replica_needs_has_too_few() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.apply("m", &gpus(4, 1, "none"));
    let reason = fleet.pending("m");
    assert!(reason.contains("1 host with too few such GPUs; the fleet has"), "{reason}");
}

#[test]
fn different_models_share_the_tightest_host_that_fits() {
    let mut fleet = Fleet::of(&[("a", 8), ("a", 4), ("a", 8), ("a", 0)]);
    fleet.apply("plain", "");
    fleet.apply("three", &gpus(3, 1, "none"));
    fleet.apply("six", &gpus(6, 1, "none"));
    fleet.apply("ones", &gpus(1, 3, "none"));
    let layouts = ["plain", "three", "six", "ones"].map(|name| fleet.layout(name));
    assert_eq!(layouts, [[0, 0, 0, 1], [0, 1, 0, 0], [1, 0, 0, 0], [2, 1, 0, 0]]);
}

#[test]
fn faulty_gpus_other_types_and_silent_hosts_get_nothing() {
    let mut fleet = Fleet::of(&[("a", 1), ("a", 1), ("a", 1)]);
    fleet.change_host(0, |host| host.gpus[0].fault = Some("lost".into()));
    fleet.change_host(1, |host| host.gpus[0].kind = "l4".parse().unwrap());
    fleet.silent.insert(NodeId(2));
    fleet.run(6);
    fleet.apply("m", "resources: {gpu: {type: h100-80gb}}");
    let reason = fleet.explain("m").pending.unwrap().reason;
    assert_eq!(
        reason,
        "needs 1 h100-80gb GPU; found 1 host not reporting, 1 host without such GPUs, \
         1 host with those GPUs withheld (h0: lost)"
    );
}

#[test]
fn zones_stay_even_and_packed_and_only_strict_waits() {
    let hosts = [("a", 8), ("a", 8), ("b", 8), ("c", 1), ("d", 0)];
    for (spread, expected) in [("zones", [3, 0, 3, 1, 0]), ("strict", [2, 0, 2, 1, 0])] {
        let mut fleet = Fleet::of(&hosts);
        fleet.apply("m", &gpus(1, 7, spread));
        assert_eq!(fleet.layout("m"), expected);
        assert_eq!(
            fleet.explain("m").pending.map(|it| it.count),
            (spread == "strict").then_some(2)
        );
    }
}

#[test]
fn in_one_zone_replicas_use_two_hosts_and_keep_two_when_shrinking() {
    let mut fleet = Fleet::of(&[("a", 8), ("a", 8), ("a", 8)]);
    fleet.apply("m", &gpus(1, 6, "zones"));
    assert_eq!(fleet.layout("m"), [5, 1, 0]);
    assert_eq!(fleet.explain("m").warnings, ["losing zone a would take it down"]);
    fleet.apply("m", &gpus(1, 2, "zones"));
    assert_eq!(fleet.layout("m"), [1, 1, 0]);
    fleet.apply("m", &gpus(1, 1, "zones"));
    assert!(fleet.explain("m").warnings[0].starts_with("losing host h"));
}

#[test]
fn shrinking_empties_hosts() {
    let mut fleet = Fleet::of(&[("a", 4), ("a", 4), ("a", 4)]);
    fleet.apply("other", &gpus(3, 1, "none"));
    fleet.apply("m", &gpus(1, 7, "none"));
    assert_eq!(fleet.layout("m"), [1, 4, 2]);
    fleet.apply("m", &gpus(1, 5, "none"));
    assert_eq!(fleet.layout("m"), [1, 4, 0]);
    fleet.apply("m", &gpus(1, 1, "none"));
    assert_eq!(fleet.layout("m"), [1, 0, 0]);
}

#[test]
fn applying_an_entry_checks_capacity_again() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.apply("m", &gpus(1, 1, "none"));
    let taken = fleet.replicas("m")[0].booking.claims.clone();
    let booking = Booking { claims: taken, ..Booking::default() };
    let place = Change::Place {
        replica: "m-x".parse().unwrap(),
        host: NodeId(0),
        booking,
        reason: "".into(),
    };
    let generation = fleet.deployment("m").generation;
    fleet.commit(Command::Decide(vec![Decision {
        deployment: key("m"),
        generation,
        changes: vec![place],
    }]));
    assert_eq!(fleet.state.replicas.len(), 1);
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn resizing_and_replacing_keep_zones_even_and_book_each_gpu_once(
        zones in prop::collection::vec(0..3usize, 1..7),
        steps in prop::collection::vec((0..2usize, 1..9usize, 0..2u32), 1..8),
    ) {
        let hosts: Vec<_> = zones.iter().map(|zone| (["a", "b", "c"][*zone], 24)).collect();
        let mut fleet = Fleet::of(&hosts);
        for (name, replicas, version) in steps {
            let name = ["x", "y"][name];
            fleet.apply(name, &format!("{}; env: {{V: {version}}}", gpus(1, replicas, "zones")));
            let layout = fleet.layout(name);
            let in_zone = |zone: &usize| layout.iter().zip(&zones).filter(|it| it.1 == zone).map(|it| it.0).sum();
            let counts: BTreeSet<usize> = zones.iter().map(in_zone).collect();
            prop_assert_eq!(layout.iter().sum::<usize>(), replicas);
            prop_assert!(counts.last().unwrap() - counts.first().unwrap() <= 1, "{layout:?}");
            prop_assert!(layout.iter().filter(|count| **count > 0).count() >= replicas.min(hosts.len()).min(2));
            let devices: BTreeSet<_> = fleet.state.replicas.values().map(|it| &it.booking.claims[0]).collect();
            prop_assert_eq!(devices.len(), fleet.state.replicas.len());
        }
    }
}
