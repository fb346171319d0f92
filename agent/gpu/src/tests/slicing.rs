use berth_model::hardware::Slicing;
use berth_model::units::{Load, Memory};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::occupancy::GRACE;
use crate::setbacks::{INSTANCE_PAUSE, MODE_PAUSE};
use crate::sim::Process;

fn operator_adds(host: &Host, profile: &str, start: u32) {
    host.card(0, |card| card.add_partition(&profile.parse().unwrap(), start)).unwrap();
}

fn managed(gpu: &Gpu) -> Vec<bool> {
    gpu.partitions().iter().map(|partition| partition.managed).collect()
}

#[track_caller]
fn assert_blocked(gpu: &Gpu, part: &str) {
    assert!(matches!(&gpu.slicing, Slicing::Blocked(why) if why.contains(part)), "{gpu:?}");
}

#[test]
fn by_default_nothing_is_changed() {
    let mut host = Host::watching(h100());
    assert_eq!(host.gpu(0).slicing, Slicing::NotAllowed);
    host.assert_refused(0, small(0), "--mig manage");
    assert_eq!(host.gpus.update(|machine| machine.clone()), h100());
    assert_eq!(Host::managing(Machine::of("l4", 1)).gpu(0).slicing, Slicing::Unsupported);
}

#[test]
fn profiles_are_learnt_on_an_idle_card_and_remembered() {
    let mut busy = h100();
    busy.cards[0].work.processes.push(Process::new(PID, Memory::mib(10), Load(0)));
    let mut host = Host::managing(busy.clone());
    assert_blocked(&host.gpu(0), "until it is idle");
    host.gpus.set(h100());
    let learnt = host.gpu(0);
    assert_eq!((learnt.geometry().unwrap().shapes.len(), &learnt.mig), (7, &None));

    host.gpus.set(busy);
    host.restart();
    assert_eq!(host.gpu(0), learnt);
}

#[test]
fn a_slice_is_kept_while_it_is_claimed_and_the_card_is_then_whole_again() {
    let mut host = Host::managing(h100());
    let device = host.run("a", 0, slice("3g.40gb", 4, 4), PID);
    host.run("b", 0, small(1), PID + 1);
    assert_eq!(host.starts(0), Some(vec![1, 4]));
    assert_eq!(host.gpu(0).partitions()[1].uuid, device);

    host.claim("a", 0, slice("3g.40gb", 4, 4), Stage::Assigned);
    host.restart();
    host.stop("b");
    assert_eq!((host.starts(0), managed(&host.gpu(0))), (Some(vec![4]), vec![true]));
    host.stop("a");
    assert_eq!(host.starts(0), None);
    assert_eq!(host.run("c", 0, Part::Whole, PID), uuid(0));
}

#[test]
fn an_operators_partitions_and_mode_are_left_alone() {
    let mut host = Host::managing(h100().with_partitions(0, &[("3g.40gb", 4), ("1g.10gb", 0)]));
    host.assert_refused(0, small(0), "is in the way");
    host.assert_refused(0, Part::Whole, "is in the way");
    host.run("a", 0, small(1), PID);
    host.stop("a");
    assert_eq!(host.starts(0), Some(vec![0, 4]));

    // As between `nvidia-smi -mig 1` and the first partition.
    let mut host = Host::managing(h100().with_partitions(0, &[]));
    assert_eq!(host.starts(0), Some(vec![]));
    assert_eq!(host.run("a", 0, Part::Whole, PID), uuid(0));
}

#[test]
fn an_operators_bare_or_split_instance_blocks_its_place() {
    let mut host = Host::managing(h100().with_partitions(0, &[("1g.10gb", 0), ("3g.40gb", 4)]));
    host.card(0, |card| {
        [1, 5].into_iter().try_for_each(|id| card.destroy_compute(id))?;
        card.create_compute(5, 0)
    })
    .unwrap();
    let gpu = host.gpu(0);
    assert_fault(&gpu.partitions()[0].fault, "no compute instance");
    assert_fault(&gpu.partitions()[1].fault, "split");
    assert_eq!([0, 1, 6].map(|start| gpu.offers(&small(start))), [false, true, false]);
    host.assert_refused(0, small(0), "is in the way");
}

#[test]
fn slices_are_rebuilt_after_a_reboot_whether_or_not_uuids_survive() {
    for (kind, serial) in [("h100-80gb", None), ("h100-80gb", Some(0)), ("a100-80gb", Some(0))] {
        let mut host = Host::managing(Machine::of(kind, 1));
        host.card(0, |card| card.uuid_serial = serial);
        let before = host.run("a", 0, small(3), PID);
        host.gpus.update(Machine::reboot);
        host.restart();
        let after = host.run("a", 0, small(3), PID);
        assert_eq!((host.starts(0), before == after), (Some(vec![3]), serial.is_none()));
        host.stop("a");
        assert_eq!(host.starts(0), None);
    }
}

#[test]
fn a_lookalike_made_at_boot_is_the_operators() {
    let mut host = Host::managing(h100());
    let ours = host.run("a", 0, small(3), PID);
    host.gpus.update(Machine::reboot);
    host.card(0, |card| card.set_mode(true)).unwrap();
    operator_adds(&host, "1g.10gb", 3);
    host.restart();
    let gpu = host.stop("a").gpus.remove(0);
    assert_eq!((&gpu.partitions()[0].uuid, managed(&gpu)), (&ours, vec![false]));
}

#[test]
fn a_reused_id_with_another_uuid_is_the_operators() {
    let mut host = Host::managing(h100());
    host.card(0, |card| card.uuid_serial = Some(0));
    host.run("a", 0, small(3), PID);
    host.card(0, Card::reset);
    operator_adds(&host, "1g.10gb", 3);
    assert_eq!(managed(&host.stop("a").gpus[0]), [false]);
}

#[test]
fn a_slice_destroyed_under_a_replica_is_made_again_and_the_replica_relaunched() {
    let mut host = Host::managing(h100());
    host.run("a", 0, small(3), PID);
    assert_eq!(host.remedies(), []);
    host.card(0, Card::reset);
    assert_eq!(host.remedies(), [(id("a"), Remedy::Relaunch)]);
    assert_eq!(host.starts(0), Some(vec![3]));
}

#[test]
fn a_crash_after_any_write_neither_loses_nor_doubles_a_slice() {
    for (writes, is_still_wanted) in (0..8).flat_map(|writes| [(writes, true), (writes, false)]) {
        let mut host = Host::managing(h100());
        host.disk.lock().writes_left = Some(writes);
        host.claim("a", 0, small(2), Stage::Readying);
        while host.disk.lock().writes_left > Some(0) && host.step() {}
        host.disk.lock().writes_left = None;
        host.restart();
        if is_still_wanted {
            host.run("a", 0, small(2), PID);
            assert_eq!(managed(&host.gpu(0)), [true], "{writes}");
        }
        host.stop("a");
        assert_eq!(host.starts(0), None, "{writes}");
    }
}

#[test]
fn nothing_is_made_that_cannot_first_be_recorded() {
    let mut host = Host::managing(h100().with_partitions(0, &[]));
    host.disk.lock().writes_left = Some(0);
    host.assert_refused(0, small(0), "the disk is full");
    assert_eq!(host.starts(0), Some(vec![]));
}

#[test]
fn a_slice_that_is_in_use_is_not_destroyed_until_it_is_free() {
    let mut host = Host::managing(h100());
    host.run("a", 0, small(0), PID);
    let straggler = Process::new(PID + 9, Memory::mib(50), Load(0));
    host.card(0, |card| card.instance_mut(1).unwrap().work.processes.push(straggler));
    host.stop("a");
    assert_fault(&host.after(GRACE).gpus[0].partitions()[0].fault, "no replica's");

    // The compute instance goes, and a bare GPU instance is left.
    host.card(0, |card| {
        let instance = card.instance_mut(1).unwrap();
        (instance.work.processes, instance.is_pinned) = (Vec::new(), true);
    });
    let stuck = host.gpu(0);
    assert_fault(&stuck.partitions()[0].fault, "another process is using it");
    assert!(!stuck.offers(&Part::Whole) && stuck.offers(&small(1)));
    assert_eq!(host.after(INSTANCE_PAUSE).gpus[0], stuck);
    host.card(0, |card| card.instance_mut(1).unwrap().is_pinned = false);
    host.after(INSTANCE_PAUSE);
    assert_eq!(host.starts(0), None);
}

#[test]
fn a_leak_does_not_keep_an_unclaimed_slice() {
    let mut host = Host::managing(h100());
    host.run("a", 0, small(0), PID);
    let straggler = Process::new(PID + 9, Memory::gib(3), Load(0));
    host.card(0, |card| card.instance_mut(1).unwrap().work.processes.push(straggler));
    host.stop("a");
    host.after(GRACE);
    host.card(0, |card| {
        let work = &mut card.instance_mut(1).unwrap().work;
        (work.processes, work.leaked) = (Vec::new(), Memory::gib(3));
    });
    host.settle();
    assert_eq!(host.starts(0), None);
}

#[test]
fn a_card_with_the_smallest_stranger_is_offered_whole_but_not_sliced() {
    let mut host = Host::managing(h100());
    let xorg = Process { graphics: true, ..Process::new(PID, Memory::mib(4), Load(0)) };
    host.card(0, |card| card.work.processes.push(xorg));
    let gpu = host.after(GRACE).gpus.remove(0);
    assert_blocked(&gpu, "no replica's");
    assert!(gpu.offers(&Part::Whole) && !gpu.offers(&small(0)));
    host.card(0, |card| card.work.processes.clear());
    host.run("a", 0, small(0), PID);
}

fn is_switch_pending(host: &Host) -> bool {
    host.card(0, |card| card.mig_pending != card.partitions.is_some())
}

#[test]
fn a_refused_probe_is_called_off_and_not_repeated() {
    let mut machine = Machine::of("a100-80gb", 1);
    machine.cards[0].has_other_client = true;
    let mut host = Host::managing(machine);
    assert!(!is_switch_pending(&host));
    host.now += MODE_PAUSE * 10;
    assert!(!host.step());
    assert_blocked(&host.gpu(0), "reset needed");

    host.gpus.update(Machine::reboot);
    host.restart();
    host.run("a", 0, Part::Whole, PID);
}

#[test]
fn a_refused_switch_to_mig_is_reported_and_called_off_with_its_claim() {
    let mut host = Host::managing(Machine::of("a100-80gb", 1));
    host.card(0, |card| card.has_other_client = true);
    host.assert_refused(0, small(0), "reset needed");
    let blocked = host.gpu(0);
    assert_blocked(&blocked, "reset needed");
    assert!(blocked.offers(&Part::Whole) && !is_switch_pending(&host));

    host.card(0, |card| card.has_other_client = false);
    host.after(MODE_PAUSE);
    host.run("a", 0, small(0), PID);
}

#[test]
fn a_card_that_cannot_leave_mig_mode_stays_sliceable() {
    let mut host = Host::managing(Machine::of("a100-80gb", 1));
    host.run("a", 0, small(0), PID);
    host.card(0, |card| card.has_other_client = true);
    host.stop("a");
    host.now += MODE_PAUSE;
    assert!(!is_switch_pending(&host) && !host.step(), "tidying up is tried once");

    host.assert_refused(0, Part::Whole, "reset needed");
    assert!(is_switch_pending(&host) && host.steward.sample().gpus[0].offers(&small(0)));
    host.run("a", 0, small(0), PID);
    host.stop("a");
    assert!(!is_switch_pending(&host));

    host.card(0, |card| card.has_other_client = false);
    host.after(MODE_PAUSE);
    host.run("a", 0, Part::Whole, PID);
}

#[test]
fn an_operators_pending_switch_is_left_pending() {
    let mut host = Host::managing(Machine::of("a100-80gb", 1));
    host.card(0, |card| card.mig_pending = true);
    assert_blocked(&host.after(MODE_PAUSE).gpus[0], "reset needed");
    assert!(is_switch_pending(&host));
}

#[test]
fn without_privilege_partitions_keep_their_memory_and_the_privilege_is_named() {
    let machine = Machine::of("a100-40gb", 2).with_partitions(0, &[("3g.20gb", 0)]);
    let mut host = Host::managing(machine.unprivileged());
    let gpu = host.gpu(0);
    assert_eq!((gpu.memory, gpu.partitions()[0].memory), (None, Some(Memory::mib(19968))));
    [gpu, host.gpu(1)].iter().for_each(|gpu| assert_blocked(gpu, "root"));
}

#[test]
fn profile_names_come_from_the_driver_and_follow_it() {
    for (kind, old, new, size) in
        [("a100-80gb", "3g.40gb", "3g.39gb", 4), ("gb200", "1g.23gb", "1g.24gb", 1)]
    {
        let mut host = Host::managing(Machine::of(kind, 1));
        host.card(0, |card| {
            let renamed = card.profiles.iter_mut().find(|it| it.shape.profile.as_str() == old);
            renamed.unwrap().shape.profile = new.parse().unwrap();
        });
        host.assert_refused(0, slice(old, 0, size), new);
        host.run("a", 0, slice(new, 0, size), PID);
        assert_eq!(host.gpu(0).partitions()[0].profile.as_str(), new);
    }
}

#[test]
fn a_card_in_mig_mode_offers_its_partitions_and_not_itself() {
    let machine = Machine::of("a100-40gb", 4).with_partitions(2, &[("1g.5gb", 0)]);
    let gpus = Host::watching(machine).settle().gpus;
    assert_eq!(
        gpus.iter().map(|it| it.offers(&Part::Whole)).collect::<Vec<_>>(),
        [true, true, false, true]
    );
    assert!(gpus[2].offers(&Part::Partition(gpus[2].partitions()[0].uuid.clone())));
}

#[test]
fn without_the_flag_an_earlier_slice_serves_on_and_then_passes_to_the_operator() {
    let mut host = Host::managing(h100());
    let device = host.run("a", 0, small(0), PID);
    host.rules.manage_mig = false;
    host.restart();
    assert_eq!(host.run("a", 0, small(0), PID), device);
    assert!(host.stop("a").gpus[0].offers(&Part::Partition(device)));
}

fn has_room(host: &mut Host, part: &Part) -> bool {
    let gpu = host.gpu(0);
    gpu.has_room(
        part,
        &host.demand.tenants.values().map(|it| &it.claims[0].part).collect::<Vec<_>>(),
    )
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn whatever_can_be_booked_is_made_and_nothing_is_left_behind(
        kind in prop::sample::select(&["a30", "a100-40gb", "h100-80gb", "rtx-pro-6000"][..]),
        steps in prop::collection::vec((0..10u8, 0..7u32, any::<prop::sample::Index>()), 1..40),
    ) {
        let mut host = Host::managing(Machine::of(kind, 1));
        let slices = host.gpu(0).geometry().unwrap().slices().map(Part::Slice).collect::<Vec<_>>();
        for (action, replica, choice) in steps {
            let name = format!("r{replica}");
            host.stop(&name);
            let part = if action == 0 { &Part::Whole } else { choice.get(&slices) };
            match action {
                1 => host.restart(),
                2 => {
                    host.gpus.update(Machine::reboot);
                    host.restart();
                }
                _ if has_room(&mut host, part) => drop(host.run(&name, 0, part.clone(), PID)),
                _ => {}
            }
            host.settle();
            let claimed = host.demand.tenants.values().filter_map(|it| match &it.claims[0].part {
                Part::Slice(slice) => Some(slice.start),
                _ => None,
            });
            let mut claimed: Vec<_> = claimed.collect();
            claimed.sort_unstable();
            prop_assert_eq!(host.starts(0), (!claimed.is_empty()).then_some(claimed));
        }
    }
}
