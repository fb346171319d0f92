//! berth's NVML code, run against the stand-in library.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use berth_gpu::sim::{Driver, Health, Machine, SimulatedGpus};
use berth_gpu::{GpuSource, Monitor, Nvml, Readings};
use berth_model::units::{Load, Memory};
use berth_nvml_standin::{LIBRARY_NAME, MACHINE_VARIABLE, StandIn};

const PATIENCE: Duration = Duration::from_secs(60);

/// Runs the calling test again in a process of its own, since a process's library path is fixed
/// when it starts. `test` gets the folder in which to install the stand-in.
fn in_own_process(test: impl FnOnce(&Path)) {
    if let Some(file) = env::var_os(MACHINE_VARIABLE) {
        return test(PathBuf::from(file).parent().unwrap());
    }
    let dir = tempfile::tempdir().unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .envs(StandIn::install(dir.path(), &Machine::of("t4", 0)).env())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{}: {printed}", output.status);
}

/// The real code and the simulated source, both looking at one machine.
struct Host {
    standin: StandIn,
    real: Monitor,
    simulated: SimulatedGpus,
}

impl Host {
    fn start(dir: &Path, machine: Machine) -> (Self, Readings) {
        let standin = StandIn::install(dir, &machine);
        let mut host = Self { standin, real: monitor(), simulated: machine.into() };
        let first = host.real.take();
        assert_eq!(first, host.simulated.read());
        (host, first)
    }

    /// Returns once the two agree about the new machine.
    fn change_to(&mut self, machine: Machine) -> Readings {
        self.standin.set(&machine);
        self.simulated.set(machine);
        let expected = self.simulated.read();
        wait_for(&self.real, |readings| *readings == expected)
    }
}

fn monitor() -> Monitor {
    let monitor = Monitor::start(Nvml::new()).unwrap();
    monitor.wait_for_first(PATIENCE);
    monitor
}

fn wait_for(monitor: &Monitor, condition: impl Fn(&Readings) -> bool) -> Readings {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let readings = monitor.take();
        if condition(&readings) {
            return readings;
        }
        assert!(Instant::now() < deadline, "still {readings:#?}");
        thread::sleep(Duration::from_millis(20));
    }
}

fn faulty(readings: &Readings) -> Vec<bool> {
    readings.gpus.iter().map(|gpu| gpu.fault.is_some()).collect()
}

fn duties(readings: &Readings) -> Vec<Option<f64>> {
    let duty = |uuid| Some(readings.usage.get(uuid)?.duty?.as_percent());
    readings.gpus.iter().map(|gpu| duty(&gpu.uuid)).collect()
}

fn partitioned() -> Machine {
    Machine::of("h100-80gb", 3)
        .with_partitions(1, &[("1g.10gb", 6), ("3g.40gb", 0), ("1g.10gb+me", 4)])
        .with_partitions(2, &[])
        .with_load(0, Load::percent(40))
        .with_load(1, Load::percent(90))
}

fn layout(readings: &Readings) -> Vec<(&str, Option<u32>)> {
    readings.gpus[1].partitions().iter().map(|part| (part.profile.as_str(), part.start)).collect()
}

#[test]
fn every_kind_of_card_reads_the_same_as_its_simulation() {
    in_own_process(|dir| {
        for kind in ["t4", "l4", "a100-40gb", "a100-80gb", "h100-80gb", "h200-141gb", "b200"] {
            let (_, readings) = Host::start(dir, Machine::of(kind, 2).with_load(1, Load(736)));
            assert_eq!(readings.gpus[0].kind.as_str(), kind);
            assert_eq!(duties(&readings), [Some(0.0), Some(74.0)]);
        }
    });
}

#[test]
fn use_follows_the_machine_and_a_bad_reading_is_unknown() {
    in_own_process(|dir| {
        let mut machine = Machine::of("l4", 2);
        machine.cards[1].memory = None;
        let (mut host, idle) = Host::start(dir, machine.clone());
        assert_eq!(idle.gpus[1].memory, None);

        machine.cards[0].memory.as_mut().unwrap().used = Memory::gib(3);
        let busy = host.change_to(machine.with_load(0, Load(850)).with_load(1, Load(u32::MAX)));
        assert_eq!(duties(&busy), [Some(85.0), None]);
        assert_eq!(busy.usage[&busy.gpus[0].uuid].memory, Some(Memory::gib(3)));
        assert_eq!(busy.gpus, idle.gpus);
    });
}

#[test]
fn partitions_are_listed_in_place_and_have_no_duty_cycle() {
    in_own_process(|dir| {
        let (mut host, readings) = Host::start(dir, partitioned());
        let expected = [("3g.40gb", Some(0)), ("1g.10gb+me", Some(4)), ("1g.10gb", Some(6))];
        assert_eq!(layout(&readings), expected);
        assert_eq!(readings.gpus[2].mig.as_ref().unwrap().compute_slices, 7);
        assert_eq!(readings.usage.values().filter(|usage| usage.duty.is_some()).count(), 1);

        let changed = host.change_to(partitioned().with_partitions(1, &[("7g.80gb", 0)]));
        assert_eq!(layout(&changed), [("7g.80gb", Some(0))]);
    });
}

#[test]
fn without_privilege_partitions_are_still_listed() {
    in_own_process(|dir| {
        let (_, readings) = Host::start(dir, partitioned().unprivileged());
        assert_eq!(layout(&readings), [("3g.40gb", None), ("1g.10gb+me", None), ("1g.10gb", None)]);
        assert_eq!(readings.gpus[1].memory, None);
        assert_eq!(readings.gpus[1].partitions()[0].memory, Some(Memory::mib(40448)));
        assert_eq!(faulty(&readings), [false; 3]);
    });
}

#[test]
fn one_lost_card_leaves_the_other_three_working() {
    in_own_process(|dir| {
        let machine = Machine::of("a100-80gb", 4);
        let (mut host, healthy) = Host::start(dir, machine.clone());
        for (health, percent) in [(Health::Lost, 30), (Health::Vanished, 70)] {
            let broken = machine.clone().with_health(1, health);
            let readings = host.change_to(broken.with_load(2, Load::percent(percent)));
            assert_eq!(faulty(&readings), [false, true, false, false]);
            assert_eq!(duties(&readings), [Some(0.0), None, Some(percent.into()), Some(0.0)]);
            assert_eq!(readings.driver_fault, None);
        }
        assert_eq!(host.change_to(machine), healthy);
    });
}

#[test]
fn a_version_mismatch_is_a_fault_until_it_is_mended() {
    in_own_process(|dir| {
        let machine = Machine::of("t4", 2);
        let mismatched = machine.clone().with_driver(Driver::VersionMismatch);
        let (mut host, first) = Host::start(dir, mismatched.clone());
        assert!(first.driver_fault.unwrap().contains("version"));
        assert_eq!(host.change_to(machine.clone()).driver_fault, None);
        assert_eq!(faulty(&host.change_to(mismatched)), [true; 2]);
        assert_eq!(faulty(&host.change_to(machine)), [false; 2]);
    });
}

#[test]
fn a_driver_that_loads_late_is_noticed() {
    in_own_process(|dir| {
        let (mut host, first) = Host::start(dir, partitioned().with_driver(Driver::NotLoaded));
        assert_eq!(first, Readings::default());
        assert_eq!(host.change_to(partitioned()).gpus.len(), 3);
    });
}

#[test]
fn a_library_that_is_installed_late_is_noticed() {
    in_own_process(|dir| {
        fs::remove_file(dir.join(LIBRARY_NAME)).unwrap();
        let monitor = monitor();
        let first = monitor.take();
        if !first.gpus.is_empty() {
            // This machine has a real driver, which the loader falls back on.
            return;
        }
        assert_eq!(first, Readings::default());
        StandIn::install(dir, &partitioned());
        wait_for(&monitor, |readings| readings.gpus.len() == 3);
    });
}

#[test]
fn a_hung_driver_gives_unknown_use_and_then_faults() {
    in_own_process(|dir| {
        let (mut host, healthy) = Host::start(dir, partitioned());
        host.standin.set(&partitioned().with_driver(Driver::Hung));
        wait_for(&host.real, |readings| readings.usage.is_empty() && readings.gpus == healthy.gpus);
        let hung = wait_for(&host.real, |readings| readings.driver_fault.is_some());
        assert_eq!(faulty(&hung), [true; 3]);
        assert_eq!(host.change_to(partitioned()), healthy);
    });
}
