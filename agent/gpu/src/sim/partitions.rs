//! The rules by which a simulated card is partitioned.

use berth_model::hardware::{DeviceId, MigProfile};
use serde::{Deserialize, Serialize};

use super::card::{Card, Work};
use super::catalogue::Profile;
use crate::survey::Place;

/// A GPU instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub place: Place,
    pub compute: Option<Compute>,
    pub work: Work,
    /// Something has it open, so that it outlasts its compute instance.
    pub is_pinned: bool,
}

impl Instance {
    /// Follows from the start, so ids are reused and leave gaps, as a real driver's do.
    pub fn id(&self) -> u32 {
        self.place.start + 1
    }
}

/// A compute instance. The simulation allows one in each GPU instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compute {
    pub uuid: DeviceId,
    pub profile: ComputeProfile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComputeProfile {
    /// Also its `NVML_COMPUTE_INSTANCE_PROFILE_*` value.
    pub id: u32,
    pub slices: u32,
    pub sm_count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PartitionError {
    #[error("the card has no MIG, or its mode is off")]
    MigOff,
    #[error("there is no such profile, position or instance")]
    Illegal,
    #[error("there is no room")]
    NoRoom,
    #[error("it is in use")]
    InUse,
}

use PartitionError::{Illegal, InUse, MigOff, NoRoom};

impl Card {
    pub fn compute_slices(&self) -> u32 {
        self.profiles.iter().map(|it| it.shape.profile.compute_slices()).max().unwrap_or(0)
    }

    pub fn profile(&self, id: u32) -> Result<&Profile, PartitionError> {
        self.profiles.iter().find(|profile| profile.id == id).ok_or(Illegal)
    }

    pub fn instance(&self, id: u32) -> Result<&Instance, PartitionError> {
        self.instances().iter().find(|instance| instance.id() == id).ok_or(Illegal)
    }

    pub fn instance_mut(&mut self, id: u32) -> Result<&mut Instance, PartitionError> {
        self.partitions.iter_mut().flatten().find(|instance| instance.id() == id).ok_or(Illegal)
    }

    /// A refusal leaves the mode pending.
    pub fn set_mode(&mut self, on: bool) -> Result<(), PartitionError> {
        if !self.has_mig() {
            return Err(MigOff);
        }
        self.mig_pending = on;
        if on != self.partitions.is_some() {
            let blocks_reset = self.has_other_client && !self.build.since_hopper;
            if blocks_reset || !self.work.processes.is_empty() || !self.instances().is_empty() {
                return Err(InUse);
            }
            self.partitions = on.then(Vec::new);
        }
        Ok(())
    }

    /// Returns its id.
    pub fn create_instance(&mut self, place: Place) -> Result<u32, PartitionError> {
        let shape = self.profile(place.profile_id)?.shape.clone();
        let instances = self.partitions.as_mut().ok_or(MigOff)?;
        if shape.size != place.size || !shape.starts.contains(&place.start) {
            return Err(Illegal);
        }
        let mut others = instances.iter().map(|other| other.place);
        let alike = others.clone().filter(|other| other.profile_id == place.profile_id).count();
        if alike >= shape.most as usize
            || others.any(|other| other.start < place.span().end && place.start < other.span().end)
        {
            return Err(NoRoom);
        }
        let instance = Instance { place, compute: None, work: Work::default(), is_pinned: false };
        let id = instance.id();
        instances.push(instance);
        instances.sort_by_key(Instance::id);
        Ok(id)
    }

    pub fn compute_profiles(&self, id: u32) -> Result<Vec<ComputeProfile>, PartitionError> {
        const ONE_SLICE_REV1: u32 = 7;
        let Profile { shape, sm_count, .. } = self.profile(self.instance(id)?.place.profile_id)?;
        let (all, per_slice) = (shape.profile.compute_slices(), self.profiles[0].sm_count);
        let sizes = (0..).zip([1, 2, 3, 4, 7]).filter(|(_, slices)| *slices <= all);
        let mut profiles: Vec<_> = sizes
            .map(|(id, slices)| {
                let sm_count =
                    if slices == all && all > 1 { *sm_count } else { slices * per_slice };
                ComputeProfile { id, slices, sm_count }
            })
            .collect();
        // A one-slice instance with double the memory has more SMs than the plain profile uses.
        if all == 1 && *sm_count > per_slice {
            profiles.push(ComputeProfile { id: ONE_SLICE_REV1, slices: 1, sm_count: *sm_count });
        }
        Ok(profiles)
    }

    pub fn create_compute(&mut self, id: u32, profile_id: u32) -> Result<(), PartitionError> {
        let profile = self.compute_profiles(id)?.into_iter().find(|it| it.id == profile_id);
        let profile = profile.ok_or(Illegal)?;
        let Instance { place, compute: None, .. } = self.instance(id)? else { return Err(NoRoom) };
        let card = self.uuid.0.trim_start_matches("GPU-");
        let mut uuid = format!("MIG-{card}-s{}p{}", place.start, place.profile_id);
        if let Some(serial) = &mut self.uuid_serial {
            *serial += 1;
            uuid += &format!("-{serial}");
        }
        self.instance_mut(id)?.compute = Some(Compute { uuid: DeviceId(uuid.into()), profile });
        Ok(())
    }

    pub fn create_largest_compute(&mut self, id: u32) -> Result<(), PartitionError> {
        let largest = self.compute_profiles(id)?.into_iter().max_by_key(|it| it.sm_count);
        self.create_compute(id, largest.ok_or(Illegal)?.id)
    }

    pub fn destroy_compute(&mut self, id: u32) -> Result<(), PartitionError> {
        let instance = self.instance_mut(id)?;
        if !instance.work.processes.is_empty() {
            return Err(InUse);
        }
        instance.compute = None;
        Ok(())
    }

    pub fn destroy_instance(&mut self, id: u32) -> Result<(), PartitionError> {
        let Instance { compute: None, is_pinned: false, .. } = self.instance(id)? else {
            return Err(InUse);
        };
        self.partitions.iter_mut().for_each(|all| all.retain(|instance| instance.id() != id));
        Ok(())
    }

    /// As `nvidia-smi mig -cgi PROFILE:START -C` does. Returns its id.
    pub fn add_partition(&mut self, name: &MigProfile, start: u32) -> Result<u32, PartitionError> {
        let profile = self.profiles.iter().find(|it| it.shape.profile == *name).ok_or(Illegal)?;
        let place = Place { profile_id: profile.id, start, size: profile.shape.size };
        let id = self.create_instance(place)?;
        self.create_largest_compute(id).map(|()| id)
    }

    /// What follows `MIG` in the name of an instance's device, such as `3g.40gb` or `1c.3g.40gb`.
    pub fn device_name(&self, instance: &Instance) -> Option<String> {
        let name = &self.profile(instance.place.profile_id).ok()?.shape.profile;
        let slices = instance.compute.as_ref()?.profile.slices;
        Some(if slices < name.compute_slices() {
            format!("{slices}c.{name}")
        } else {
            name.to_string()
        })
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
        let mut add = |name: &str, start| card.add_partition(&name.parse().unwrap(), start);
        assert_eq!(add("3g.20gb", 4), Err(NoRoom));
        assert_eq!(add("3g.20gb", 1), Err(Illegal));
        assert_eq!(add("1g.5gb+me", 0), Err(NoRoom));
        assert_eq!(add("3g.40gb", 0), Err(Illegal));
        assert_eq!(add("3g.20gb", 0), Ok(1));
    }

    /// The number of full layouts that follows from NVIDIA's MIG guide.
    #[test]
    fn an_a100_can_be_filled_in_nineteen_ways() {
        fn fill(card: &Card, full: &mut BTreeSet<Vec<Place>>) {
            let mut is_full = true;
            for name in ["1g.5gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb"] {
                for start in 0..8 {
                    let mut next = card.clone();
                    if next.add_partition(&name.parse().unwrap(), start).is_ok() {
                        is_full = false;
                        // Left to right only, or each layout is reached in thousands of orders.
                        if card.instances().iter().all(|it| it.place.start < start) {
                            fill(&next, full);
                        }
                    }
                }
            }
            if is_full {
                full.insert(card.instances().iter().map(|it| it.place).collect());
            }
        }
        let mut full = BTreeSet::new();
        fill(&a100_with(&[]), &mut full);
        assert_eq!(full.len(), 19);
    }
}
