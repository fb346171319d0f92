use berth_model::command::Command;
use berth_model::hardware::{Mig, Part, Slicing};
use berth_model::units::Cpu;
use proptest::prelude::*;

use super::fleet::{Fleet, geometry, h100, key, seeded, wanting};

fn slices(profile: &str, replicas: usize) -> String {
    wanting(&format!("mig: {profile}"), replicas)
}

/// As (card, start).
fn positions(fleet: &Fleet, name: &str) -> Vec<(String, u32)> {
    let claims = fleet.replicas(name).into_iter().flat_map(|it| &it.booking.claims);
    let positions = claims.map(|claim| match &claim.part {
        Part::Slice(slice) => (claim.gpu.to_string(), slice.start),
        other => panic!("{other:?}"),
    });
    let mut positions: Vec<_> = positions.collect();
    positions.sort();
    positions
}

fn starts(fleet: &Fleet, name: &str) -> Vec<u32> {
    positions(fleet, name).into_iter().map(|(_, start)| start).collect()
}

#[test]
fn seven_small_slices_fill_one_card_which_is_whole_again_once_they_go() {
    let mut fleet = Fleet::managed(&[("a", 2), ("a", 2)]);
    fleet.apply("m", &slices("1g.10gb", 7));
    assert_eq!(positions(&fleet, "m"), Vec::from_iter((0..7).map(|at| ("GPU-0-0".into(), at))));
    fleet.apply("whole", &wanting("count: 1", 4));
    assert_eq!(fleet.replicas("whole").len(), 3);
    fleet.commit(Command::Delete(key("m")));
    fleet.settle();
    assert_eq!(fleet.replicas("whole").len(), 4);
}

#[test]
fn a_host_with_eight_cards_holds_56_slices_with_default_cpu_and_memory() {
    let mut fleet = Fleet::managed(&[("a", 8)]);
    fleet.change_host(0, |host| host.cpu = Cpu::cores(207));
    fleet.apply("m", &slices("1g.10gb", 57));
    assert_eq!(fleet.replicas("m").len(), 56);
    assert_eq!(fleet.replicas("m")[0].booking.cpu, Cpu(3696));
    assert!(fleet.pending("m").ends_with("1 host with those GPUs taken"));
}

#[test]
fn positions_keep_large_profiles_possible_and_waste_no_compute_slice() {
    for (profiles, expected) in [
        (&["1g.10gb", "1g.10gb", "2g.20gb", "3g.40gb"][..], &[6, 4, 0, 4][..]),
        (&["1g.10gb", "2g.20gb", "4g.40gb"], &[6, 4, 0]),
        (&["3g.40gb", "4g.40gb"], &[4, 0]),
        (&["1g.20gb", "2g.20gb", "4g.40gb"], &[6, 4, 0]),
    ] {
        let mut fleet = Fleet::managed(&[("a", 2)]);
        let placed = profiles.iter().enumerate().map(|(index, profile)| {
            fleet.apply(&format!("m{index}"), &slices(profile, 1));
            starts(&fleet, &format!("m{index}"))[0]
        });
        assert_eq!(placed.collect::<Vec<_>>(), expected, "{profiles:?}");
    }
}

#[test]
fn positions_follow_the_grid_that_the_card_reports() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    let shapes =
        [("1g.24gb", 3, &[0, 3, 6, 9][..]), ("2g.48gb", 6, &[0, 6]), ("4g.96gb", 12, &[0])];
    fleet.change_cards(0, |gpu| gpu.slicing = Slicing::Managed(geometry(4, &shapes)));
    fleet.apply("small", &slices("1g.24gb", 2));
    fleet.apply("half", &slices("2g.48gb", 1));
    assert_eq!((starts(&fleet, "small"), starts(&fleet, "half")), (vec![0, 3], vec![6]));
    assert_eq!(fleet.replicas("half")[0].booking.cpu, Cpu::cores(28));
}

#[test]
fn a_partly_used_card_on_another_host_comes_before_a_fresh_one() {
    let mut fleet = Fleet::managed(&[("a", 2), ("a", 8)]);
    fleet.apply("two", &wanting("count: 2", 1));
    fleet.apply("first", &slices("1g.10gb", 1));
    fleet.apply("plain", "");
    fleet.apply("two", &wanting("count: 1", 1));
    fleet.apply("m", &slices("1g.10gb", 6));
    assert!(positions(&fleet, "m").iter().all(|(card, _)| card == "GPU-1-0"));
}

#[test]
fn the_operators_partitions_are_used_first_and_never_built_over() {
    let mut fleet = Fleet::managed(&[("a", 2)]);
    fleet.change_host(0, |host| {
        Fleet::slice_into_sevenths(&mut host.gpus[1]);
        host.gpus[1].mig.as_mut().unwrap().partitions.truncate(1);
    });
    fleet.apply("m", &slices("1g.10gb", 1));
    assert_eq!(fleet.claims("m"), ["MIG-GPU-0-1-0"]);
    fleet.apply("big", &slices("3g.40gb", 2));
    assert_eq!(fleet.claims("big"), ["3g.40gb at 4 of GPU-0-0", "3g.40gb at 4 of GPU-0-1"]);
}

#[test]
fn whole_claims_and_slices_each_prefer_a_card_in_their_own_mode() {
    for (gpu, card) in
        [("count: 1", "GPU-0-1"), ("share: 0.5", "GPU-0-1"), ("mig: 1g.10gb", "GPU-0-2")]
    {
        let mut fleet = Fleet::managed(&[("a", 3)]);
        let sliced = if gpu.starts_with("mig") { 2 } else { 0 };
        let mig = Some(Mig { compute_slices: 7, partitions: Vec::new() });
        fleet.change_host(0, |host| host.gpus[sliced].mig = mig);
        fleet.apply("m", &wanting(gpu, 1));
        assert!(fleet.claims("m")[0].ends_with(card), "{gpu}");
    }
}

#[test]
fn shrinking_frees_aligned_blocks() {
    for (counts, left, then_fits) in [
        (&[3][..], &[4, 5, 6][..], "4g.40gb"),
        (&[6, 5, 4, 3], &[4, 5, 6], "4g.40gb"),
        (&[4], &[0, 1, 2, 3], "3g.40gb"),
    ] {
        let mut fleet = Fleet::managed(&[("a", 1)]);
        fleet.apply("m", &slices("1g.10gb", 7));
        counts.iter().for_each(|count| fleet.apply("m", &slices("1g.10gb", *count)));
        assert_eq!(starts(&fleet, "m"), left);
        fleet.apply("big", &slices(then_fits, 1));
        assert_eq!(fleet.replicas("big").len(), 1);
    }
}

#[test]
fn shrinking_works_around_the_slices_of_others() {
    let mut fleet = Fleet::managed(&[("a", 1)]);
    fleet.apply("m", &slices("1g.10gb", 6));
    fleet.apply("other", &slices("1g.10gb", 1));
    assert!(starts(&fleet, "other")[0] < 4);
    fleet.apply("m", &slices("1g.10gb", 3));
    fleet.apply("big", &slices("3g.40gb", 1));
    assert_eq!(starts(&fleet, "big"), [4]);
}

#[test]
fn shrinking_empties_cards() {
    let mut fleet = Fleet::managed(&[("a", 3)]);
    fleet.apply("other", &slices("3g.40gb", 1));
    fleet.apply("m", &slices("1g.10gb", 13));
    fleet.apply("m", &slices("1g.10gb", 4));
    fleet.apply("whole", &wanting("count: 2", 1));
    assert_eq!(fleet.replicas("whole").len(), 1);
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn mixed_profiles_form_legal_layouts_and_wait_only_when_no_position_is_free(
        steps in prop::collection::vec((0..7usize, 0..6usize), 1..12),
    ) {
        let (mut fleet, shapes) = (Fleet::managed(&[("a", 3)]), h100().shapes);
        for (shape, replicas) in steps {
            let name = format!("m{shape}");
            if replicas > 0 {
                fleet.apply(&name, &slices(shapes[shape].profile.as_str(), replicas));
            } else if fleet.try_commit(Command::Delete(key(&name))).is_ok() {
                fleet.settle();
            }
            let cells = |shape: usize, start: u32| ((1u32 << shapes[shape].size) - 1) << start;
            let deployed = (0..7).filter(|it| fleet.state.deployments.contains_key(&key(&format!("m{it}"))));
            for card in ["GPU-0-0", "GPU-0-1", "GPU-0-2"] {
                let (mut used, mut counts, mut compute) = (0, [0; 7], 0);
                for shape in deployed.clone() {
                    for (_, start) in positions(&fleet, &format!("m{shape}")).iter().filter(|it| it.0 == card) {
                        prop_assert!(shapes[shape].starts.contains(start) && used & cells(shape, *start) == 0);
                        used |= cells(shape, *start);
                        counts[shape] += 1;
                        compute += shapes[shape].profile.compute_slices();
                        prop_assert!(counts[shape] <= shapes[shape].most && compute <= 7);
                    }
                }
                for shape in deployed.clone().filter(|it| fleet.explain(&format!("m{it}")).pending.is_some()) {
                    let is_free = shapes[shape].starts.iter().any(|start| used & cells(shape, *start) == 0);
                    prop_assert!(!is_free || counts[shape] == shapes[shape].most);
                }
            }
        }
    }
}
