//! Adds up what one survey shows of the use of devices, by device and by replica.

use std::collections::BTreeMap;
use std::time::Instant;

use berth_model::hardware::{DeviceId, Gpu, Slicing};
use berth_model::ids::ReplicaId;
use berth_model::limits::MAX_STRANGERS_PER_HOST;
use berth_model::report::{DeviceUse, Stranger};
use berth_model::units::{Load, Memory};

use crate::demand::Demand;
use crate::occupancy::{Census, Holds};
use crate::processes;
use crate::survey::{Card, Device, Process};
use crate::visits::Visits;

/// Every project may see this, so it names no process.
const KEPT_WHOLE: &str =
    "MIG mode cannot be turned on while a process that is no replica's is on it";

#[derive(Default)]
pub struct Tally {
    pub usage: BTreeMap<DeviceId, DeviceUse>,
    pub strangers: Vec<Stranger>,
    processes: BTreeMap<ReplicaId, Vec<Process>>,
}

impl Tally {
    /// Counts the use of a card and its partitions, and faults those that something else holds.
    pub fn inspect(
        &mut self,
        card: &Card,
        gpu: &mut Gpu,
        demand: &Demand,
        holds: &mut Holds,
        visits: &mut Visits,
        now: Instant,
    ) {
        for device in card.devices() {
            let Device { uuid, duty, used, .. } = device;
            self.usage.insert(uuid.clone(), DeviceUse { duty: *duty, memory: *used });
            if *uuid == gpu.uuid && gpu.mig.is_some() {
                continue;
            }
            let occupants = demand.occupants(gpu, uuid);
            let census = Census::take(device, &occupants, processes::lineage);
            for (owner, process) in &census.owned {
                self.processes.entry((*owner).clone()).or_default().push(*process);
            }
            visits.observe(&gpu.uuid, &census, now);
            let hold = holds.observe(card, &census, now);
            let has_stayed = |it: &&Process| visits.has_stayed(uuid, it.pid, now);
            let strangers = census.unowned.iter().filter(|it| hold.is_some() || has_stayed(it));
            // However small it is.
            if strangers.clone().next().is_some() && gpu.mig.is_none() && gpu.geometry().is_some() {
                gpu.slicing = Slicing::Blocked(KEPT_WHOLE.into());
            }
            self.strangers.extend(strangers.map(|&Process { pid, memory, .. }| Stranger {
                device: uuid.clone(),
                pid,
                name: processes::name(pid),
                memory,
            }));
            self.strangers.truncate(MAX_STRANGERS_PER_HOST);
            let Some(hold) = hold else { continue };
            let mut partitions = gpu.mig.iter_mut().flat_map(|mig| &mut mig.partitions);
            let partition = partitions.find(|part| part.uuid == *uuid);
            let fault = partition.map_or(&mut gpu.fault, |part| &mut part.fault);
            fault.get_or_insert_with(|| hold.fault().into());
        }
    }

    pub fn replicas(&self) -> BTreeMap<ReplicaId, DeviceUse> {
        self.processes.iter().map(|(id, own)| (id.clone(), total_use(own))).collect()
    }
}

/// The sum over one replica's processes, of each reading that all of them have.
fn total_use(processes: &[Process]) -> DeviceUse {
    let duty = processes.iter().map(|it| Some(it.duty?.0)).sum::<Option<u32>>();
    let memory = processes.iter().map(|it| Some(it.memory?.0)).sum::<Option<u64>>();
    DeviceUse {
        duty: duty.map(|sum| Load(sum).min(Load::percent(100))),
        memory: memory.map(Memory),
    }
}
