//! Reading and changing a card's MIG profiles and instances.

use berth_model::hardware::Shape;
use berth_model::units::Memory;
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings::nvmlComputeInstanceProfileInfo_t;

use super::convert;
use super::raw::{self, GpuInstance};
use crate::survey::{Change, Compute, Instance, Place, Profile};

/// Each header adds profiles, so this asks beyond those that it knows.
const PROFILE_INDEXES: u32 = 32;

/// The answers for the indexes that this card and driver have.
fn offered<T>(ask: impl Fn(u32) -> Result<T, NvmlError>) -> Result<Vec<T>, NvmlError> {
    let is_absent = |answer: &Result<T, NvmlError>| {
        use NvmlError::{FailedToLoadSymbol, InvalidArg, NotSupported};
        matches!(answer, Err(NotSupported | InvalidArg | FailedToLoadSymbol(_)))
    };
    (0..PROFILE_INDEXES).map(ask).filter(|answer| !is_absent(answer)).collect()
}

pub fn profiles(card: &Device) -> Result<Vec<Profile>, NvmlError> {
    let mut profiles = Vec::new();
    for info in offered(|index| raw::profile(card, index))? {
        let placements = match raw::placements(card, info.id) {
            Err(NvmlError::NotSupported) => continue,
            answer => answer?,
        };
        let name =
            info.name.iter().take_while(|c| **c != 0).map(|c| char::from(c.to_ne_bytes()[0]));
        let name = convert::profile(&name.collect::<String>());
        let (Some(profile), Some(first)) = (name, placements.first()) else { continue };
        let mut starts: Vec<_> = placements.iter().map(|placement| placement.start).collect();
        starts.sort_unstable();
        let (memory, most) = (Memory::mib(info.memorySizeMB), info.instanceCount);
        let shape = Shape { profile, memory, size: first.size, starts, most };
        profiles.push(Profile { id: info.id, shape });
    }
    Ok(profiles)
}

/// Each as if it had no compute instance.
pub fn instances(card: &Device, profiles: &[Profile]) -> Result<Vec<Instance>, NvmlError> {
    let mut instances = Vec::new();
    for Profile { id, shape } in profiles {
        for instance in GpuInstance::all(card, *id)? {
            let (id, place) = instance.id_and_place()?;
            let (profile, place) = (Some(shape.profile.clone()), Some(place));
            instances.push(Instance { id, profile, place, compute: Compute::Missing });
        }
    }
    Ok(instances)
}

pub fn change(card: &Device, change: Change) -> Result<(), NvmlError> {
    match change {
        // The call succeeds even where the mode is only left pending. Its value says which.
        Change::SetMode(on) => nvml_try(card.set_mig_mode(on)?),
        Change::Create(place) => GpuInstance::create(card, place),
        Change::AddCompute(place) => {
            let instance = find(card, place)?;
            let profiles = compute_profiles(&instance)?.into_iter();
            let best = profiles.max_by_key(|it| (it.multiprocessorCount, it.sliceCount));
            instance.add_compute(best.ok_or(NvmlError::NotSupported)?.id)
        }
        Change::Destroy(place) => {
            let instance = find(card, place)?;
            computes(&instance)?.into_iter().try_for_each(raw::ComputeInstance::destroy)?;
            instance.destroy()
        }
    }
}

pub fn find<'a>(card: &Device<'a>, place: Place) -> Result<GpuInstance<'a>, NvmlError> {
    let mut instances = GpuInstance::all(card, place.profile_id)?.into_iter();
    let is_there = |it: &GpuInstance| it.id_and_place().is_ok_and(|(_, at)| at == place);
    instances.find(is_there).ok_or(NvmlError::NotFound)
}

pub fn computes<'a>(
    instance: &GpuInstance<'a>,
) -> Result<Vec<raw::ComputeInstance<'a>>, NvmlError> {
    let mut computes = Vec::new();
    for profile in compute_profiles(instance)? {
        computes.extend(instance.computes(profile.id)?);
    }
    Ok(computes)
}

fn compute_profiles(
    instance: &GpuInstance,
) -> Result<Vec<nvmlComputeInstanceProfileInfo_t>, NvmlError> {
    offered(|index| instance.compute_profile(index))
}
