//! Simulated GPUs, for demos and tests.

mod card;
mod catalogue;
mod machine;

use std::sync::Arc;

use berth_model::hardware::{DeviceId, GpuType};
use berth_model::units::{Cpu, Load, Memory};
use parking_lot::{Condvar, Mutex};

pub use self::card::{Card, DeviceMemory, Health, Instance, PartitionError};
use self::catalogue::CardType;
pub use self::catalogue::{COMPUTE_SLICES, UnknownType};
pub use self::machine::{Driver, Machine};
use crate::roster::Roster;
use crate::{GpuSource, Readings};

/// A shared handle on a [`Machine`]: one clone can be read while another changes it.
#[derive(Clone, Debug)]
pub struct SimulatedGpus(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    machine: Mutex<Machine>,
    replaced: Condvar,
    roster: Mutex<Roster>,
}

impl SimulatedGpus {
    pub fn new(host: &str, kind: &GpuType, count: u32) -> Result<Self, UnknownType> {
        Machine::new(host, kind, count).map(Self::from)
    }

    pub fn set(&self, machine: Machine) {
        *self.0.machine.lock() = machine;
        self.0.replaced.notify_all();
    }

    /// Does nothing for a MIG partition, which has no duty cycle.
    pub fn set_load(&self, device: &DeviceId, load: Load) {
        let mut machine = self.0.machine.lock();
        if let Some(card) = machine.cards.iter_mut().find(|card| card.uuid == *device) {
            card.load = load.min(Load::percent(100));
        }
    }

    /// What a typical cloud VM with these GPUs has.
    pub fn usual_host_size(&self) -> (Cpu, Memory) {
        let machine = self.0.machine.lock();
        let types = machine.cards.iter().filter_map(|card| CardType::find(&card.kind).ok());
        types.fold(Default::default(), |(cpu, memory), CardType { host_share, .. }| {
            (Cpu(cpu.0 + host_share.0.0), Memory(memory.0 + host_share.1.0))
        })
    }
}

impl From<Machine> for SimulatedGpus {
    fn from(machine: Machine) -> Self {
        let machine = Mutex::new(machine);
        Self(Arc::new(Shared { machine, replaced: Condvar::new(), roster: Mutex::default() }))
    }
}

impl GpuSource for SimulatedGpus {
    fn read(&mut self) -> Readings {
        let mut machine = self.0.machine.lock();
        self.0.replaced.wait_while(&mut machine, |machine| machine.driver == Driver::Hung);
        let mut roster = self.0.roster.lock();
        roster.update(machine.survey());
        roster.readings()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_its_own_uuids_its_usual_size_and_the_load_it_is_given() {
        let mut gpus = SimulatedGpus::new("a1", &"h100-80gb".parse().unwrap(), 8).unwrap();
        assert_eq!(gpus.usual_host_size(), (Cpu::cores(208), Memory::gib(1872)));
        let last = DeviceId("GPU-sim-a1-7".into());
        gpus.clone().set_load(&last, Load::percent(130));
        let readings = gpus.read();
        assert_eq!(readings.gpus[7].memory, Some(Memory::mib(81559 - 480)));
        assert_eq!(readings.usage[&last].duty, Some(Load::percent(100)));
    }

    #[test]
    fn an_unknown_type_is_refused_with_the_known_ones() {
        let error = SimulatedGpus::new("a1", &"k80".parse().unwrap(), 1).unwrap_err();
        assert_eq!(
            error.to_string(),
            "k80 cannot be simulated: choose one of \
             t4, l4, a100-40gb, a100-80gb, h100-80gb, h200-141gb, b200, gb200"
        );
    }
}
