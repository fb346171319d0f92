//! Reading the host's CPU and memory.

use anyhow::Result;
use berth_model::report::HostUse;
use berth_model::units::{Cpu, Load, Memory};
use sysinfo::{MemoryRefreshKind, System};

pub struct Sensors {
    system: System,
    has_cpu_baseline: bool,
}

impl Sensors {
    pub fn new() -> Result<Self> {
        Ok(Self { system: System::new()?, has_cpu_baseline: false })
    }

    /// The CPUs that this process may use, and the host's memory. Call after [`Self::read`].
    pub fn size(&self) -> (Cpu, Memory) {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        (Cpu::cores(cores as u64), Memory(self.system.total_memory()))
    }

    pub fn read(&mut self, gpus: &berth_gpu::Readings) -> HostUse {
        self.system.refresh_cpu_usage();
        self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let cpu = Load::from_ratio(f64::from(self.system.global_cpu_usage()) / 100.0);
        HostUse {
            cpu: std::mem::replace(&mut self.has_cpu_baseline, true).then_some(cpu),
            memory: Some(Memory(self.system.used_memory())),
            devices: gpus.usage.clone(),
            driver_fault: gpus.driver_fault.clone(),
            strangers: gpus.strangers.clone(),
            ..HostUse::default()
        }
    }
}
