use berth_model::hardware::DeviceId;
use berth_model::ids::NodeId;
use berth_model::report::{DeviceUse, ReplicaUse};
use berth_model::units::{Cpu, Memory};

use super::fleet::{Fleet, wanting};

#[test]
fn shares_add_up_exactly_and_book_their_fraction_of_the_host() {
    let mut fleet = Fleet::of(&[("a", 2)]);
    fleet.apply("m", &wanting("share: 0.1", 21));
    let booking = &fleet.replicas("m")[0].booking;
    assert_eq!((booking.cpu, booking.memory), (Cpu(2800), Memory(Memory::gib(448).0 / 20)));
    assert_eq!(fleet.replicas("m").len(), 20);
    assert_eq!(fleet.pending("m"), "needs 0.1 of one GPU; found 1 host with those GPUs taken");
}

#[test]
fn a_share_goes_on_the_fullest_card_that_has_room() {
    let mut fleet = Fleet::of(&[("a", 3)]);
    for (name, share) in [("half", 0.5), ("most", 0.7), ("fifth", 0.2), ("third", 0.333)] {
        fleet.apply(name, &wanting(&format!("share: {share}"), 1));
    }
    assert_eq!(
        [fleet.claims("fifth"), fleet.claims("third")],
        [["0.2 of GPU-0-1"], ["0.333 of GPU-0-0"]]
    );
}

#[test]
fn a_card_is_whole_shared_or_sliced_and_never_two_of_these() {
    let uses = ["count: 1", "share: 0.1", "mig: 1g.10gb"];
    for (first, second) in uses.iter().flat_map(|first| uses.iter().map(move |it| (first, it))) {
        let mut fleet = Fleet::managed(&[("a", 1)]);
        fleet.apply("first", &wanting(first, 1));
        fleet.apply("second", &wanting(second, 1));
        let can_share = first == second && *first != "count: 1";
        assert_eq!(fleet.replicas("second").len(), usize::from(can_share), "{first}, {second}");
    }
}

#[test]
fn a_replica_that_passes_its_share_is_named_and_gets_no_neighbour_that_would_not_fit() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.apply("greedy", &wanting("share: 0.25", 1));
    let id = fleet.replicas("greedy")[0].id.clone();
    let using = |gib| ReplicaUse { gpu_memory: Some(Memory::gib(gib)), ..ReplicaUse::default() };
    fleet.usage_of.insert(id.clone(), using(50));
    fleet.apply("m", &wanting("share: 0.25", 2));
    assert_eq!(fleet.replicas("m").len(), 1);
    assert!(fleet.pending("m").contains("short of memory"));
    let warning = fleet.explain("greedy").warnings.pop().unwrap();
    assert!(warning.starts_with(&format!("replica {id} uses 50Gi")), "{warning}");
    assert!(warning.contains("is 20Gi: raise resources.gpu.share to 0.63"), "{warning}");

    fleet.usage_of.insert(id, using(20));
    fleet.run(1);
    assert_eq!((fleet.replicas("m").len(), fleet.explain("greedy").warnings.len()), (2, 1));
}

#[test]
fn memory_that_no_replica_accounts_for_is_not_free_either() {
    let mut fleet = Fleet::of(&[("a", 2)]);
    let devices = [("GPU-0-0", Memory::gib(70)), ("GPU-0-1", Memory::mib(4))]
        .map(|(uuid, used)| (DeviceId(uuid.into()), DeviceUse { duty: None, memory: Some(used) }));
    fleet.host_use.entry(NodeId(0)).or_default().devices = devices.into();
    fleet.apply("m", &wanting("share: 0.25", 5));
    assert_eq!(fleet.claims("m"), ["0.25 of GPU-0-1"; 4]);
}

#[test]
fn shrinking_empties_a_shared_card() {
    let mut fleet = Fleet::of(&[("a", 3)]);
    fleet.apply("m", &wanting("share: 0.25", 6));
    fleet.apply("other", &wanting("share: 0.5", 1));
    fleet.apply("m", &wanting("share: 0.25", 2));
    assert_eq!(fleet.claims("m"), ["0.25 of GPU-0-1"; 2]);
}

#[test]
fn a_share_of_all_of_a_card_fits_beside_a_desktop() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    let desktop = DeviceUse { duty: None, memory: Some(Memory::mib(300)) };
    fleet.host_use.entry(NodeId(0)).or_default().devices =
        [(DeviceId("GPU-0-0".into()), desktop)].into();
    fleet.apply("m", &wanting("share: 1", 2));
    assert_eq!(fleet.replicas("m").len(), 1);
    assert_eq!(fleet.pending("m"), "needs all of one GPU; found 1 host with those GPUs taken");
}
