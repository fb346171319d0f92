//! What the agent tells the steward about replicas, and what it is told back.

use std::collections::BTreeMap;

use berth_model::hardware::{Claim, DeviceId, Gpu, Part};
use berth_model::ids::ReplicaId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Every replica with a claim that is assigned here or may still have a process.
    pub tenants: BTreeMap<ReplicaId, Tenant>,
    /// A new number is an operator's order to clear that card's quarantine.
    pub cleared: BTreeMap<DeviceId, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenant {
    pub claims: Vec<Claim>,
    pub stage: Stage,
    /// Its server's pid, which changes with each restart.
    pub server: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Not launched. What it claims is kept, but not made: another may still have the place.
    Assigned,
    /// Waiting for its devices, so it has no process yet.
    Readying,
    /// Its processes are `ancestor` and all below it. That is unknown until its supervisor says.
    Running { ancestor: Option<u32> },
}

/// A running replica on one device.
pub(crate) struct Occupant<'a> {
    pub id: &'a ReplicaId,
    pub ancestor: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Start its server again on the same devices. `server` is the pid that was at fault.
    Restart { server: u32, reason: String },
    /// Its partition was destroyed from outside, and the new one may have another UUID.
    Relaunch,
}

impl Demand {
    /// Not so a restart of a server that has ended by itself, which would hit its successor.
    pub(crate) fn still_needs(&self, id: &ReplicaId, remedy: &Remedy) -> bool {
        let Remedy::Restart { server, .. } = remedy else { return true };
        self.tenants.get(id).is_some_and(|tenant| tenant.server == Some(*server))
    }

    pub(crate) fn servers(&self) -> BTreeMap<ReplicaId, u32> {
        self.tenants.iter().filter_map(|(id, it)| Some((id.clone(), it.server?))).collect()
    }

    pub(crate) fn claims_on<'a>(
        &'a self,
        card: &'a DeviceId,
    ) -> impl Iterator<Item = (&'a ReplicaId, Stage, &'a Part)> {
        self.tenants.iter().flat_map(move |(id, tenant)| {
            let here = tenant.claims.iter().filter(move |claim| claim.gpu == *card);
            here.map(move |claim| (id, tenant.stage, &claim.part))
        })
    }

    /// Those on `device`. A card's include those on its partitions.
    pub(crate) fn occupants<'a>(&'a self, gpu: &'a Gpu, device: &DeviceId) -> Vec<Occupant<'a>> {
        let is_here = |part: &Part| match part {
            _ if *device == gpu.uuid => true,
            Part::Whole | Part::Share(_) => false,
            Part::Partition(uuid) => uuid == device,
            Part::Slice(slice) => gpu.partition_at(slice).is_some_and(|it| it.uuid == *device),
        };
        let running = self.claims_on(&gpu.uuid).filter_map(|(id, stage, part)| match stage {
            Stage::Running { ancestor } if is_here(part) => Some(Occupant { id, ancestor }),
            _ => None,
        });
        running.collect()
    }
}
