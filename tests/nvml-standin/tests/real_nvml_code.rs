//! berth's NVML code, run against the stand-in library.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use berth_gpu::check::{self, Outcome};
use berth_gpu::sim::{Driver, Health, Machine, Process, SimulatedGpus};
use berth_gpu::survey::{Alarms, Change, Place, Refusal, Survey, Xid};
use berth_gpu::{
    Demand, GpuSource, Ledger, Monitor, Nvml, Readings, Rules, Stage, Steward, Tenant,
};
use berth_model::hardware::{Claim, DeviceId, Part};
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
    expected: Steward,
}

impl Host {
    fn start(dir: &Path, machine: Machine) -> (Self, Readings) {
        let standin = StandIn::install(dir, &machine);
        let simulated = SimulatedGpus::from(machine.clone());
        let expected = Steward::observing(simulated.clone());
        let mut host = Self { standin, real: monitor(), simulated, expected };
        let first = host.change_to(machine);
        (host, first)
    }

    /// Returns once the two agree about the new machine.
    fn change_to(&mut self, machine: Machine) -> Readings {
        self.standin.set(&machine);
        self.simulated.set(machine);
        let expected = self.expected.read();
        wait_for(&self.real, |readings| *readings == expected)
    }
}

fn monitor() -> Monitor {
    let monitor = Monitor::start(Nvml::new()).unwrap();
    monitor.wait_for_first(PATIENCE);
    monitor
}

fn wait_for(monitor: &Monitor, condition: impl Fn(&Readings) -> bool) -> Readings {
    until(|| monitor.take(), condition)
}

fn until<T: std::fmt::Debug>(mut look: impl FnMut() -> T, condition: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let seen = look();
        if condition(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "still {seen:#?}");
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
        for kind in ["t4", "l4", "a30", "a100-40gb", "h100-80gb", "b200", "rtx-pro-6000"] {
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
        let (mut host, idle) = Host::start(dir, machine.clone());
        machine.cards[0].work.leaked = Memory::mib(300);
        let busy = host.change_to(machine.with_load(0, Load(850)).with_load(1, Load(u32::MAX)));
        assert_eq!(duties(&busy), [Some(85.0), None]);
        assert_eq!(busy.usage[&busy.gpus[0].uuid].memory, Some(Memory::mib(300)));
        assert_eq!(busy.gpus, idle.gpus);
    });
}

#[test]
fn partitions_are_listed_in_place_and_their_card_has_no_duty_cycle() {
    in_own_process(|dir| {
        let (mut host, readings) = Host::start(dir, partitioned());
        let expected = [("3g.40gb", Some(0)), ("1g.10gb+me", Some(4)), ("1g.10gb", Some(6))];
        assert_eq!(layout(&readings), expected);
        assert_eq!(readings.gpus[2].mig.as_ref().unwrap().compute_slices, 7);
        assert_eq!(duties(&readings), [Some(40.0), None, None]);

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
        let faulted = host.change_to(mismatched);
        assert!(faulted.gpus.iter().all(|gpu| gpu.fault.is_some() && !gpu.quarantined));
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

#[test]
fn a_slow_card_costs_one_call_and_is_then_passed_over() {
    in_own_process(|dir| {
        let machine = Machine::of("l4", 2);
        let (standin, mut nvml) = (StandIn::install(dir, &machine), Nvml::new());
        nvml.survey().unwrap();
        let slow = machine.cards[0].uuid.clone();
        standin.update(|machine| machine.cards[0].health = Health::Slow);
        let survey = nvml.survey().unwrap();
        assert_eq!((survey.cards.len(), survey.skipped), (1, vec![slow.clone()]));
        let Alarms { slow: reported, .. } = nvml.alarms();
        assert_eq!(reported, [slow.clone()].into());

        nvml.avoid(reported);
        standin.update(|machine| machine.cards[0].xids.push((119, None)));
        assert_eq!(nvml.alarms().xids, [Xid { card: slow, code: 119, instance: None }]);
        assert_eq!((nvml.survey().unwrap().cards.len(), nvml.duties().len()), (1, 1));
        assert_eq!(nvml.alarms(), Alarms::default(), "it was asked again");
    });
}

#[test]
fn an_idle_card_keeps_reading_zero() {
    in_own_process(|dir| {
        let mut machine = Machine::of("l4", 1);
        machine.cards[0].work.processes.push(Process::new(7, Memory::gib(1), Load(0)));
        StandIn::install(dir, &machine);
        let mut nvml = Nvml::new();
        assert_eq!(nvml.survey().unwrap().cards[0].device.processes[0].duty, Some(Load(0)));
        assert_eq!(nvml.duties().into_values().collect::<Vec<_>>(), [Load(0)]);
    });
}

#[test]
fn a_chip_that_shares_the_hosts_memory_is_offered_without_a_size() {
    in_own_process(|dir| {
        let mut machine = Machine::of("l4", 1);
        let chip = &mut machine.cards[0];
        (chip.nvml_name, chip.kind, chip.memory) =
            ("NVIDIA GB10".into(), "gb10".parse().unwrap(), None);
        let (_, Readings { gpus, .. }) = Host::start(dir, machine);
        assert!(gpus[0].memory.is_none() && gpus[0].offers(&Part::Whole));
    });
}

#[test]
fn a_card_waits_for_its_fabric_only_if_it_reports_one() {
    in_own_process(|dir| {
        let mut machine = Machine::of("h200-141gb", 2);
        machine.cards[0].fabric_ready = Some(false);
        let (mut host, waiting) = Host::start(dir, machine.clone());
        assert_eq!((faulty(&waiting), waiting.gpus[0].quarantined), (vec![true, false], false));
        machine.cards[0].fabric_ready = Some(true);
        assert_eq!(faulty(&host.change_to(machine)), [false; 2]);
    });
}

#[test]
fn a_gh200_is_not_taken_for_an_h200_that_lacks_its_fabric() {
    in_own_process(|dir| {
        let mut machine = Machine::of("h200-141gb", 1);
        machine.cards[0].nvml_name = "NVIDIA GH200 480GB".into();
        StandIn::install(dir, &machine);
        let gpu = monitor().take().gpus.remove(0);
        assert_eq!((gpu.kind.as_str(), &gpu.fault), ("gh200-480gb", &None));
    });
}

#[test]
fn readings_follow_the_uuid_when_the_order_of_cards_changes() {
    in_own_process(|dir| {
        let mut machine = Machine::of("l4", 2).with_load(0, Load::percent(10));
        let (mut host, _) = Host::start(dir, machine.clone());
        machine = machine.with_load(1, Load::percent(90));
        machine.cards.reverse();
        assert_eq!(duties(&host.change_to(machine)), [Some(10.0), Some(90.0)]);
    });
}

#[test]
fn a_claim_on_a_mixed_host_yields_its_own_cards_uuid() {
    in_own_process(|dir| {
        let mut machine = Machine::of("t4", 1);
        machine.cards.extend(Machine::named("other", "h100-80gb", 1).cards);
        StandIn::install(dir, &machine);
        let uuid = machine.cards[1].uuid.clone();
        assert_eq!(ready(&monitor(), Claim::whole(uuid.clone())), Ok(vec![uuid]));
    });
}

fn ready(monitor: &Monitor, claim: Claim) -> Result<Vec<DeviceId>, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(monitor.ready("m-1".parse().unwrap(), vec![claim]))
}

/// Something of everything that a survey reads.
fn varied() -> Machine {
    let mut machine = partitioned();
    machine
        .cards
        .extend(Machine::named("pcie", "a30", 2).with_partitions(0, &[("2g.12gb", 2)]).cards);
    let process = |pid, percent| Process::new(pid, Memory::gib(2), Load::percent(percent));
    machine.cards[0].work.processes =
        vec![process(7, 30), process(8, 4000), Process { graphics: true, ..process(9, 0) }];
    let sliced = &mut machine.cards[1];
    sliced.instance_mut(7).unwrap().work.processes.push(process(10, 55));
    [1, 5].into_iter().for_each(|id| sliced.destroy_compute(id).unwrap());
    sliced.create_compute(1, 0).unwrap();
    let last = &mut machine.cards[4];
    (last.needs_reset, last.is_numa_node, last.mig_pending) = (true, true, true);
    machine
}

#[test]
fn a_survey_through_the_library_equals_the_simulated_one() {
    in_own_process(|dir| {
        let open = Machine { profiles_need_mig: false, ..varied() };
        let forbidden = varied().with_health(2, Health::Forbidden).with_health(3, Health::Erring);
        for machine in [varied(), varied().unprivileged(), open, forbidden] {
            StandIn::install(dir, &machine);
            let (mut nvml, expected) =
                (Nvml::new(), SimulatedGpus::from(machine).survey().unwrap());
            let look = || Survey { boot: expected.boot.clone(), ..nvml.survey().unwrap() };
            until(look, |survey| *survey == expected);
        }
    });
}

#[test]
fn a_partitions_duty_comes_from_gpm_and_is_unknown_without_it() {
    in_own_process(|dir| {
        let (_, readings) = Host::start(dir, varied());
        let duty = |card: usize| {
            readings.usage[&readings.gpus[card].partitions().last().unwrap().uuid].duty
        };
        assert_eq!([duty(1), duty(3)], [Some(Load::percent(55)), None]);
    });
}

#[test]
fn xids_arrive_once_with_their_card_and_instance() {
    in_own_process(|dir| {
        let (standin, mut nvml) = (StandIn::install(dir, &partitioned()), Nvml::new());
        let card = nvml.survey().unwrap().cards.remove(1).device.uuid;
        standin.update(|machine| machine.cards[1].xids = vec![(31, Some(7)), (79, None)]);
        standin.update(|machine| machine.cards[1].health = Health::Lost);
        let xid = |code, instance| Xid { card: card.clone(), code, instance };
        assert_eq!(nvml.survey().unwrap().xids, [xid(31, Some(7)), xid(79, None)]);
        assert_eq!(nvml.survey().unwrap().xids, []);
    });
}

#[test]
fn every_profile_is_made_with_the_most_sms_that_its_instance_offers() {
    in_own_process(|dir| {
        for kind in ["a30", "a100-40gb", "b200", "rtx-pro-6000"] {
            let standin = StandIn::install(dir, &Machine::of(kind, 1));
            let card = standin.get().cards.remove(0);
            let rules = Rules { manage_mig: true, ..Rules::default() };
            let steward = Steward::new(Nvml::new(), rules, Ledger::default(), |_| Ok(()));
            let mut monitor = Monitor::run(steward, Demand::default()).unwrap();
            monitor.wait_for_first(PATIENCE);
            let geometry = monitor.take().gpus[0].geometry().unwrap().clone();
            for profile in &card.profiles {
                let slice =
                    geometry.slices().filter(|it| it.profile == profile.shape.profile).last();
                let claim = Claim { gpu: card.uuid.clone(), part: Part::Slice(slice.unwrap()) };
                let tenant =
                    Tenant { claims: vec![claim.clone()], stage: Stage::Assigned, server: None };
                let tenants = [("m-1".parse().unwrap(), tenant)].into();
                monitor.set_demand(Demand { tenants, ..Demand::default() });
                let devices = ready(&monitor, claim).unwrap();

                let made = standin.get().cards.remove(0);
                let [instance] = made.instances() else { panic!("{made:?}") };
                let compute = instance.compute.clone().unwrap();
                assert_eq!(
                    (compute.profile.sm_count, vec![compute.uuid]),
                    (profile.sm_count, devices)
                );
                assert_eq!(Some(&instance.place.start), profile.shape.starts.last());
            }
            monitor.set_demand(Demand::default());
            wait_for(&monitor, |readings| readings.gpus[0].mig.is_none());
        }
    });
}

#[test]
fn the_drivers_refusals_are_never_taken_for_success() {
    in_own_process(|dir| {
        let mut machine = Machine::of("a100-40gb", 2).with_partitions(1, &[("1g.5gb", 0)]);
        machine.cards[0].has_other_client = true;
        machine.cards[1].instance_mut(1).unwrap().is_pinned = true;
        let (standin, mut nvml) = (StandIn::install(dir, &machine), Nvml::new());
        nvml.survey().unwrap();
        let mut change = |card: usize, change| nvml.change(&machine.cards[card].uuid, change);
        let taken = Place { profile_id: 19, start: 0, size: 1 };
        assert_eq!(change(0, Change::SetMode(true)), Err(Refusal::InUse));
        assert_eq!(change(1, Change::Create(taken)), Err(Refusal::NoRoom));
        assert_eq!(change(1, Change::Destroy(taken)), Err(Refusal::InUse));
        standin.update(|machine| machine.privileged = false);
        assert_eq!(change(0, Change::SetMode(true)), Err(Refusal::NoPermission));
    });
}

#[test]
fn the_check_makes_every_reading_call_and_changes_nothing() {
    in_own_process(|dir| {
        let standin = StandIn::install(dir, &varied());
        let check = check::run(PATIENCE).unwrap();
        let results = check.calls.values().flatten();
        let worked = results.filter(|(_, outcomes)| outcomes.contains(&Outcome::Succeeded));
        let mut called: BTreeSet<_> = worked.map(|(name, _)| *name).collect();
        // It has no event to give.
        assert!(check.calls.values().any(|calls| calls.contains_key("nvmlEventSetWait_v2")));
        called.insert("nvmlEventSetWait_v2");
        let reading = check.functions.iter().filter(|function| !function.changes);
        assert_eq!(called, reading.map(|function| function.name).collect());
        assert!(check.functions.iter().all(|function| function.is_present));
        assert_eq!(standin.get(), varied());
    });
}

#[test]
fn the_check_does_not_lay_a_lost_cards_failure_on_a_healthy_one() {
    in_own_process(|dir| {
        StandIn::install(dir, &partitioned().with_health(2, Health::Lost));
        let check = check::run(PATIENCE).unwrap();
        let has_failed = |calls: &check::Calls| {
            calls.values().flatten().any(|it| matches!(it, Outcome::Failed(_)))
        };
        let blamed = check.calls.iter().filter(|(_, calls)| has_failed(calls));
        assert_eq!(blamed.map(|(card, _)| card).collect::<Vec<_>>(), [&None]);
    });
}

#[test]
fn the_check_names_the_call_that_hangs() {
    in_own_process(|dir| {
        StandIn::install(dir, &partitioned().with_driver(Driver::Hung));
        let check = check::run(Duration::from_secs(1)).unwrap();
        assert_eq!(check.calls[&None], [("nvmlInit_v2", [Outcome::Hung].into())].into());
        assert_eq!(check.survey, None);
    });
}
