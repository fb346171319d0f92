//! GPU readings through NVML, and the simulated GPU.
//!
//! A [`GpuSource`] asks a driver, real or simulated, and may block for ever. A [`Monitor`] runs one
//! on a thread of its own, so that a hung driver cannot stop the agent.

mod monitor;
mod nvml;
mod roster;
mod samples;
pub mod sim;

use std::collections::BTreeMap;

use berth_model::hardware::{DeviceId, Gpu};
use berth_model::report::DeviceUse;

pub use monitor::Monitor;
pub use nvml::Nvml;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readings {
    /// Every card seen so far, in the order first seen. Equal from one reading to the next unless
    /// something happened to the hardware, since each change is replicated.
    pub gpus: Vec<Gpu>,
    /// A device without an entry has unknown use.
    pub usage: BTreeMap<DeviceId, DeviceUse>,
    /// Trouble that belongs to no known card. Cards without a `fault` of their own still work.
    pub driver_fault: Option<String>,
}

impl Readings {
    /// Nothing can be read, so nothing is fit for new work.
    fn fail_driver(&mut self, fault: String) {
        self.usage.clear();
        for gpu in &mut self.gpus {
            gpu.fault = Some(fault.clone());
        }
        self.driver_fault = Some(fault);
    }
}

pub trait GpuSource: Send + 'static {
    /// May block for as long as the driver does.
    fn read(&mut self) -> Readings;
}
