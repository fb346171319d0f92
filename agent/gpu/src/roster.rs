//! Remembers a host's cards, so that one which stops answering is reported instead of forgotten.

use std::collections::BTreeMap;

use berth_model::hardware::{DeviceId, Gpu};
use berth_model::report::DeviceUse;
use berth_model::units::count_of;

use crate::Readings;

const LOST: &str = "the NVIDIA driver no longer answers for this card";

/// What a driver says at one moment.
#[derive(Debug, Default)]
pub struct Survey {
    pub gpus: Vec<Gpu>,
    pub usage: BTreeMap<DeviceId, DeviceUse>,
    /// Cards that it counts but does not describe. A lost card may not even give its UUID.
    pub unreadable: usize,
}

/// Why there is no survey.
#[derive(Debug, thiserror::Error)]
pub enum Outage {
    #[error("the NVIDIA driver is not loaded")]
    NoDriver,
    #[error(
        "the NVIDIA driver and its library differ in version: reboot, or reload the kernel module"
    )]
    VersionMismatch,
    #[error("the NVIDIA driver cannot be read: {0}")]
    Other(String),
}

#[derive(Debug, Default)]
pub struct Roster(Readings);

impl Roster {
    pub fn readings(&self) -> Readings {
        self.0.clone()
    }

    pub fn update(&mut self, survey: Result<Survey, Outage>) {
        match survey {
            Ok(survey) => self.merge(survey),
            // An ordinary host without GPUs.
            Err(Outage::NoDriver) if self.0.gpus.is_empty() => self.0 = Readings::default(),
            Err(outage) => self.0.fail_driver(outage.to_string()),
        }
    }

    fn merge(&mut self, survey: Survey) {
        let known = &mut self.0.gpus;
        for gpu in known.iter_mut() {
            gpu.fault = Some(LOST.into());
        }
        for mut gpu in survey.gpus {
            let earlier = known.iter_mut().find(|earlier| earlier.uuid == gpu.uuid);
            if let Some(earlier) = &earlier {
                fill_gaps(&mut gpu, earlier);
            }
            if let Some(mig) = &mut gpu.mig {
                mig.partitions.sort_by_key(|part| (part.start, part.uuid.clone()));
            }
            match earlier {
                Some(earlier) => *earlier = gpu,
                None => known.push(gpu),
            }
        }
        let lost = known.iter().filter(|gpu| gpu.fault.is_some()).count();
        let never_seen = survey.unreadable.saturating_sub(lost);
        self.0.driver_fault = (never_seen > 0).then(|| {
            format!("the NVIDIA driver lists {} that it cannot read", count_of(never_seen, "GPU"))
        });
        self.0.usage = survey.usage;
    }
}

/// Sizes and positions are fixed, so failing to read one again is no change.
fn fill_gaps(gpu: &mut Gpu, earlier: &Gpu) {
    gpu.memory = gpu.memory.or(earlier.memory);
    for part in gpu.mig.iter_mut().flat_map(|mig| &mut mig.partitions) {
        let mut before = earlier.partitions().iter();
        if let Some(old) = before.find(|old| old.uuid == part.uuid && old.profile == part.profile) {
            part.start = part.start.or(old.start);
            part.memory = part.memory.or(old.memory);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::{Driver, Health, Machine};

    fn machine(count: u32) -> Machine {
        Machine::of("a100-40gb", count)
    }

    fn after(machines: impl IntoIterator<Item = Machine>) -> Readings {
        let mut roster = Roster::default();
        machines.into_iter().for_each(|machine| roster.update(machine.survey()));
        roster.readings()
    }

    #[test]
    fn a_lost_or_vanished_card_keeps_its_place_until_it_returns() {
        for health in [Health::Lost, Health::Vanished] {
            let broken = machine(3).with_health(1, health);
            let mut expected = after([machine(3)]);
            assert_eq!(after([machine(3), broken.clone(), machine(3)]), expected);
            expected.gpus[1].fault = Some(LOST.into());
            expected.usage.remove(&expected.gpus[1].uuid);
            assert_eq!(after([machine(3), broken]), expected);
        }
    }

    #[test]
    fn a_card_that_was_never_readable_is_still_mentioned() {
        let readings = after([machine(2).with_health(0, Health::Lost)]);
        assert_eq!(readings.gpus.len(), 1);
        assert_eq!(readings.gpus[0].fault, None);
        assert!(readings.driver_fault.unwrap().contains("1 GPU "));
    }

    #[test]
    fn a_missing_driver_is_a_fault_only_where_there_were_gpus() {
        let unloaded = machine(1).with_driver(Driver::NotLoaded);
        assert_eq!(after([unloaded.clone()]), Readings::default());
        let readings = after([machine(1), unloaded]);
        assert!(readings.driver_fault.is_some() && readings.usage.is_empty());
        assert_eq!(readings.gpus[0].fault, readings.driver_fault);
    }

    #[test]
    fn another_order_or_a_failed_reading_changes_nothing() {
        let first = machine(2).with_partitions(0, &[("1g.5gb", 6), ("3g.20gb", 0)]);
        let mut second = first.clone().unprivileged();
        second.cards[0].partitions.as_mut().unwrap().reverse();
        second.cards.reverse();
        assert_eq!(after([first.clone(), second]).gpus, after([first]).gpus);
    }
}
