use berth_model::hardware::Link;
use proptest::prelude::*;

use super::fleet::{Fleet, seeded, wanting};

fn wire(fleet: &mut Fleet, host: u64, link: impl Fn(usize, usize) -> Link) {
    fleet.change_host(host, |host| {
        let uuids: Vec<_> = host.gpus.iter().map(|gpu| gpu.uuid.clone()).collect();
        for (a, gpu) in host.gpus.iter_mut().enumerate() {
            let others = uuids.iter().enumerate().filter(|(b, _)| *b != a);
            gpu.links = others.map(|(b, uuid)| (uuid.clone(), link(a, b))).collect();
        }
    });
}

/// Neighbours in the list are far apart: even cards have one socket, and odd ones the other. On
/// each, cards are bridged in pairs, and eight share a switch.
fn interleaved(a: usize, b: usize) -> Link {
    match (a % 2 == b % 2, a / 4 == b / 4, a / 16 == b / 16) {
        (false, ..) => Link::System,
        (true, true, _) => Link::NvLink,
        (true, false, true) => Link::OneSwitch,
        (true, false, false) => Link::NumaNode,
    }
}

fn take(fleet: &mut Fleet, name: &str, gpu: &str) -> Vec<usize> {
    fleet.apply(name, &wanting(gpu, 1));
    let number = |claim: &String| claim.rsplit('-').next().unwrap().parse().unwrap();
    let mut cards: Vec<_> = fleet.claims(name).iter().map(number).collect();
    cards.sort();
    cards
}

#[test]
fn a_replica_gets_the_best_connected_set_and_small_ones_break_up_no_other() {
    let mut fleet = Fleet::of(&[("a", 8)]);
    wire(&mut fleet, 0, interleaved);
    assert_eq!(take(&mut fleet, "one", "count: 1"), [0]);
    assert_eq!(take(&mut fleet, "shared", "share: 0.5"), [2]);
    assert_eq!(take(&mut fleet, "pair", "count: 2"), [4, 6]);
    assert!(fleet.replicas("pair")[0].reason.ends_with("on GPUs joined by NVLink"));
    assert_eq!(take(&mut fleet, "four", "count: 4"), [1, 3, 5, 7]);
}

#[test]
fn sets_are_as_good_among_64_cards() {
    let mut fleet = Fleet::of(&[("a", 64)]);
    wire(&mut fleet, 0, interleaved);
    assert_eq!(take(&mut fleet, "pair", "count: 2"), [0, 2]);
    assert_eq!(take(&mut fleet, "half", "count: 32"), Vec::from_iter((1..64).step_by(2)));
    assert_eq!(take(&mut fleet, "eight", "count: 8"), Vec::from_iter((16..32).step_by(2)));
    assert_eq!(take(&mut fleet, "six", "count: 6"), Vec::from_iter((4..16).step_by(2)));
}

#[test]
fn a_host_with_better_links_wins_over_a_tighter_fit() {
    let mut fleet = Fleet::of(&[("a", 2), ("a", 4)]);
    wire(&mut fleet, 1, interleaved);
    fleet.apply("m", &wanting("count: 2", 1));
    assert_eq!(fleet.layout("m"), [0, 1]);
}

#[test]
fn one_replicas_cards_are_of_one_type() {
    let mut fleet = Fleet::of(&[("a", 3)]);
    wire(&mut fleet, 0, interleaved);
    fleet.change_host(0, |host| host.gpus[2].kind = "l4".parse().unwrap());
    assert!(take(&mut fleet, "three", "count: 3").is_empty());
    assert_eq!(take(&mut fleet, "two", "count: 2"), [0, 1]);
}

proptest! {
    #![proptest_config(seeded(48))]

    /// Each card hangs from a socket, a switch and a bridge.
    #[test]
    fn no_other_set_has_a_better_worst_link(
        paths in prop::collection::vec([0..2u8, 0..2u8, 0..2u8], 6..20),
        count in 2..7usize,
    ) {
        let by_depth = [Link::System, Link::NumaNode, Link::OneSwitch, Link::NvLink];
        let depth = |a: usize, b: usize| (0..3).take_while(|at| paths[a][*at] == paths[b][*at]).count();
        let mut fleet = Fleet::of(&[("a", paths.len())]);
        wire(&mut fleet, 0, |a, b| by_depth[depth(a, b)]);
        let set = take(&mut fleet, "m", &format!("count: {count}"));
        let shared = set.iter().map(|card| depth(set[0], *card)).min();
        let has_enough_under = |level: &usize| {
            let all = || 0..paths.len();
            all().any(|a| all().filter(|b| depth(a, *b) >= *level).count() >= count)
        };
        prop_assert_eq!((set.len(), shared), (count, (0..4).filter(has_enough_under).max()));
    }
}
