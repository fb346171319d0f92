//! What a replica of a machine type books. A real VM offers a little less than its type's figures,
//! so replicas that would fill the type share that shortfall.

use berth_model::hardware::Inventory;
use berth_model::spec::{GpuAmount, Resources};
use berth_model::units::{Cpu, Memory};

use super::is_of_type;

/// What an agent keeps for the system.
const SYSTEM_CPU: Cpu = Cpu::cores(1);
/// Firmware and the kernel keep a fixed amount, and a little of each page.
const SYSTEM_MEMORY: Memory = Memory::mib(256);
const SYSTEM_MEMORY_ONE_PART_IN: u64 = 16;

/// CPU or memory.
struct Supply {
    wanted: u128,
    offered: u128,
    /// The most that the host's own machine type could claim.
    nominal: u128,
}

impl Supply {
    fn both(cpu: Cpu, memory: Memory, host: &Inventory) -> [Self; 2] {
        let of = |wanted: u64, offered: u64, kept: u64| Self {
            wanted: wanted.max(1).into(),
            offered: offered.into(),
            nominal: u128::from(offered) + u128::from(kept.min(offered)),
        };
        let kept_memory = SYSTEM_MEMORY.0 + host.memory.0 / SYSTEM_MEMORY_ONE_PART_IN;
        [of(cpu.0, host.cpu.0, SYSTEM_CPU.0), of(memory.0, host.memory.0, kept_memory)]
    }

    fn is_met_by(&self, (part, whole): (u128, u128)) -> bool {
        self.nominal * part >= self.wanted * whole
    }

    fn to_book(&self, fraction @ (part, whole): (u128, u128)) -> u64 {
        let cut = self.is_met_by(fraction).then(|| (self.offered * part / whole).max(1));
        cut.map_or(self.wanted, |cut| cut.min(self.wanted)) as u64
    }
}

/// The replica's fraction of the host, if that is less than its figures. The fraction is that of
/// its GPUs where that is enough, so that replicas of mixed sizes add up too.
pub(super) fn to_book(
    (cpu, memory): (Cpu, Memory),
    of_gpus: Option<(u64, u64)>,
    host: &Inventory,
) -> (Cpu, Memory) {
    let both @ [cpu, memory] = &Supply::both(cpu, memory, host);
    let held = (cpu.nominal / cpu.wanted).min(memory.nominal / memory.wanted);
    let fraction = (of_gpus.map(|(part, whole)| (part.into(), whole.into())))
        .filter(|fraction| both.iter().all(|it| it.is_met_by(*fraction)))
        .unwrap_or((1, held.max(1)));
    (Cpu(cpu.to_book(fraction)), Memory(memory.to_book(fraction)))
}

/// Whether the host is large enough for a replica of a machine type, were it empty and well.
pub fn could_supply(host: &Inventory, wanted: &Resources) -> bool {
    let size =
        Supply::both(wanted.cpu.unwrap_or_default(), wanted.memory.unwrap_or_default(), host);
    size.iter().all(|it| it.is_met_by((1, 1)))
        && wanted.gpu.as_ref().is_none_or(|request| {
            let needed = if let GpuAmount::Whole(count) = request.amount { count } else { 1 };
            host.gpus.iter().filter(|gpu| is_of_type(request, gpu)).count() >= needed as usize
        })
}
