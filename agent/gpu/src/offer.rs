//! A card as schedulers see it, and whether it can serve a claim now.

use std::task::Poll;

use berth_model::hardware::{DeviceId, Gpu, Mig, Part, Partition, Slice, Slicing};

use crate::slicing::Situation;
use crate::survey::{Card, Change, Compute, Instance};

const FABRIC_PENDING: &str =
    "its NVLink fabric is not ready, so CUDA cannot start: check nvidia-fabricmanager";

/// Without the faults that take a history to see.
pub fn describe(card: &Card, situation: Option<&Situation>, manages_mig: bool) -> Gpu {
    let mut gpu = Gpu::new(card.device.uuid.clone(), card.kind.clone(), card.device.capacity);
    gpu.links = card.links.clone();
    gpu.fault = (card.fabric_ready == Some(false)).then(|| FABRIC_PENDING.into());
    if let Some(situation @ Situation { mig, .. }) = situation {
        gpu.slicing = if manages_mig { situation.slicing() } else { Slicing::NotAllowed };
        let partitions =
            mig.instances.iter().filter_map(|instance| partition(instance, situation)).collect();
        gpu.mig = mig.on.then_some(Mig { compute_slices: mig.compute_slices, partitions });
    }
    gpu
}

/// One that nothing can run on is listed all the same, since it takes up its place.
fn partition(instance: &Instance, situation: &Situation) -> Option<Partition> {
    let managed = situation.entry.owns(instance);
    let unwanted = instance.place.filter(|place| managed && !situation.is_claimed(*place));
    let stuck = unwanted.and_then(|place| situation.setbacks.refusal_of(Change::Destroy(place)));
    let fault = match (stuck, &instance.compute) {
        (Some(refusal), _) => Some(format!("it cannot be destroyed: {refusal}")),
        (None, Compute::Whole(_)) => None,
        // berth is halfway through making it.
        (None, Compute::Missing) if managed => return None,
        (None, Compute::Missing) => Some("it has no compute instance".into()),
        (None, Compute::Split) => Some("it is split into smaller compute instances".into()),
    };
    let made_up = || DeviceId(format!("{}/{}", situation.card.device.uuid, instance.id).into());
    Some(Partition {
        uuid: instance.device().map_or_else(made_up, |device| device.uuid.clone()),
        profile: instance.profile.clone()?,
        start: instance.place.map(|place| place.start),
        memory: instance.device().and_then(|device| device.capacity),
        managed,
        fault,
    })
}

/// The device behind a claim. Pending while changes to the card can still bring it about.
pub fn resolve(gpu: &Gpu, part: &Part) -> Poll<Result<DeviceId, String>> {
    let usable = |uuid: &DeviceId, fault: &Option<String>| {
        Poll::Ready(fault.clone().map_or_else(|| Ok(uuid.clone()), Err))
    };
    let (made, slice) = match part {
        _ if gpu.fault.is_some() => return usable(&gpu.uuid, &gpu.fault),
        Part::Whole | Part::Share(_) if gpu.mig.is_none() => return usable(&gpu.uuid, &None),
        Part::Whole | Part::Share(_) => (None, None),
        Part::Slice(slice) => (gpu.partition_at(slice), Some(slice)),
        Part::Partition(uuid) => match gpu.partition(uuid) {
            None => return Poll::Ready(Err("that partition no longer exists".into())),
            found => (found, None),
        },
    };
    match made {
        Some(partition) => usable(&partition.uuid, &partition.fault),
        None => obstacle(gpu, slice).map_or(Poll::Pending, |why| Poll::Ready(Err(why))),
    }
}

/// What keeps berth from making the slice or, without one, from making the card whole.
fn obstacle(gpu: &Gpu, slice: Option<&Slice>) -> Option<String> {
    let geometry = match &gpu.slicing {
        Slicing::Managed(geometry) => geometry,
        Slicing::Blocked(why) => return Some(why.clone()),
        Slicing::NotAllowed => return Some("that needs an agent with `--mig manage`".into()),
        Slicing::Unsupported => return Some("the card has no MIG".into()),
    };
    if let Some(slice) = slice
        && !geometry.allows(slice)
    {
        let names: Vec<_> = geometry.shapes.iter().map(|it| it.profile.as_str()).collect();
        return Some(format!("the driver offers no such partition; it has {}", names.join(", ")));
    }
    let in_the_way = match slice {
        Some(slice) => gpu.in_the_way_of(slice, geometry),
        None => gpu.lasting_partitions().next(),
    };
    in_the_way.map(|part| format!("the partition {} is in the way", part.uuid))
}
