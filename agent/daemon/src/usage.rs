//! A replica's utilization, from its supervisor's readings and its host's.

use berth_model::hardware::{Booking, Inventory, Part};
use berth_model::report::{HostUse, ReplicaUse};
use berth_model::units::Load;
use berth_supervisor::protocol::Status;

pub fn of_replica(
    status: &Status,
    booking: &Booking,
    host: &Inventory,
    usage: &HostUse,
) -> ReplicaUse {
    let cpu = status.cpu.map(|used| Load::from_ratio(used.0 as f64 / booking.cpu.0 as f64));
    let on_partition = booking
        .claims
        .iter()
        .any(|claim| matches!(claim.part, Part::Partition(_) | Part::Slice(_)));
    let duties = booking.claims.iter().map(|claim| usage.devices.get(host.device_of(claim)?)?.duty);
    let duty = duties.collect::<Option<Vec<_>>>().and_then(Load::mean);
    let gpu_from_requests = on_partition && duty.is_none();
    // `busy` first appears a second after readiness. Until then duty may still show the loading.
    let gpu = if gpu_from_requests { status.busy } else { status.busy.and(duty) };
    ReplicaUse { cpu, gpu, gpu_from_requests, gpu_memory: None }
}
