//! Finds what a handle stands for, with the error codes that nvml.h gives where it cannot.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use berth_gpu::sim::{Card, Driver, Health, Instance, Machine, PartitionError, Work};
use nvml_wrapper_sys::bindings::nvmlReturn_t;
pub use nvml_wrapper_sys::bindings::{
    nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH as ARGUMENT_VERSION_MISMATCH,
    nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED as DRIVER_NOT_LOADED,
    nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST as GPU_IS_LOST,
    nvmlReturn_enum_NVML_ERROR_IN_USE as IN_USE,
    nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_RESOURCES as INSUFFICIENT_RESOURCES,
    nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE as INSUFFICIENT_SIZE,
    nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT as INVALID_ARGUMENT,
    nvmlReturn_enum_NVML_ERROR_LIB_RM_VERSION_MISMATCH as VERSION_MISMATCH,
    nvmlReturn_enum_NVML_ERROR_NO_PERMISSION as NO_PERMISSION,
    nvmlReturn_enum_NVML_ERROR_NOT_FOUND as NOT_FOUND,
    nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED as NOT_SUPPORTED,
    nvmlReturn_enum_NVML_ERROR_TIMEOUT as TIMEOUT, nvmlReturn_enum_NVML_ERROR_UNKNOWN as UNKNOWN,
    nvmlReturn_enum_NVML_SUCCESS as SUCCESS,
};

use crate::{MACHINE_VARIABLE, store};

const HUNG_POLL: Duration = Duration::from_millis(20);
/// Just longer than the agent waits for a card.
const SLOW_ANSWER: Duration = Duration::from_millis(10_100);

pub type Answer<T> = Result<T, nvmlReturn_t>;

/// Stands where NVML has an opaque pointer, and is never null. The upper bits count cards from 1,
/// and the low byte is 0 for the card itself. Otherwise it is a GPU instance's id, and the handle
/// serves for that instance, its compute instance and its device.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    pub fn card(position: usize) -> Self {
        Self((position + 1) << 8)
    }

    pub fn with_instance(self, id: u32) -> Self {
        Self(Self::card(self.position()).0 | usize::from(id as u8))
    }

    pub fn position(self) -> usize {
        (self.0 >> 8).wrapping_sub(1)
    }

    pub fn instance_id(self) -> u32 {
        u32::from(self.0 as u8)
    }

    pub fn as_pointer<T>(self) -> *mut T {
        std::ptr::without_provenance_mut(self.0)
    }
}

fn file() -> Answer<PathBuf> {
    Ok(std::env::var_os(MACHINE_VARIABLE).ok_or(DRIVER_NOT_LOADED)?.into())
}

pub fn machine() -> Answer<Arc<Machine>> {
    loop {
        let machine = store::read(&file()?).map_err(|_| DRIVER_NOT_LOADED)?;
        match machine.driver {
            Driver::Working => return Ok(machine),
            Driver::NotLoaded => return Err(DRIVER_NOT_LOADED),
            Driver::VersionMismatch => return Err(VERSION_MISMATCH),
            Driver::Hung => std::thread::sleep(HUNG_POLL),
        }
    }
}

/// A working card, or an instance on one.
pub struct Device<'a> {
    pub machine: &'a Machine,
    pub card: &'a Card,
    pub instance: Option<&'a Instance>,
}

impl Device<'_> {
    pub fn work(&self) -> &Work {
        self.instance.map_or(&self.card.work, |instance| &instance.work)
    }

    pub fn require_privilege(&self) -> Answer<()> {
        self.machine.privileged.then_some(()).ok_or(NO_PERMISSION)
    }
}

pub fn ask<T>(handle: Handle, question: impl FnOnce(Device) -> Answer<T>) -> Answer<T> {
    let machine = &*machine()?;
    let card = machine.cards.get(handle.position()).ok_or(INVALID_ARGUMENT)?;
    match card.health {
        Health::Working => {}
        Health::Lost | Health::Vanished => return Err(GPU_IS_LOST),
        Health::Forbidden => return Err(NO_PERMISSION),
        Health::Erring => return Err(UNKNOWN),
        Health::Slow => std::thread::sleep(SLOW_ANSWER),
    }
    let id = Some(handle.instance_id()).filter(|id| *id != 0);
    let instance = id.map(|id| card.instance(id)).transpose().map_err(code)?;
    question(Device { machine, card, instance })
}

/// Changes the handle's card, for every process.
pub fn change<T>(
    handle: Handle,
    change: impl FnOnce(&mut Card) -> Result<T, PartitionError>,
) -> Answer<T> {
    ask(handle, |device| device.require_privilege())?;
    let changed = store::update(&file()?, |machine| {
        change(machine.cards.get_mut(handle.position()).ok_or(PartitionError::Illegal)?)
    });
    changed.map_err(|_| UNKNOWN)?.map_err(code)
}

pub fn code(error: PartitionError) -> nvmlReturn_t {
    match error {
        PartitionError::MigOff => NOT_SUPPORTED,
        PartitionError::Illegal => INVALID_ARGUMENT,
        PartitionError::NoRoom => INSUFFICIENT_RESOURCES,
        PartitionError::InUse => IN_USE,
    }
}
