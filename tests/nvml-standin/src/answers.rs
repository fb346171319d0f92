//! What the driver would say about the machine, including the error codes that nvml.h gives.

use std::time::Duration;

use berth_gpu::sim::{COMPUTE_SLICES, Card, Driver, Health, Instance, Machine};
use nvml_wrapper_sys::bindings::{
    nvmlGpuInstanceInfo_t, nvmlGpuInstancePlacement_t, nvmlMemory_v2_t,
    nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED as DRIVER_NOT_LOADED,
    nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST as GPU_IS_LOST,
    nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT as INVALID_ARGUMENT,
    nvmlReturn_enum_NVML_ERROR_LIB_RM_VERSION_MISMATCH as VERSION_MISMATCH,
    nvmlReturn_enum_NVML_ERROR_NO_PERMISSION as NO_PERMISSION,
    nvmlReturn_enum_NVML_ERROR_NOT_FOUND as NOT_FOUND,
    nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED as NOT_SUPPORTED,
    nvmlReturn_enum_NVML_ERROR_UNKNOWN as UNKNOWN, nvmlReturn_t, nvmlUtilization_t,
};

use crate::MACHINE_VARIABLE;

/// nvml.h's `nvmlMemory_v2`.
pub const MEMORY_V2: u32 = size_of::<nvmlMemory_v2_t>() as u32 | 2 << 24;
const HUNG_POLL: Duration = Duration::from_millis(20);

pub type Answer<T> = Result<T, nvmlReturn_t>;

/// Stands where NVML has an opaque pointer, and is never null. The upper bits count cards from 1,
/// and the low byte is a partition's id, or 0 for the card itself.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    fn card(position: usize) -> Self {
        Self((position + 1) << 8)
    }

    fn position(self) -> usize {
        (self.0 >> 8).wrapping_sub(1)
    }

    fn instance_id(self) -> u32 {
        u32::from(self.0 as u8)
    }
}

/// Ids and MIG device indexes follow from the start, which leaves gaps as a real driver does.
fn instance_id(instance: &Instance) -> u32 {
    instance.memory_slices.start + 1
}

/// Reads the file on every call, which costs little and can never be stale.
pub fn machine() -> Answer<Machine> {
    let file = std::env::var_os(MACHINE_VARIABLE).ok_or(DRIVER_NOT_LOADED)?;
    loop {
        let json = std::fs::read(&file).map_err(|_| DRIVER_NOT_LOADED)?;
        let machine: Machine = serde_json::from_slice(&json).map_err(|_| UNKNOWN)?;
        match machine.driver {
            Driver::Working => return Ok(machine),
            Driver::NotLoaded => return Err(DRIVER_NOT_LOADED),
            Driver::VersionMismatch => return Err(VERSION_MISMATCH),
            Driver::Hung => std::thread::sleep(HUNG_POLL),
        }
    }
}

pub fn listed_cards(machine: &Machine) -> impl Iterator<Item = Handle> {
    let cards = machine.cards.iter().enumerate();
    cards.filter(|(_, card)| card.health != Health::Vanished).map(|(at, _)| Handle::card(at))
}

pub fn card_by_index(machine: &Machine, index: u32) -> Answer<Handle> {
    let handle = listed_cards(machine).nth(index as usize).ok_or(INVALID_ARGUMENT)?;
    Device::find(machine, handle).map(|_| handle)
}

/// A working card, or a partition of one.
pub struct Device<'a> {
    machine: &'a Machine,
    handle: Handle,
    card: &'a Card,
    instance: Option<&'a Instance>,
}

impl<'a> Device<'a> {
    pub fn find(machine: &'a Machine, handle: Handle) -> Answer<Self> {
        let card = machine.cards.get(handle.position()).ok_or(INVALID_ARGUMENT)?;
        if card.health != Health::Working {
            return Err(GPU_IS_LOST);
        }
        let mut instances = card.partitions.iter().flatten();
        let instance = match handle.instance_id() {
            0 => None,
            id => Some(instances.find(|it| instance_id(it) == id).ok_or(INVALID_ARGUMENT)?),
        };
        Ok(Self { machine, handle, card, instance })
    }

    pub fn uuid(&self) -> String {
        self.instance.map_or(&self.card.uuid, |instance| &instance.uuid).to_string()
    }

    pub fn name(&self) -> String {
        let card = &self.card.nvml_name;
        self.instance.map_or_else(|| card.clone(), |it| format!("{card} MIG {}", it.profile))
    }

    pub fn memory(&self) -> Answer<nvmlMemory_v2_t> {
        let memory = match (self.instance, self.card.memory) {
            (Some(instance), _) => instance.memory,
            (None, None) => return Err(NOT_SUPPORTED),
            (None, Some(_)) => self.machine.visible_memory(self.card).ok_or(NO_PERMISSION)?,
        };
        let (total, reserved, used) = (memory.total.0, memory.reserved.0, memory.used.0);
        let free = total.saturating_sub(reserved).saturating_sub(used);
        Ok(nvmlMemory_v2_t { version: MEMORY_V2, total, reserved, free, used })
    }

    pub fn utilization(&self) -> Answer<nvmlUtilization_t> {
        Ok(nvmlUtilization_t { gpu: self.card.duty_percent().ok_or(NOT_SUPPORTED)?, memory: 0 })
    }

    pub fn mig_mode(&self) -> Answer<u32> {
        let supported = self.card.has_mig() && self.instance.is_none();
        supported.then_some(self.card.partitions.is_some().into()).ok_or(NOT_SUPPORTED)
    }

    pub fn most_partitions(&self) -> u32 {
        if self.card.partitions.is_some() { COMPUTE_SLICES } else { 0 }
    }

    pub fn partition_by_index(&self, index: u32) -> Answer<Handle> {
        if index >= self.most_partitions() {
            return Err(INVALID_ARGUMENT);
        }
        self.partition(index + 1)
    }

    pub fn instance_id(&self) -> Answer<u32> {
        self.instance.map(instance_id).ok_or(NOT_SUPPORTED)
    }

    pub fn instance_by_id(&self, id: u32) -> Answer<Handle> {
        if self.machine.privileged { self.partition(id) } else { Err(NO_PERMISSION) }
    }

    pub fn instance_info(&self) -> Answer<nvmlGpuInstanceInfo_t> {
        let instance = self.instance.ok_or(INVALID_ARGUMENT)?;
        let slices = &instance.memory_slices;
        Ok(nvmlGpuInstanceInfo_t {
            device: std::ptr::without_provenance_mut(Handle::card(self.handle.position()).0),
            id: instance_id(instance),
            profileId: instance.profile_id,
            placement: nvmlGpuInstancePlacement_t {
                start: slices.start,
                size: slices.len() as u32,
            },
        })
    }

    fn partition(&self, id: u32) -> Answer<Handle> {
        let instances = self.card.partitions.as_ref().ok_or(NOT_SUPPORTED)?;
        let exists = instances.iter().any(|instance| instance_id(instance) == id);
        exists.then_some(Handle(self.handle.0 | id as usize)).ok_or(NOT_FOUND)
    }
}
