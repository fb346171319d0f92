use berth_model::command::{Command, Rejection};
use berth_model::ids::{Name, NodeId};
use berth_model::state::Ending;
use berth_model::units::{Cpu, Memory};

use super::edits::deploy;
use super::fleet::{Fleet, key, spec};
use crate::check_offered;

/// One host, as its agent offers it.
fn host(cpus: u64, memory_mib: u64, gpus: usize) -> Fleet {
    let mut fleet = Fleet::managed(&[("a", gpus)]);
    fleet.change_host(0, |it| (it.cpu, it.memory) = (Cpu::cores(cpus), Memory::mib(memory_mib)));
    fleet
}

fn real_a3() -> Fleet {
    host(207, 1842 << 10, 8)
}

/// `rest` is added to `resources`.
fn of_type(machine: &str, rest: &str, replicas: usize) -> String {
    format!("resources: {{machineType: {machine}, {rest}}}; scaling: {{min: {replicas}}}")
}

impl Fleet {
    fn placed(&mut self, name: &str, machine: &str, rest: &str, replicas: usize) -> usize {
        self.apply(name, &of_type(machine, rest, replicas));
        self.replicas(name).len()
    }
}

#[test]
fn a_real_a3_holds_as_many_replicas_as_its_type() {
    for (gpu, held) in [("", 1), ("gpu: 1", 8), ("gpu: 3", 2), ("gpu: {mig: 1g.10gb}", 56)] {
        assert_eq!(real_a3().placed("m", "a3-highgpu-8g", gpu, held + 1), held, "{gpu}");
    }
}

#[test]
fn replicas_of_mixed_sizes_fill_a_real_a3() {
    let mut fleet = real_a3();
    assert_eq!(fleet.placed("a", "a3-highgpu-8g", "gpu: 5", 1), 1);
    assert_eq!(fleet.placed("b", "a3-highgpu-2g", "", 1), 1);
    assert_eq!(fleet.placed("c", "a3-highgpu-8g", "gpu: {mig: 3g.40gb}", 1), 1);
    assert_eq!(fleet.placed("d", "a3-highgpu-8g", "gpu: {mig: 4g.40gb}", 1), 1);
}

#[test]
fn a_real_vm_holds_its_own_type_and_nothing_larger() {
    for (cpus, memory_mib, machine, held) in [
        (1, 7440, "n1-standard-2", 1),
        (1, 1720, "n1-highcpu-2", 1),
        (15, 60_200, "n1-standard-2", 8),
        (1, 7440, "n1-highmem-2", 0),
        (1, 6144, "n1-standard-2", 0),
        (2, 65_536, "n1-standard-4", 0),
    ] {
        let mut fleet = host(cpus, memory_mib, 0);
        assert_eq!(fleet.placed("m", machine, "", held + 1), held, "{machine} on {cpus}");
        let offer =
            check_offered(fleet.view(), &key("new"), &spec("new", &of_type(machine, "", 1)));
        assert_eq!(offer.is_ok(), held > 0, "{offer:?}");
    }
}

#[test]
fn a_smaller_host_with_the_same_cards_holds_fewer_and_says_why() {
    let mut fleet = host(96, 2048 << 10, 8);
    assert_eq!(fleet.placed("m", "a3-highgpu-8g", "gpu: 1", 8), 3);
    let reason = fleet.pending("m");
    assert!(reason.contains("(from a3-highgpu-8g)") && reason.contains("free CPU"), "{reason}");
}

#[test]
fn a_type_with_more_gpus_than_any_host_is_refused_unless_it_is_already_deployed() {
    let mut fleet = host(207, 1842 << 10, 4);
    let offer = |fleet: &Fleet, gpu| {
        check_offered(fleet.view(), &key("m"), &spec("m", &of_type("a3-highgpu-8g", gpu, 1)))
    };
    assert!(offer(&fleet, "").unwrap_err().contains("no host is large enough for 8 h100-80gb"));
    assert_eq!(offer(&fleet, "gpu: 4"), Ok(()));
    fleet.placed("m", "a3-highgpu-8g", "gpu: 4", 1);
    fleet.change_host(0, |it| it.gpus.truncate(1));
    assert_eq!(offer(&fleet, "gpu: 4"), Ok(()));
}

#[test]
fn an_agent_gets_the_nominal_cpus_and_the_booked_memory_and_no_new_field() {
    for (cpus, memory_mib, booked) in [(1, 7440, (1, 7440)), (16, 65_536, (2, 7680))] {
        let mut fleet = host(cpus, memory_mib, 0);
        fleet.placed("m", "n1-standard-2", "", 1);
        let sent = fleet.state.assignments(NodeId(0)).unwrap().replicas.pop_first().unwrap().1;
        let (cpu, memory) = (Cpu::cores(booked.0), Memory::mib(booked.1));
        assert_eq!((sent.booking.cpu, sent.booking.memory), (cpu, memory));
        let limits = sent.template().unwrap().resources;
        assert_eq!((limits.cpu, limits.memory), (Some(Cpu::cores(2)), Some(memory)));
        assert!(!sent.template_json.contains("machineType"));
    }
}

#[test]
fn a_spec_with_a_machine_type_waits_for_every_scheduler_to_know_them() {
    let specs = vec![spec("m", &of_type("e2-standard-2", "", 1))];
    assert_eq!(Command::Apply { project: Name::default_project(), specs }.since_version(), 3);
}

#[test]
fn a_quota_counts_the_nominal_figures() {
    for (gpu, replicas, cpu, gpus) in
        [("gpu: 2", 1, 52_000, 2000), ("gpu: {mig: 1g.10gb}", 7, 25_998, 1000)]
    {
        let mut fleet = real_a3();
        fleet.placed("m", "a3-highgpu-8g", gpu, replicas);
        let held = fleet.state.holding(&Name::default_project());
        assert_eq!((held.cpu.0, held.gpus().next().unwrap().1.0), (cpu, gpus));
    }
    let mut fleet = real_a3();
    fleet.limit(Some(207), None);
    assert_eq!(fleet.placed("m", "a3-highgpu-8g", "gpu: 1", 8), 7);
}

#[test]
fn a_deploy_that_the_quota_can_never_hold_is_refused_and_leaves_nothing() {
    let mut fleet = Fleet::with_endpoint();
    fleet.limit(Some(30), Some(1));
    fleet.placed("other", "n1-standard-16", "", 1);
    for (rest, limit) in [
        (of_type("n1-standard-8", "", 2), "30 CPUs"),
        (of_type("n1-standard-16", "", 0), "30 CPUs"),
        (of_type("a3-highgpu-2g", "", 1), "1 h100-80gb GPUs"),
        (of_type("a3-highgpu-1g", "gpu: {mig: 1g.10gb}", 8), "1 h100-80gb GPUs"),
    ] {
        let refusal = fleet.edit(deploy("a", &rest, None));
        assert!(
            matches!(&refusal, Err(Rejection::OverQuota(why)) if why.contains(limit)),
            "{rest}"
        );
        assert!(!fleet.state.deployments.contains_key(&key("a")));
    }
    // Its replica is still stopping.
    fleet.commit(Command::Delete(key("other")));
    fleet.edit(deploy("a", &of_type("n1-standard-8", "", 2), None)).unwrap();
}

#[test]
fn a_deploy_needs_quota_only_for_its_required_count_and_a_mutation_only_for_growth() {
    let mut fleet = Fleet::with_endpoint();
    fleet.limit(Some(5), None);
    let partial = "resources: {machineType: e2-standard-2}; scaling: {min: 4, required: 2}";
    let ending = fleet.edit_and_settle(deploy("a", partial, None));
    assert_eq!((ending, fleet.replicas("a").len()), (Some(Ending::Succeeded), 2));

    let growth = fleet.mutation("a", "scaling: {min: 3}");
    assert!(matches!(fleet.edit(growth), Err(Rejection::OverQuota(_))));
    fleet.limit(Some(1), None);
    let standstill = fleet.mutation("a", "scaling: {min: 2}");
    assert_eq!(fleet.edit_and_settle(standstill), Some(Ending::Succeeded));
}
