//! What each simulated host has: little enough that deployments contend for all of it.

use berth_model::hardware::{
    Claim, DeviceId, Geometry, Gpu, Inventory, Mig, Part, Partition, Shape, Slicing,
};
use berth_model::ids::NodeId;
use berth_model::units::{Cpu, Memory};

pub const MIG_PROFILE: &str = "3g.40gb";
/// Only berth makes these.
pub const SLICE_PROFILE: &str = "2g.20gb";
pub const CARDS: usize = 6;
/// As (profile, size, starts).
pub const SHAPES: [(&str, u32, &[u32]); 2] =
    [(SLICE_PROFILE, 2, &[0, 2, 4]), (MIG_PROFILE, 4, &[0, 4])];

pub fn parsed<T: std::str::FromStr<Err: std::fmt::Debug>>(text: impl AsRef<str>) -> T {
    text.as_ref().parse().expect("a well-formed constant")
}

/// Three whole GPUs, a fourth in two partitions, and two that berth may slice.
pub fn inventory(NodeId(host): NodeId, zone: &str) -> Inventory {
    let device = |kind, number| DeviceId(format!("{kind}-{host}-{number}").into());
    let partitions = [0, 4].map(|start| Partition {
        uuid: device("MIG", start),
        profile: parsed(MIG_PROFILE),
        start: Some(start),
        memory: None,
        managed: false,
        fault: None,
    });
    let shapes = SHAPES.map(|(profile, size, starts)| Shape {
        profile: parsed(profile),
        memory: Memory::gib(10 * u64::from(size)),
        size,
        starts: starts.to_vec(),
        most: starts.len() as u32,
    });
    let managed = Slicing::Managed(Geometry { compute_slices: 7, shapes: shapes.to_vec() });
    let gpus = (0..CARDS as u32).map(|number| Gpu {
        slicing: if number > 3 { managed.clone() } else { Slicing::NotAllowed },
        mig: (number == 3).then(|| Mig { compute_slices: 7, partitions: partitions.to_vec() }),
        ..Gpu::new(device("GPU", number), parsed("h100-80gb"), Some(Memory::gib(80)))
    });
    Inventory {
        zone: parsed(zone),
        address: parsed(format!("10.0.0.{host}")),
        // The fractions are for shares and slices, which so contend only for cards.
        cpu: Cpu(8900),
        memory: Memory::mib(16 * 1024 + 900),
        gpus: gpus.collect(),
        simulated: true,
        ports: 1000,
        engine: Ok("Docker".into()),
    }
}

/// Gives the cards that berth manages exactly the slices that `claims` name.
pub fn reslice<'a>(host: &mut Inventory, claims: impl Iterator<Item = &'a Claim> + Clone) {
    for gpu in host.gpus.iter_mut().filter(|gpu| gpu.geometry().is_some()) {
        let slices = claims.clone().filter(|claim| claim.gpu == gpu.uuid).filter_map(|claim| {
            let Part::Slice(slice) = &claim.part else { return None };
            Some(Partition {
                uuid: DeviceId(format!("MIG-{}-{}", gpu.uuid, slice.start).into()),
                profile: slice.profile.clone(),
                start: Some(slice.start),
                memory: None,
                managed: true,
                fault: None,
            })
        });
        let partitions: Vec<_> = slices.collect();
        gpu.mig = (!partitions.is_empty()).then_some(Mig { compute_slices: 7, partitions });
    }
}
