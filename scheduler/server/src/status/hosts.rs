//! Hosts and their devices, as far as the caller may see them.

use berth_model::access::{Grant, Role};
use berth_model::api::{
    DeviceStatus, GpuStatus, HostStatus, PartitionStatus, Presence, ShareStatus, SlicingState,
    StrangerStatus,
};
use berth_model::hardware::{Claim, DeviceId, Gpu, Part, Slicing};
use berth_model::ids::{NodeId, ReplicaId};
use berth_model::report::HostUse;
use berth_model::state::{Host, Replica};
use berth_model::units::{Load, Memory};
use berth_policy::View;

use super::presence;

pub fn host(view: View, id: NodeId, host: &Host, grant: &Grant) -> HostStatus {
    let (inventory, usage) = (&host.inventory, view.host(id).map(|report| &report.usage));
    let reported = view.host(id).into_iter().flat_map(|report| report.replicas.keys());
    let unknown = reported.filter(|id| {
        view.state.is_paused() && !host.replicas.contains(*id) && grant.project.is_none()
    });
    let replicas = host.replicas.iter().map(|id| &*view.state.replicas[id]);
    let claims = replicas.flat_map(|it| it.booking.claims.iter().map(move |claim| (claim, it)));
    let devices = Devices { view, host, usage, grant, claims: claims.collect() };
    HostStatus {
        name: host.name.clone(),
        zone: inventory.zone.clone(),
        state: if host.lost { Presence::Lost } else { presence(usage.is_some()) },
        mode: host.mode,
        replicas: host.replicas.len() as u32,
        unknown_replicas: unknown.cloned().collect(),
        address: inventory.address.to_string(),
        simulated: inventory.simulated,
        cpu_percent: usage.and_then(|usage| usage.cpu).map(Load::as_percent),
        cpus: inventory.cpu.as_cores(),
        cpus_booked: host.booked.cpu.as_cores(),
        memory_bytes: inventory.memory.0,
        memory_booked_bytes: host.booked.memory.0,
        memory_used_bytes: bytes(usage.and_then(|usage| usage.memory)),
        engine: inventory.engine.clone().ok(),
        engine_fault: inventory.engine.clone().err(),
        driver_fault: usage.and_then(|usage| usage.driver_fault.clone()),
        gpus: inventory.gpus.iter().map(|gpu| devices.gpu(gpu)).collect(),
    }
}

fn bytes(memory: Option<Memory>) -> Option<u64> {
    memory.map(|memory| memory.0)
}

struct Devices<'a> {
    view: View<'a>,
    host: &'a Host,
    usage: Option<&'a HostUse>,
    grant: &'a Grant,
    claims: Vec<(&'a Claim, &'a Replica)>,
}

impl Devices<'_> {
    fn gpu(&self, gpu: &Gpu) -> GpuStatus {
        let partitions = gpu.partitions().iter().map(|part| PartitionStatus {
            device: self.device(&part.uuid, part.memory),
            profile: part.profile.clone(),
            start: part.start,
            managed: part.managed,
            fault: part.fault.clone(),
        });
        let own = self.claims.iter().filter(|(claim, _)| claim.gpu == gpu.uuid);
        let shares = own.filter_map(|(claim, replica)| {
            let Part::Share(share) = claim.part else { return None };
            let id = self.if_visible(replica);
            let report = id.as_ref().and(self.view.report(replica));
            Some(ShareStatus {
                replica: id,
                share: share.as_fraction(),
                memory_used_bytes: bytes(report.and_then(|report| report.usage.gpu_memory)),
            })
        });
        let (slicing, slicing_fault) = match &gpu.slicing {
            Slicing::Unsupported => (SlicingState::Unsupported, None),
            Slicing::NotAllowed => (SlicingState::NotAllowed, None),
            Slicing::Blocked(why) => (SlicingState::Blocked, Some(why.clone())),
            Slicing::Managed(_) => (SlicingState::Managed, None),
        };
        GpuStatus {
            device: self.device(&gpu.uuid, gpu.memory),
            kind: gpu.kind.clone(),
            simulated: self.host.inventory.simulated,
            fault: gpu.fault.clone(),
            quarantined: gpu.quarantined,
            mig: gpu.mig.is_some(),
            slicing,
            slicing_fault,
            partitions: partitions.collect(),
            shares: shares.collect(),
        }
    }

    fn device(&self, uuid: &DeviceId, memory: Option<Memory>) -> DeviceStatus {
        let used =
            self.usage.and_then(|usage| usage.devices.get(uuid)).copied().unwrap_or_default();
        let holder = self.claims.iter().find(|(claim, _)| {
            !matches!(claim.part, Part::Share(_))
                && self.host.inventory.device_of(claim) == Some(uuid)
        });
        let strangers = self.usage.iter().flat_map(|usage| &usage.strangers);
        let strangers = strangers.filter(|it| it.device == *uuid).map(|it| StrangerStatus {
            pid: it.pid,
            name: it.name.clone().filter(|_| self.grant.project.is_none()),
            memory_used_bytes: bytes(it.memory),
        });
        DeviceStatus {
            uuid: uuid.clone(),
            duty_percent: used.duty.map(Load::as_percent),
            memory_bytes: bytes(memory),
            memory_used_bytes: bytes(used.memory),
            booked: holder.is_some() || self.claims.iter().any(|(claim, _)| claim.gpu == *uuid),
            replica: holder.and_then(|(_, replica)| self.if_visible(replica)),
            strangers: strangers.collect(),
        }
    }

    fn if_visible(&self, replica: &Replica) -> Option<ReplicaId> {
        self.grant.allows(Role::Read, &replica.deployment().project).then(|| replica.id.clone())
    }
}

#[cfg(test)]
mod tests {
    use berth_model::hardware::{Booking, Inventory};
    use berth_model::report::{HostReport, Stranger};
    use berth_model::state::{HostMode, State};
    use berth_model::units::{Cpu, Timestamp};
    use berth_policy::Observations;

    use super::*;

    #[test]
    fn a_strangers_name_is_kept_from_a_token_that_is_limited_to_a_project() {
        let (id, now, device) = (NodeId(1), Timestamp(0), DeviceId("GPU-1".into()));
        let inventory = Inventory {
            zone: "a".parse().unwrap(),
            address: "127.0.0.1".parse().unwrap(),
            cpu: Cpu::cores(1),
            memory: Memory::gib(1),
            gpus: vec![Gpu::new(device.clone(), "l4".parse().unwrap(), None)],
            simulated: true,
            ports: 1,
            engine: Ok("Docker".into()),
        };
        let recorded = Host {
            name: "h".parse().unwrap(),
            inventory: inventory.clone(),
            mode: HostMode::Open,
            lost: false,
            replicas: Default::default(),
            booked: Booking::default(),
            cleared: Default::default(),
            revision: 1,
        };
        let strangers = vec![Stranger { device, pid: 7, name: Some("train".into()), memory: None }];
        let usage = HostUse { strangers, ..HostUse::default() };
        let (stamp, replicas) = Default::default();
        let mut seen = Observations::new(now);
        seen.hear(id, HostReport { inventory, stamp, usage, replicas, jobs: None }.into(), now);
        let view = View { state: &State::default(), seen: &seen, now };
        for (project, name) in [(None, Some("train")), (Some("team".parse().unwrap()), None)] {
            let status = host(view, id, &recorded, &Grant { role: Role::Read, project });
            let shown = &status.gpus[0].device.strangers[0];
            assert_eq!((shown.pid, shown.name.as_deref()), (7, name));
        }
    }
}
