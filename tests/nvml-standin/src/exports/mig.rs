//! MIG mode, profiles, GPU instances and compute instances.

use berth_gpu::survey::Place;
use nvml_wrapper_sys::bindings::*;

use super::{Array, Out, check_version, put};
use crate::driver::*;

fn most_partitions(card: Handle) -> Answer<u32> {
    ask(card, |Device { card, .. }| {
        Ok(card.partitions.as_ref().map_or(0, |_| card.compute_slices()))
    })
}

export! {
    fn nvmlDeviceGetMigMode(card: Handle, current: Out<u32>, pending: Out<u32>) {
        ask(card, |Device { card, instance, .. }| {
            (card.has_mig() && instance.is_none()).then_some(()).ok_or(NOT_SUPPORTED)?;
            put(current, card.partitions.is_some().into()).and(put(pending, card.mig_pending.into()))
        })
    }

    fn nvmlDeviceSetMigMode(card: Handle, mode: u32, activation: Out<nvmlReturn_t>) {
        match change(card, |card| card.set_mode(mode == NVML_DEVICE_MIG_ENABLE)) {
            Ok(()) => put(activation, SUCCESS),
            Err(IN_USE) => put(activation, IN_USE),
            refused => refused,
        }
    }

    fn nvmlDeviceGetMaxMigDeviceCount(card: Handle, count: Out<u32>) {
        put(count, most_partitions(card)?)
    }

    fn nvmlDeviceGetMigDeviceHandleByIndex(card: Handle, index: u32, partition: Out<Handle>) {
        (index < most_partitions(card)?).then_some(()).ok_or(INVALID_ARGUMENT)?;
        ask(card, |device| {
            // From the top, so that indexes follow neither ids nor positions.
            let instance = device.card.instances().iter().rev().nth(index as usize);
            let instance = instance.filter(|it| it.compute.is_some()).ok_or(NOT_FOUND)?;
            put(partition, card.with_instance(instance.id()))
        })
    }

    fn nvmlDeviceGetGpuInstanceId(partition: Handle, id: Out<u32>) {
        ask(partition, |device| put(id, device.instance.ok_or(NOT_SUPPORTED)?.id()))
    }

    fn nvmlDeviceGetGpuInstanceProfileInfoV(
        card: Handle,
        index: u32,
        info: Option<&mut nvmlGpuInstanceProfileInfo_v2_t>,
    ) {
        let info = info.filter(|_| index < NVML_GPU_INSTANCE_PROFILE_COUNT).ok_or(INVALID_ARGUMENT)?;
        check_version::<nvmlGpuInstanceProfileInfo_v2_t>(info.version, 2)?;
        ask(card, |Device { machine, card, .. }| {
            let profile = card.profiles.iter().find(|profile| profile.index == index);
            let profile = profile.filter(|_| machine.shows_profiles(card)).ok_or(NOT_SUPPORTED)?;
            let shape = &profile.shape;
            (info.id, info.multiprocessorCount) = (profile.id, profile.sm_count);
            (info.sliceCount, info.instanceCount) = (shape.profile.compute_slices(), shape.most);
            info.memorySizeMB = shape.memory.0 >> 20;
            let name = format!("MIG {}\0", shape.profile);
            info.name.iter_mut().zip(name.bytes()).for_each(|(c, byte)| *c = byte as _);
            Ok(())
        })
    }

    fn nvmlDeviceGetGpuInstancePossiblePlacements_v2(
        card: Handle,
        profile_id: u32,
        placements: Array<nvmlGpuInstancePlacement_t>,
        count: Out<u32>,
    ) {
        ask(card, |device| {
            device.require_privilege()?;
            let shape = &device.card.profile(profile_id).map_err(code)?.shape;
            let at = |&start| nvmlGpuInstancePlacement_t { start, size: shape.size };
            placements.put_all(count, &shape.starts.iter().map(at).collect::<Vec<_>>())
        })
    }

    fn nvmlDeviceGetGpuInstances(
        card: Handle,
        profile_id: u32,
        instances: Array<Handle>,
        count: Out<u32>,
    ) {
        ask(card, |device| {
            device.require_privilege()?;
            let all = device.card.partitions.as_ref().ok_or(NOT_SUPPORTED)?;
            let alike = all.iter().filter(|instance| instance.place.profile_id == profile_id);
            instances.put_all(count, &alike.map(|it| card.with_instance(it.id())).collect::<Vec<_>>())
        })
    }

    fn nvmlGpuInstanceGetInfo(instance: Handle, info: Out<nvmlGpuInstanceInfo_t>) {
        let Place { profile_id, start, size } =
            ask(instance, |device| Ok(device.instance.ok_or(INVALID_ARGUMENT)?.place))?;
        put(info, nvmlGpuInstanceInfo_t {
            device: Handle::card(instance.position()).as_pointer(),
            id: instance.instance_id(),
            profileId: profile_id,
            placement: nvmlGpuInstancePlacement_t { start, size },
        })
    }

    fn nvmlDeviceCreateGpuInstanceWithPlacement(
        card: Handle,
        profile_id: u32,
        placement: Option<&nvmlGpuInstancePlacement_t>,
        instance: Out<Handle>,
    ) {
        let &nvmlGpuInstancePlacement_t { start, size } = placement.ok_or(INVALID_ARGUMENT)?;
        let id = change(card, |card| card.create_instance(Place { profile_id, start, size }))?;
        put(instance, card.with_instance(id))
    }

    fn nvmlGpuInstanceDestroy(instance: Handle) {
        change(instance, |card| card.destroy_instance(instance.instance_id()))
    }

    fn nvmlGpuInstanceGetComputeInstanceProfileInfo(
        instance: Handle,
        index: u32,
        engines: u32,
        info: Option<&mut nvmlComputeInstanceProfileInfo_t>,
    ) {
        let is_known = index < NVML_COMPUTE_INSTANCE_PROFILE_COUNT
            && engines == NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED;
        let info = info.filter(|_| is_known).ok_or(INVALID_ARGUMENT)?;
        let offered =
            ask(instance, |it| it.card.compute_profiles(instance.instance_id()).map_err(code))?;
        let profile = offered.iter().find(|profile| profile.id == index).ok_or(NOT_SUPPORTED)?;
        (info.id, info.sliceCount) = (profile.id, profile.slices);
        (info.instanceCount, info.multiprocessorCount) = (1, profile.sm_count);
        Ok(())
    }

    fn nvmlGpuInstanceGetComputeInstances(
        instance: Handle,
        profile_id: u32,
        computes: Array<Handle>,
        count: Out<u32>,
    ) {
        ask(instance, |device| {
            let compute = device.instance.ok_or(INVALID_ARGUMENT)?.compute.as_ref();
            let found = compute.filter(|it| it.profile.id == profile_id).map(|_| instance);
            computes.put_all(count, found.as_slice())
        })
    }

    fn nvmlGpuInstanceCreateComputeInstance(instance: Handle, profile_id: u32, compute: Out<Handle>) {
        change(instance, |card| card.create_compute(instance.instance_id(), profile_id))?;
        put(compute, instance)
    }

    fn nvmlComputeInstanceDestroy(compute: Handle) {
        change(compute, |card| card.destroy_compute(compute.instance_id()))
    }
}
