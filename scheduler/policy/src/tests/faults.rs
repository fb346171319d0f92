use berth_model::command::Command;
use berth_model::hardware::{DeviceId, Gpu, Mig, Slicing};
use berth_model::ids::NodeId;
use berth_model::report::{Condition, Life};

use super::fleet::{Fleet, key, ready, wanting};

fn quarantine(gpu: &mut Gpu) {
    (gpu.fault, gpu.quarantined) = (Some("XID 79".into()), true);
}

fn withhold(gpu: &mut Gpu) {
    gpu.fault = Some("a stranger holds it".into());
}

fn waiting() -> Life {
    Life { condition: Condition::Waiting("it is missing or faulty".into()), ..Life::default() }
}

#[test]
fn a_replica_leaves_a_quarantined_or_missing_card_once_its_replacement_is_ready() {
    let mishaps: [fn(&mut Vec<Gpu>); 2] =
        [|gpus| quarantine(&mut gpus[0]), |gpus| drop(gpus.remove(0))];
    for mishap in mishaps {
        let mut fleet = Fleet::of(&[("a", 4)]);
        fleet.apply("m", &wanting("count: 1", 1));
        let mut inventory = fleet.state.hosts[&NodeId(0)].inventory.clone();
        mishap(&mut inventory.gpus);
        let touched = fleet.try_commit(Command::RecordHosts(vec![(NodeId(0), inventory)])).unwrap();
        assert!(touched.deployments.contains(&key("m")));
        fleet.newcomers = Life::default();
        fleet.settle();
        assert_eq!(fleet.claims("m"), ["GPU-0-0", "GPU-0-1"]);
        fleet.newcomers = ready();
        fleet.settle();
        assert_eq!(fleet.claims("m"), ["GPU-0-1"]);
    }
}

#[test]
fn a_replica_leaves_an_operators_partition_that_has_gone() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.change_cards(0, Fleet::slice_into_sevenths);
    fleet.apply("m", &wanting("mig: 1g.10gb", 1));
    fleet.change_cards(0, |gpu| drop(gpu.mig.as_mut().unwrap().partitions.remove(0)));
    fleet.settle();
    assert_eq!(fleet.claims("m"), ["MIG-GPU-0-0-1"]);
}

#[test]
fn without_room_a_displaced_replica_serves_for_as_long_as_it_can() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.apply("m", &wanting("count: 1", 1));
    fleet.change_cards(0, quarantine);
    fleet.settle();
    assert_eq!(fleet.layout("m"), [1]);
    assert!(fleet.pending("m").contains("is to move, since GPU-0-0 is quarantined"));
    fleet.veterans.condition = Condition::BackingOff;
    fleet.settle();
    assert!(fleet.state.replicas.is_empty());
    assert_eq!(fleet.pending("m"), "needs 1 GPU; found 1 host with those GPUs faulty (h0: XID 79)");
}

#[test]
fn a_displaced_replica_stops_first_if_its_replacement_needs_its_other_cards() {
    let mut fleet = Fleet::of(&[("a", 3)]);
    fleet.apply("m", &wanting("count: 2", 1));
    fleet.change_host(0, |host| quarantine(&mut host.gpus[0]));
    fleet.settle();
    assert_eq!(fleet.claims("m"), ["GPU-0-1", "GPU-0-2"]);
}

#[test]
fn replicas_that_are_down_on_a_quarantined_card_are_replaced_all_at_once() {
    let mut fleet = Fleet::managed(&[("a", 2)]);
    fleet.apply("m", &wanting("mig: 1g.10gb", 7));
    (fleet.newcomers, fleet.veterans.condition) = (Life::default(), Condition::Unhealthy);
    fleet.change_host(0, |host| quarantine(&mut host.gpus[0]));
    fleet.settle();
    assert_eq!(fleet.claims("m").iter().filter(|claim| claim.ends_with("GPU-0-1")).count(), 7);
}

#[test]
fn a_mere_fault_or_a_driver_that_lists_nothing_stops_no_replica_that_runs() {
    let mut fleet = Fleet::of(&[("a", 2), ("a", 8)]);
    fleet.apply("m", &wanting("count: 1", 1));
    let before = fleet.deployment("m").replicas.clone();
    fleet.change_cards(0, withhold);
    fleet.apply("new", &wanting("count: 1", 1));
    assert_eq!(fleet.layout("new"), [0, 1]);
    fleet.host_use.entry(NodeId(0)).or_default().driver_fault = Some("a version mismatch".into());
    fleet.change_host(0, |host| host.gpus.clear());
    fleet.run(60);
    assert_eq!((&fleet.deployment("m").replicas, fleet.explain("m").pending), (&before, None));
}

#[test]
fn a_replica_that_waits_for_a_withheld_card_keeps_its_place_until_there_is_another() {
    let mut fleet = Fleet::of(&[("a", 1), ("a", 2)]);
    fleet.apply("m", &wanting("count: 1", 1));
    fleet.apply("other", &wanting("count: 2", 1));
    let before = fleet.deployment("m").replicas.clone();
    fleet.life_on.insert(NodeId(0), waiting());
    fleet.change_cards(0, withhold);
    fleet.settle();
    assert_eq!(fleet.deployment("m").replicas, before);
    assert!(fleet.pending("m").contains("waits for a device that is not on offer"));
    fleet.commit(Command::Delete(key("other")));
    fleet.settle();
    assert_eq!(fleet.layout("m"), [0, 1]);
}

#[test]
fn a_replica_that_waits_only_for_its_predecessor_to_exit_stays() {
    let mut fleet = Fleet::of(&[("a", 2)]);
    fleet.newcomers = waiting();
    fleet.apply("m", &wanting("count: 1", 1));
    assert_eq!((fleet.claims("m"), fleet.explain("m").pending), (vec!["GPU-0-0".into()], None));
}

#[test]
fn pending_reasons_tell_taken_faulty_withheld_and_unsliceable_cards_apart() {
    let mut fleet = Fleet::managed(&[("a", 1), ("a", 1), ("a", 1), ("a", 1), ("a", 1)]);
    fleet.apply("holder", &wanting("count: 1", 1));
    fleet.change_cards(1, quarantine);
    fleet.change_cards(2, withhold);
    for (host, slicing) in [(3, Slicing::Blocked("reset needed".into())), (4, Slicing::NotAllowed)]
    {
        let mig = Some(Mig { compute_slices: 7, partitions: Vec::new() });
        fleet.change_cards(host, |gpu| (gpu.slicing, gpu.mig) = (slicing.clone(), mig.clone()));
    }
    for gpu in ["count: 1", "share: 0.5", "mig: 1g.10gb"] {
        fleet.apply("m", &wanting(gpu, 1));
        assert_eq!(
            fleet.pending("m").split_once("; found ").unwrap().1,
            "1 host with those GPUs taken, 1 host with those GPUs faulty (h1: XID 79), \
             1 host with those GPUs withheld (h2: a stranger holds it), \
             1 host with those GPUs impossible to re-slice for now (h3: reset needed), \
             1 host with those GPUs left as they are for want of `--mig manage`"
        );
    }
}

#[test]
fn each_clearing_of_a_quarantine_is_a_new_order_to_the_host() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    let card = DeviceId("GPU-0-0".into());
    for _ in 0..2 {
        let touched = fleet.try_commit(Command::ClearQuarantine(NodeId(0), card.clone())).unwrap();
        let (sent, index) =
            (fleet.state.assignments(NodeId(0)).unwrap(), fleet.state.stamp.revision);
        assert_eq!((sent.cleared[&card], sent.stamp.revision), (index, index));
        assert_eq!(touched.hosts, [NodeId(0)].into());
    }
}
