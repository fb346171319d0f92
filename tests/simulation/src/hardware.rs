//! What each simulated host has: little enough that deployments contend for all of it.

use berth_model::hardware::{DeviceId, Gpu, Inventory, Mig, Partition};
use berth_model::ids::NodeId;
use berth_model::units::{Cpu, Memory};

pub const MIG_PROFILE: &str = "3g.40gb";

pub fn parsed<T: std::str::FromStr<Err: std::fmt::Debug>>(text: impl AsRef<str>) -> T {
    text.as_ref().parse().expect("a well-formed constant")
}

/// Three whole GPUs, and a fourth in two partitions.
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
    let gpus = (0..4).map(|number| Gpu {
        mig: (number == 3).then(|| Mig { compute_slices: 7, partitions: partitions.to_vec() }),
        ..Gpu::new(device("GPU", number), parsed("h100-80gb"), None)
    });
    Inventory {
        zone: parsed(zone),
        address: parsed(format!("10.0.0.{host}")),
        cpu: Cpu::cores(8),
        memory: Memory::gib(16),
        gpus: gpus.collect(),
        simulated: true,
        ports: 1000,
        engine: Ok("Docker".into()),
    }
}
