//! The questions that berth asks an open NVML session.
//!
//! Handles are looked up afresh and matched by UUID each time: they go stale, and get reused.

use std::collections::BTreeMap;

use berth_model::hardware::{DeviceId, Gpu, Mig, Partition};
use berth_model::ids::ParseError;
use berth_model::report::DeviceUse;
use berth_model::units::Memory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::NVML_DEVICE_MIG_ENABLE;

use super::{convert, raw};
use crate::Readings;
use crate::roster::Survey;

#[derive(Debug, thiserror::Error)]
enum Unreadable {
    #[error(transparent)]
    Driver(#[from] NvmlError),
    #[error(transparent)]
    Name(#[from] ParseError),
}

/// Everything but duty cycles. Adds to `problems` a line for each device that it leaves out.
pub fn survey(nvml: &Nvml, problems: &mut Vec<String>) -> Result<Survey, NvmlError> {
    let mut survey = Survey::default();
    for index in 0..nvml.device_count()? {
        let mut reader = CardReader { usage: BTreeMap::new(), problems };
        match reader.card(nvml, index) {
            Ok(gpu) => {
                survey.gpus.push(gpu);
                survey.usage.extend(reader.usage);
            }
            Err(error) => {
                survey.unreadable += 1;
                problems.push(format!("GPU {index} cannot be read: {error}"));
            }
        }
    }
    Ok(survey)
}

/// Fills in the duty cycle of each working card that is not in MIG mode.
pub fn sample_duty(nvml: &Nvml, readings: &mut Readings) {
    for index in 0..nvml.device_count().unwrap_or(0) {
        if let Ok(device) = nvml.device_by_index(index)
            && let Ok(uuid) = uuid(&device)
            && readings.gpus.iter().any(|gpu| gpu.uuid == uuid && gpu.mig.is_none())
            && let Some(usage) = readings.usage.get_mut(&uuid)
        {
            usage.duty = device.utilization_rates().ok().and_then(|rates| convert::duty(rates.gpu));
        }
    }
}

/// Holds one card's findings apart, so that a card which fails halfway leaves no readings behind.
struct CardReader<'a> {
    usage: BTreeMap<DeviceId, DeviceUse>,
    problems: &'a mut Vec<String>,
}

impl CardReader<'_> {
    fn card(&mut self, nvml: &Nvml, index: u32) -> Result<Gpu, Unreadable> {
        let card = nvml.device_by_index(index)?;
        let uuid = uuid(&card)?;
        let (kind, memory) = (card.name()?.parse()?, self.memory(&card, &uuid)?);
        Ok(Gpu { mig: self.mig(&card)?, ..Gpu::new(uuid, kind, memory) })
    }

    fn mig(&mut self, card: &Device) -> Result<Option<Mig>, NvmlError> {
        match card.mig_mode() {
            Ok(mode) if mode.current == NVML_DEVICE_MIG_ENABLE => {}
            Ok(_) | Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_)) => {
                return Ok(None);
            }
            Err(error) => return Err(error),
        }
        // This is the most partitions that can exist, which is one for each compute slice. Unlike
        // the profile table, it needs no privilege.
        let compute_slices = card.mig_device_count()?;
        let mut partitions = Vec::new();
        for index in 0..compute_slices {
            match self.partition(card, index) {
                Ok(partition) => partitions.extend(partition),
                // An empty index, a partition destroyed just now, or one hidden from this process.
                Err(NvmlError::NotFound | NvmlError::InvalidArg | NvmlError::NoPermission) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Some(Mig { compute_slices, partitions }))
    }

    fn partition(&mut self, card: &Device, index: u32) -> Result<Option<Partition>, NvmlError> {
        let device = card.mig_device_by_index(index)?;
        let (uuid, name) = (uuid(&device)?, device.name()?);
        let Some(profile) = convert::profile(&name) else {
            self.problems.push(format!("{uuid} ({name}) is left out: it is no whole partition"));
            return Ok(None);
        };
        let start = optional(raw::partition_start(card, &device))?;
        let memory = self.memory(&device, &uuid)?;
        Ok(Some(Partition { uuid, profile, start, memory, managed: false, fault: None }))
    }

    /// Notes the memory in use, and returns the capacity.
    fn memory(&mut self, device: &Device, uuid: &DeviceId) -> Result<Option<Memory>, NvmlError> {
        let (capacity, used) = optional(device.memory_info())?
            .map(|info| convert::capacity_and_use(info.total, info.reserved, info.used))
            .unwrap_or_default();
        self.usage.insert(uuid.clone(), DeviceUse { duty: None, memory: used });
        Ok(capacity)
    }
}

fn uuid(device: &Device) -> Result<DeviceId, NvmlError> {
    Ok(DeviceId(device.uuid()?.into()))
}

/// A reading that a working card may refuse: by its model, its mode or the caller's privilege.
fn optional<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match answer {
        Err(broken @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => Err(broken),
        answer => Ok(answer.ok()),
    }
}
