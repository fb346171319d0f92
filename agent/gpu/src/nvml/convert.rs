//! Turns NVML's answers into berth's values. Drivers give markers such as -1 in place of a reading,
//! so whatever is out of range becomes unknown.

use berth_model::hardware::{Link, MigProfile};
use berth_model::units::{Load, Memory};
use nvml_wrapper::enum_wrappers::device::TopologyLevel;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::{
    NVML_GPU_FABRIC_STATE_COMPLETED, NVML_GPU_FABRIC_STATE_NOT_SUPPORTED,
    nvmlDeviceGpuRecoveryAction_s_NVML_GPU_RECOVERY_ACTION_NONE as NO_ACTION,
    nvmlGpuFabricInfo_v2_t,
    nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_RESOURCES as INSUFFICIENT_RESOURCES,
    nvmlReturn_enum_NVML_SUCCESS as SUCCESS,
};

use crate::survey::{Outage, Refusal};

const MOST_MEMORY: Memory = Memory::gib(1 << 20);

pub fn duty(percent: impl Into<f64>) -> Option<Load> {
    let percent = percent.into();
    // GPM works with ratios of counters, which can pass 100 by a hair.
    (0.0..101.0).contains(&percent).then(|| Load::from_ratio(percent.min(100.0) / 100.0))
}

pub fn memory(bytes: u64) -> Option<Memory> {
    Some(Memory(bytes)).filter(|memory| *memory <= MOST_MEMORY)
}

/// What workloads can have of a device's memory, and what they hold now.
pub fn capacity_and_use(total: u64, reserved: u64, used: u64) -> (Option<Memory>, Option<Memory>) {
    let plausible = reserved < total && total <= MOST_MEMORY.0;
    (
        plausible.then(|| Memory(total - reserved)),
        (plausible && used <= total).then_some(Memory(used)),
    )
}

/// From a name such as `NVIDIA H200 MIG 1g.18gb`. A part of a partition (`1c.3g.71gb`) has none:
/// it shares its memory with its siblings.
pub fn profile(name: &str) -> Option<MigProfile> {
    name.rsplit(' ').next()?.parse().ok()
}

pub fn link(ancestor: TopologyLevel) -> Link {
    match ancestor {
        TopologyLevel::Internal | TopologyLevel::Single => Link::OneSwitch,
        TopologyLevel::Multiple => Link::Switches,
        TopologyLevel::HostBridge => Link::HostBridge,
        TopologyLevel::Node => Link::NumaNode,
        TopologyLevel::System => Link::System,
    }
}

pub fn fabric_ready(info: nvmlGpuFabricInfo_v2_t) -> Option<bool> {
    let state = u32::from(info.state);
    (state != NVML_GPU_FABRIC_STATE_NOT_SUPPORTED)
        .then_some(state == NVML_GPU_FABRIC_STATE_COMPLETED && info.status == SUCCESS)
}

/// Each driver adds actions, so one that is not known counts too.
pub fn needs_reset(recovery_action: u32) -> bool {
    recovery_action != NO_ACTION
}

pub fn refusal(error: NvmlError) -> Refusal {
    match error {
        NvmlError::GpuLost => Refusal::Lost,
        NvmlError::ResetRequired => Refusal::NeedsReset,
        NvmlError::NoPermission => Refusal::NoPermission,
        NvmlError::InUse => Refusal::InUse,
        NvmlError::UnexpectedVariant(INSUFFICIENT_RESOURCES) => Refusal::NoRoom,
        other => Refusal::Other(other.to_string()),
    }
}

pub fn outage(error: NvmlError) -> Outage {
    match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound | NvmlError::DriverNotLoaded => {
            Outage::NoDriver
        }
        NvmlError::LibRmVersionMismatch => Outage::VersionMismatch,
        other => Outage::Other(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_are_unknown_and_zero_is_a_reading() {
        assert_eq!(
            [0, 100, 101, u32::MAX].map(duty),
            [Some(Load(0)), Some(Load(1000)), None, None]
        );
        assert_eq!([f64::NAN, -1.0, 9.2e18].map(duty), [None; 3]);
        assert_eq!(memory(u64::MAX), None);
        assert_eq!(capacity_and_use(100, 10, 0), (Some(Memory(90)), Some(Memory(0))));
        assert_eq!(capacity_and_use(100, 10, u64::MAX), (Some(Memory(90)), None));
        for (total, reserved) in [(0, 0), (100, u64::MAX), (u64::MAX, 0)] {
            assert_eq!(capacity_and_use(total, reserved, 0), (None, None));
        }
    }

    #[test]
    fn every_recovery_action_but_none_needs_a_reset() {
        assert!(!needs_reset(0) && (1..=8).all(needs_reset));
    }

    #[test]
    fn a_card_that_needs_a_reset_has_not_fallen_off_the_bus() {
        assert_eq!(refusal(NvmlError::ResetRequired).to_string(), "the card needs a reset");
    }

    #[test]
    fn only_whole_partitions_have_a_profile() {
        assert_eq!(profile("NVIDIA H200 MIG 1g.18gb+me"), "1g.18gb+me".parse().ok());
        assert_eq!(profile("NVIDIA H200 MIG 1c.3g.71gb"), None);
        assert_eq!(profile("NVIDIA H200"), None);
    }
}
