//! A steward over a simulated machine, on a clock that the test moves.

mod health;
mod slicing;
mod strangers;

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use berth_model::hardware::{Claim, DeviceId, Gpu, Part, Slice};
use berth_model::ids::ReplicaId;
use parking_lot::Mutex;

use crate::sim::{Card, Machine, SimulatedGpus};
use crate::{Demand, Ledger, Readings, Remedy, Rules, Stage, Steward, Tenant};

/// Above any real pid, so that no process of this machine is mistaken for one of a test's.
const PID: u32 = 10_000_000;

#[derive(Default)]
struct Disk {
    ledger: Ledger,
    /// How many more writes succeed, if not all do.
    writes_left: Option<u32>,
}

struct Host {
    gpus: SimulatedGpus,
    disk: Arc<Mutex<Disk>>,
    rules: Rules,
    steward: Steward,
    demand: Demand,
    now: Instant,
}

impl Host {
    fn new(machine: Machine, rules: Rules) -> Self {
        let gpus = SimulatedGpus::from(machine);
        let steward = Steward::observing(gpus.clone());
        let (disk, demand, now) = (Arc::default(), Demand::default(), Instant::now());
        let mut host = Self { gpus, disk, rules, steward, demand, now };
        host.restart();
        host.settle();
        host
    }

    fn watching(machine: Machine) -> Self {
        Self::new(machine, Rules::default())
    }

    fn managing(machine: Machine) -> Self {
        Self::new(machine, Rules { manage_mig: true, ..Rules::default() })
    }

    /// Keeps only what is on disk.
    fn restart(&mut self) {
        let (disk, ledger) = (self.disk.clone(), self.disk.lock().ledger.clone());
        let save = move |ledger: &Ledger| {
            let mut disk = disk.lock();
            if let Some(left) = &mut disk.writes_left {
                *left = left.checked_sub(1).ok_or("the disk is full")?;
            }
            disk.ledger = ledger.clone();
            Ok(())
        };
        self.steward = Steward::new(self.gpus.clone(), self.rules.clone(), ledger, save);
    }

    /// One survey, and the changes that follow from it. Returns whether there were any.
    fn step(&mut self) -> bool {
        let changes = self.steward.survey(&self.demand, self.now);
        changes.iter().for_each(|(card, change)| self.steward.apply(card, *change, self.now));
        !changes.is_empty()
    }

    fn settle(&mut self) -> Readings {
        assert!((0..100).any(|_| !self.step()), "it changes cards without end");
        self.steward.sample()
    }

    fn after(&mut self, time: Duration) -> Readings {
        self.settle();
        self.now += time;
        self.settle()
    }

    fn gpu(&mut self, card: usize) -> Gpu {
        let uuid = uuid(card);
        self.settle().gpus.into_iter().find(|gpu| gpu.uuid == uuid).expect("it is listed")
    }

    fn card<T>(&self, card: usize, change: impl FnOnce(&mut Card) -> T) -> T {
        self.gpus.update(|machine| change(&mut machine.cards[card]))
    }

    /// The starts of the instances that really are on a card, or None with MIG off.
    fn starts(&self, card: usize) -> Option<Vec<u32>> {
        self.card(card, |it| {
            Some(it.partitions.as_ref()?.iter().map(|it| it.place.start).collect())
        })
    }

    fn claim(&mut self, name: &str, card: usize, part: Part, stage: Stage) {
        let claims = vec![Claim { gpu: uuid(card), part }];
        let server = if let Stage::Running { ancestor } = stage { ancestor } else { None };
        self.demand.tenants.insert(id(name), Tenant { claims, stage, server });
    }

    /// A replica that gets its device runs as `pid`.
    fn launch(
        &mut self,
        name: &str,
        card: usize,
        part: Part,
        pid: u32,
    ) -> Poll<Result<DeviceId, String>> {
        self.claim(name, card, part.clone(), Stage::Readying);
        self.settle();
        let outcome = self.steward.resolve(&self.demand.tenants[&id(name)].claims, self.now);
        if matches!(outcome, Poll::Ready(Ok(_))) {
            self.claim(name, card, part, Stage::Running { ancestor: Some(pid) });
            self.settle();
        }
        outcome.map_ok(|mut devices| devices.remove(0))
    }

    #[track_caller]
    fn run(&mut self, name: &str, card: usize, part: Part, pid: u32) -> DeviceId {
        match self.launch(name, card, part, pid) {
            Poll::Ready(Ok(device)) => device,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    fn assert_refused(&mut self, card: usize, part: Part, reason: &str) {
        let outcome = self.launch("refused", card, part, PID);
        assert!(matches!(&outcome, Poll::Ready(Err(why)) if why.contains(reason)), "{outcome:?}");
        self.demand.tenants.remove(&id("refused"));
    }

    fn stop(&mut self, name: &str) -> Readings {
        self.demand.tenants.remove(&id(name));
        self.settle()
    }

    fn remedies(&mut self) -> Vec<(ReplicaId, Remedy)> {
        self.settle();
        let mut remedies = self.steward.take_remedies();
        remedies.retain(|(id, remedy)| self.demand.still_needs(id, remedy));
        remedies
    }
}

fn id(name: &str) -> ReplicaId {
    format!("{name}-1").parse().unwrap()
}

fn uuid(card: usize) -> DeviceId {
    DeviceId(format!("GPU-sim-test-{card}").into())
}

fn slice(profile: &str, start: u32, size: u32) -> Part {
    Part::Slice(Slice { profile: profile.parse().unwrap(), start, size })
}

fn small(start: u32) -> Part {
    slice("1g.10gb", start, 1)
}

fn h100() -> Machine {
    Machine::of("h100-80gb", 1)
}

#[track_caller]
fn assert_fault(fault: &Option<String>, part: &str) {
    assert!(fault.as_ref().is_some_and(|fault| fault.contains(part)), "{fault:?}");
}
