//! GPU readings, health and MIG through NVML, and the simulated GPU.
//!
//! A [`GpuSource`] asks a driver, real or simulated, and may block for ever. A [`Steward`] turns its
//! answers into what the host offers, and partitions cards as replicas need. A [`Monitor`] runs one
//! on a thread of its own, so that a hung driver cannot stop the agent.

mod demand;
mod ledger;
mod monitor;
mod nvml;
mod occupancy;
mod offer;
mod processes;
mod quarantine;
mod roster;
mod samples;
mod setbacks;
pub mod sim;
mod slicing;
mod stalls;
mod steward;
pub mod survey;
mod tally;
#[cfg(test)]
mod tests;
mod visits;
mod xid;

use std::collections::{BTreeMap, BTreeSet};

use berth_model::hardware::{DeviceId, Gpu};
use berth_model::ids::ReplicaId;
use berth_model::report::{DeviceUse, Stranger};
use berth_model::units::Load;

pub use self::demand::{Demand, Remedy, Stage, Tenant};
pub use self::ledger::Ledger;
pub use self::monitor::Monitor;
pub use self::nvml::{Nvml, check};
pub use self::steward::{Rules, Steward};
use self::survey::{Alarms, Change, Outage, Refusal, Survey};
pub use self::xid::XidRule;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readings {
    /// Every card seen so far, in the order first seen. Equal from one reading to the next unless
    /// something happened to the hardware, since each change is replicated.
    pub gpus: Vec<Gpu>,
    /// A device without an entry has unknown use.
    pub usage: BTreeMap<DeviceId, DeviceUse>,
    /// What each replica's own processes use, over all its devices.
    pub replicas: BTreeMap<ReplicaId, DeviceUse>,
    pub strangers: Vec<Stranger>,
    /// Trouble that belongs to no known card. Cards without a `fault` of their own still work.
    pub driver_fault: Option<String>,
}

impl Readings {
    fn forget_use(&mut self) {
        self.usage.clear();
        self.replicas.clear();
    }

    /// Nothing can be read, so nothing is fit for new work.
    fn fail_driver(&mut self, fault: String) {
        self.forget_use();
        for gpu in self.gpus.iter_mut().filter(|gpu| !gpu.quarantined) {
            gpu.fault = Some(fault.clone());
        }
        self.driver_fault = Some(fault);
    }
}

/// Each call may block for as long as the driver does.
pub trait GpuSource: Send + 'static {
    /// Since the last call.
    fn alarms(&mut self) -> Alarms;

    /// From now on, these cards and no others are asked nothing.
    fn avoid(&mut self, cards: BTreeSet<DeviceId>);

    fn survey(&mut self) -> Result<Survey, Outage>;

    /// Of whole cards. Cheap enough to ask several times between surveys.
    fn duties(&mut self) -> BTreeMap<DeviceId, Load>;

    fn change(&mut self, card: &DeviceId, change: Change) -> Result<(), Refusal>;
}
