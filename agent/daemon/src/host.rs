//! Reading the host's CPU, memory and GPUs.

use std::time::Duration;

use anyhow::Result;
use berth_gpu::sim::SimulatedGpus;
use berth_gpu::{Monitor, Nvml};
use berth_model::hardware::{DeviceId, Gpu};
use berth_model::report::HostUse;
use berth_model::units::{Cpu, Load, Memory};
use sysinfo::{MemoryRefreshKind, System};

/// A driver can take seconds to wake its cards. A slower one is reported when it answers.
const FIRST_READING_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum GpuChoice {
    Nvml,
    Simulated(SimulatedGpus),
}

pub struct Sensors {
    system: System,
    gpus: Monitor,
    choice: GpuChoice,
    has_cpu_baseline: bool,
}

impl Sensors {
    /// Blocks until the GPUs have been read once.
    pub fn start(choice: GpuChoice) -> Result<Self> {
        let gpus = match &choice {
            GpuChoice::Nvml => Monitor::start(Nvml::new())?,
            GpuChoice::Simulated(simulated) => Monitor::start(simulated.clone())?,
        };
        gpus.wait_for_first(FIRST_READING_LIMIT);
        Ok(Self { system: System::new()?, gpus, choice, has_cpu_baseline: false })
    }

    /// The CPUs that this process may use, and the host's memory. Call after [`Self::read`].
    pub fn size(&self) -> (Cpu, Memory) {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        (Cpu::cores(cores as u64), Memory(self.system.total_memory()))
    }

    pub fn read(&mut self) -> (Vec<Gpu>, HostUse) {
        self.system.refresh_cpu_usage();
        self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let cpu = Load::from_ratio(f64::from(self.system.global_cpu_usage()) / 100.0);
        let gpus = self.gpus.take();
        let usage = HostUse {
            cpu: std::mem::replace(&mut self.has_cpu_baseline, true).then_some(cpu),
            memory: Some(Memory(self.system.used_memory())),
            devices: gpus.usage,
            driver_fault: gpus.driver_fault,
            ..HostUse::default()
        };
        (gpus.gpus, usage)
    }

    /// A simulated GPU is busy while its replica is.
    pub fn simulate_load(&self, devices: &[DeviceId], busy: Load) {
        if let GpuChoice::Simulated(simulated) = &self.choice {
            devices.iter().for_each(|device| simulated.set_load(device, busy));
        }
    }
}
