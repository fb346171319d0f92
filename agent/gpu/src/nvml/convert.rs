//! Turns NVML's answers into berth's values. Drivers give markers such as -1 in place of a reading,
//! so whatever is out of range becomes unknown.

use berth_model::hardware::MigProfile;
use berth_model::units::{Load, Memory};

const MOST_MEMORY: Memory = Memory::gib(1 << 20);

pub fn duty(percent: u32) -> Option<Load> {
    (percent <= 100).then(|| Load::percent(percent))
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
pub fn profile(device_name: &str) -> Option<MigProfile> {
    device_name.rsplit_once("MIG ")?.1.parse().ok()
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
        assert_eq!(capacity_and_use(100, 10, 0), (Some(Memory(90)), Some(Memory(0))));
        assert_eq!(capacity_and_use(100, 10, u64::MAX), (Some(Memory(90)), None));
        for (total, reserved) in [(0, 0), (100, u64::MAX), (u64::MAX, 0)] {
            assert_eq!(capacity_and_use(total, reserved, 0), (None, None));
        }
    }

    #[test]
    fn only_whole_partitions_have_a_profile() {
        assert_eq!(profile("NVIDIA H200 MIG 1g.18gb+me"), "1g.18gb+me".parse().ok());
        assert_eq!(profile("NVIDIA H200 MIG 1c.3g.71gb"), None);
        assert_eq!(profile("NVIDIA H200"), None);
    }
}
