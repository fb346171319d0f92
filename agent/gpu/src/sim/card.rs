//! One simulated card, and the rules for partitioning it.

use std::ops::Range;

use berth_model::hardware::{DeviceId, GpuType, MigProfile};
use berth_model::units::{Load, Memory};
use serde::{Deserialize, Serialize};

use super::catalogue::{CardType, UnknownType};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub uuid: DeviceId,
    pub kind: GpuType,
    pub nvml_name: String,
    /// None for a chip that shares the host's memory.
    pub memory: Option<DeviceMemory>,
    /// Above 100%, it stands for a driver that answers nonsense.
    pub load: Load,
    pub health: Health,
    /// Present while MIG mode is on.
    pub partitions: Option<Vec<Instance>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceMemory {
    pub total: Memory,
    pub reserved: Memory,
    pub used: Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    Working,
    /// Still counted, but every question about it fails.
    Lost,
    /// No longer counted, so the cards after it move up.
    Vanished,
}

/// A MIG partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub uuid: DeviceId,
    pub profile: MigProfile,
    pub profile_id: u32,
    pub memory_slices: Range<u32>,
    pub memory: DeviceMemory,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PartitionError {
    #[error("MIG mode is off")]
    MigOff,
    #[error("this card has no profile {0}")]
    NoSuchProfile(MigProfile),
    #[error("this profile can start only at one of {0:?}")]
    IllegalStart(&'static [u32]),
    #[error("{0} is in the way")]
    Overlaps(DeviceId),
    #[error("a card holds at most {0} of this profile")]
    TooMany(usize),
}

impl Card {
    pub fn new(host: &str, index: u32, kind: &GpuType) -> Result<Self, UnknownType> {
        let &CardType { nvml_name, total, reserved, .. } = CardType::find(kind)?;
        Ok(Self {
            uuid: DeviceId(format!("GPU-sim-{host}-{index}").into()),
            kind: kind.clone(),
            nvml_name: nvml_name.into(),
            memory: Some(DeviceMemory { total, reserved, used: Memory(0) }),
            load: Load(0),
            health: Health::Working,
            partitions: None,
        })
    }

    pub fn has_mig(&self) -> bool {
        CardType::find(&self.kind).is_ok_and(|card| card.profiles().next().is_some())
    }

    /// In whole percent, as NVML gives it. There is none in MIG mode.
    pub fn duty_percent(&self) -> Option<u32> {
        self.partitions.is_none().then(|| self.load.as_percent().round() as u32)
    }

    pub fn add_partition(&mut self, name: &MigProfile, start: u32) -> Result<(), PartitionError> {
        let partitions = self.partitions.as_mut().ok_or(PartitionError::MigOff)?;
        let profile = CardType::find(&self.kind)
            .ok()
            .and_then(|card| card.profiles().find(|profile| profile.name == *name))
            .ok_or_else(|| PartitionError::NoSuchProfile(name.clone()))?;
        let shape = profile.shape;
        if !shape.starts.contains(&start) {
            return Err(PartitionError::IllegalStart(shape.starts));
        }
        let end = start + shape.memory_slices;
        let overlaps = |taken: &Range<u32>| taken.start < end && start < taken.end;
        if let Some(other) = partitions.iter().find(|other| overlaps(&other.memory_slices)) {
            return Err(PartitionError::Overlaps(other.uuid.clone()));
        }
        if partitions.iter().filter(|other| other.profile == *name).count() >= shape.most_per_card {
            return Err(PartitionError::TooMany(shape.most_per_card));
        }
        let card = self.uuid.0.trim_start_matches("GPU-");
        partitions.push(Instance {
            uuid: DeviceId(format!("MIG-{card}-s{start}p{}", shape.id).into()),
            profile: profile.name,
            profile_id: shape.id,
            memory_slices: start..end,
            memory: DeviceMemory { total: profile.memory, reserved: Memory(0), used: Memory(0) },
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::sim::Machine;

    fn a100_with(partitions: &[(&str, u32)]) -> Card {
        Machine::of("a100-40gb", 1).with_partitions(0, partitions).cards.remove(0)
    }

    #[test]
    fn illegal_partitions_are_refused() {
        let mut card = a100_with(&[("1g.5gb+me", 5)]);
        let taken = DeviceId("MIG-sim-test-0-s5p20".into());
        let mut add = |name: &str, start| card.add_partition(&name.parse().unwrap(), start);
        assert_eq!(add("3g.20gb", 4), Err(PartitionError::Overlaps(taken)));
        assert_eq!(add("3g.20gb", 1), Err(PartitionError::IllegalStart(&[0, 4])));
        assert_eq!(add("1g.5gb+me", 0), Err(PartitionError::TooMany(1)));
        assert!(matches!(add("3g.40gb", 0), Err(PartitionError::NoSuchProfile(_))));
        assert_eq!(add("3g.20gb", 0), Ok(()));
    }

    /// The number of full layouts that follows from NVIDIA's MIG guide.
    #[test]
    fn an_a100_can_be_filled_in_nineteen_ways() {
        fn fill(card: &Card, full: &mut BTreeSet<BTreeSet<DeviceId>>) {
            let mut is_full = true;
            for name in ["1g.5gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb"] {
                for start in 0..8 {
                    let mut next = card.clone();
                    if next.add_partition(&name.parse().unwrap(), start).is_ok() {
                        is_full = false;
                        // Left to right only, or each layout is reached in thousands of orders.
                        if card.partitions.iter().flatten().all(|p| p.memory_slices.start < start) {
                            fill(&next, full);
                        }
                    }
                }
            }
            if is_full {
                full.insert(card.partitions.iter().flatten().map(|p| p.uuid.clone()).collect());
            }
        }
        let mut full = BTreeSet::new();
        fill(&a100_with(&[]), &mut full);
        assert_eq!(full.len(), 19);
    }
}
