//! Simulated GPUs, for demos and tests.

mod card;
mod catalogue;
mod machine;
mod partitions;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_model::hardware::{DeviceId, GpuType, Share};
use berth_model::units::{Cpu, Load, Memory};
use parking_lot::{Condvar, Mutex, MutexGuard};

pub use self::card::{Card, DeviceMemory, Health, Process, Work, whole_percent};
use self::catalogue::CardType;
pub use self::catalogue::{Profile, UnknownType};
pub use self::machine::{Driver, Machine};
pub use self::partitions::{ComputeProfile, Instance, PartitionError};

/// What a simulated server takes of each device or share. It fits in the smallest partition.
const MODEL_SIZE: Memory = Memory::gib(4);

/// A shared handle on a [`Machine`]: one clone can be read while another changes it.
#[derive(Clone, Debug)]
pub struct SimulatedGpus {
    shared: Arc<Shared>,
    xids_seen: BTreeMap<DeviceId, usize>,
    avoided: BTreeSet<DeviceId>,
    slow: BTreeSet<DeviceId>,
}

#[derive(Debug)]
struct Shared {
    machine: Mutex<Machine>,
    changed: Condvar,
}

impl Shared {
    /// Blocks while the driver is hung.
    fn answering(&self) -> MutexGuard<'_, Machine> {
        let mut machine = self.machine.lock();
        self.changed.wait_while(&mut machine, |machine| machine.driver == Driver::Hung);
        machine
    }
}

/// A server that is to appear as a process on a card or a partition.
pub struct User {
    pub device: DeviceId,
    pub pid: u32,
    /// What it uses of the device when it is busy.
    pub share: Share,
    pub busy: Load,
}

impl SimulatedGpus {
    pub fn new(host: &str, kind: &GpuType, count: u32) -> Result<Self, UnknownType> {
        Machine::new(host, kind, count).map(Self::from)
    }

    pub fn set(&self, machine: Machine) {
        self.update(|current| *current = machine);
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Machine) -> T) -> T {
        let result = change(&mut self.shared.machine.lock());
        self.shared.changed.notify_all();
        result
    }

    /// Replaces every process.
    pub fn set_users(&self, users: impl IntoIterator<Item = User>) {
        let mut machine = self.shared.machine.lock();
        machine.cards.iter_mut().flat_map(Card::works).for_each(|(_, work)| work.processes.clear());
        for User { device, pid, share, busy } in users {
            if let Some(work) = machine.work_of(&device) {
                let load = Load(busy.0 * share.0 / Share::WHOLE.0);
                work.processes.push(Process::new(pid, share.of(MODEL_SIZE), load));
            }
        }
    }

    /// What a typical cloud VM with these GPUs has.
    pub fn usual_host_size(&self) -> (Cpu, Memory) {
        let machine = self.shared.machine.lock();
        let types = machine.cards.iter().filter_map(|card| CardType::find(&card.kind).ok());
        types.fold(Default::default(), |(cpu, memory), CardType { host_share, .. }| {
            (Cpu(cpu.0 + host_share.0.0), Memory(memory.0 + host_share.1.0))
        })
    }
}

impl From<Machine> for SimulatedGpus {
    fn from(machine: Machine) -> Self {
        let machine = Mutex::new(machine);
        let shared = Arc::new(Shared { machine, changed: Condvar::new() });
        Self { shared, xids_seen: BTreeMap::new(), avoided: BTreeSet::new(), slow: BTreeSet::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_its_own_uuids_its_usual_size_and_the_load_it_is_given() {
        let gpus = SimulatedGpus::new("a1", &"h100-80gb".parse().unwrap(), 8).unwrap();
        assert_eq!(gpus.usual_host_size(), (Cpu::cores(208), Memory::gib(1872)));
        let last = DeviceId("GPU-sim-a1-7".into());
        let user = |pid, share, percent| User {
            device: last.clone(),
            pid,
            share: Share(share),
            busy: Load::percent(percent),
        };
        gpus.set_users([user(1, 250, 100), user(2, 500, 50)]);
        let readings = crate::Steward::observing(gpus).read();
        assert_eq!(readings.gpus[7].memory, Some(Memory::mib(81559 - 480)));
        assert_eq!(readings.usage[&last].duty, Some(Load::percent(50)));
    }

    #[test]
    fn an_unknown_type_is_refused_with_the_known_ones() {
        let error = SimulatedGpus::new("a1", &"k80".parse().unwrap(), 1).unwrap_err();
        assert_eq!(
            error.to_string(),
            "k80 cannot be simulated: choose one of p4, p100, v100, \
             t4, l4, a30, a100-40gb, a100-80gb, h100-80gb, h200-141gb, b200, gb200, rtx-pro-6000"
        );
    }
}
