use berth_model::hardware::Share;
use berth_model::limits::MAX_STRANGERS_PER_HOST;
use berth_model::report::DeviceUse;
use berth_model::units::{Load, Memory};

use super::*;
use crate::occupancy::GRACE;
use crate::sim::Process;

fn holding(pid: u32, gib: u64) -> Process {
    Process::new(pid, Memory::gib(gib), Load::percent(10))
}

fn put(host: &Host, processes: impl IntoIterator<Item = Process>) {
    host.card(0, |card| card.work.processes = processes.into_iter().collect());
}

#[test]
fn a_card_that_a_stranger_holds_is_withheld_and_the_stranger_named() {
    let mut host = Host::watching(h100());
    let me = std::process::id();
    put(&host, [holding(me, 22)]);
    assert_eq!(host.launch("a", 0, Part::Whole, PID), Poll::Pending);
    let readings = host.after(GRACE);
    assert_fault(&readings.gpus[0].fault, "no replica's");
    assert!(!readings.gpus[0].quarantined);
    let [stranger] = &readings.strangers[..] else { panic!("{readings:?}") };
    assert_eq!((stranger.pid, stranger.memory), (me, Some(Memory::gib(22))));
    let name = std::fs::read_to_string("/proc/self/comm").unwrap();
    assert_eq!(stranger.name.as_deref(), Some(name.trim_end()));
    host.assert_refused(0, Part::Whole, "no replica's");

    put(&host, (0..100).map(|index| Process::new(PID + index, Memory::mib(300), Load(0))));
    let crowded = host.settle();
    assert_eq!((crowded.strangers.len(), crowded.gpus), (MAX_STRANGERS_PER_HOST, readings.gpus));
    put(&host, []);
    host.run("a", 0, Part::Whole, PID);
}

#[test]
fn a_leak_withholds_a_card_unless_the_kernel_keeps_its_memory() {
    let mut host = Host::watching(h100());
    host.card(0, |card| card.work.leaked = Memory::gib(22));
    assert_fault(&host.after(GRACE).gpus[0].fault, "no process holds it");
    host.card(0, |card| card.is_numa_node = true);
    assert_eq!(host.gpu(0).fault, None);
}

#[test]
fn a_held_partition_leaves_its_siblings_on_offer() {
    let mut host = Host::watching(h100().with_partitions(0, &[("1g.10gb", 0), ("1g.10gb", 1)]));
    host.card(0, |card| {
        card.instance_mut(1).unwrap().work.processes.push(holding(PID, 5));
        card.instance_mut(2).unwrap().work.leaked = Memory::mib(64);
    });
    let gpu = host.after(GRACE).gpus.remove(0);
    let offered = gpu.partitions().iter().map(|it| gpu.offers(&Part::Partition(it.uuid.clone())));
    assert_eq!(offered.collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_desktop_is_listed_but_does_not_hold_its_card() {
    let mut host = Host::watching(Machine::of("l4", 1));
    put(&host, [Process { graphics: true, ..Process::new(PID, Memory::mib(600), Load(20)) }]);
    assert_eq!(host.after(GRACE / 2).strangers, []);
    let readings = host.after(GRACE / 2);
    assert_eq!((&readings.gpus[0].fault, readings.strangers[0].pid), (&None, PID));
}

#[test]
fn a_replica_that_is_just_adopted_or_has_just_exited_is_no_stranger() {
    let mut host = Host::watching(h100());
    let healthy = host.settle().gpus;
    let assert_unnoticed = |it: Readings| assert_eq!((&it.gpus, it.strangers.len()), (&healthy, 0));
    put(&host, [holding(PID, 70)]);
    host.claim("a", 0, Part::Whole, Stage::Running { ancestor: None });
    assert_unnoticed(host.after(GRACE * 2));
    host.claim("a", 0, Part::Whole, Stage::Running { ancestor: Some(PID) });
    assert_unnoticed(host.after(GRACE * 2));

    host.stop("a");
    assert_unnoticed(host.after(GRACE / 2));
    assert_eq!(host.launch("b", 0, Part::Whole, PID + 1), Poll::Pending);
    put(&host, []);
    host.run("b", 0, Part::Whole, PID + 1);
}

#[test]
fn a_replicas_use_is_that_of_its_own_descendants() {
    let mut host = Host::watching(h100());
    let (me, parent) = (std::process::id(), std::os::unix::process::parent_id());
    host.run("a", 0, Part::Share(Share(500)), parent);
    host.run("b", 0, Part::Share(Share(250)), PID);
    host.run("c", 0, Part::Share(Share(250)), PID + 1);
    put(&host, [holding(me, 3), holding(parent, 4), holding(PID, 1)]);
    let readings = host.after(GRACE);
    let used = |percent, gib| DeviceUse {
        duty: Some(Load::percent(percent)),
        memory: Some(Memory::gib(gib)),
    };
    assert_eq!(readings.replicas, [(id("a"), used(20, 7)), (id("b"), used(10, 1))].into());
    assert_eq!(readings.strangers, []);
}
