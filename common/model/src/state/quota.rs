//! How much a project's replicas may hold, and how much they do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Applying, State};
use crate::hardware::{Booking, Claim, GpuType, Inventory, Part, Share};
use crate::ids::Name;
use crate::units::{Amount, Cpu};

/// Thousandths, and every card's compute slices, divide it evenly.
const PARTS_PER_GPU: u64 = 21_000;

/// What is not named has no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub cpu: Option<Cpu>,
    pub gpus: BTreeMap<GpuType, Amount>,
}

#[derive(Clone, Debug, Default)]
pub struct Holding {
    pub cpu: Cpu,
    gpu_parts: BTreeMap<GpuType, u64>,
}

impl Holding {
    pub fn with(mut self, booking: &Booking, host: &Inventory) -> Self {
        self.cpu.0 += booking.cpu.0;
        for Claim { gpu, part } in &booking.claims {
            let Some(gpu) = host.gpu(gpu) else { continue };
            let (some, of) = match part {
                Part::Whole => (1, 1),
                Part::Share(share) => (share.0, Share::WHOLE.0),
                Part::Slice(slice) => (slice.profile.compute_slices(), gpu.compute_slices()),
                Part::Partition(uuid) => {
                    let slices = gpu.partition(uuid).map_or(0, |it| it.profile.compute_slices());
                    (slices, gpu.compute_slices())
                }
            };
            let parts = PARTS_PER_GPU * u64::from(some) / u64::from(of.max(some).max(1));
            *self.gpu_parts.entry(gpu.kind.clone()).or_default() += parts;
        }
        self
    }

    pub fn gpus(&self) -> impl Iterator<Item = (&GpuType, Amount)> {
        let amount = |parts: u64| Amount((parts * Amount::ONE.0).div_ceil(PARTS_PER_GPU));
        self.gpu_parts.iter().map(move |(kind, parts)| (kind, amount(*parts)))
    }
}

impl Quota {
    /// The limit that one more `booking` would pass, such as `8 l4 GPUs`. One that was lowered
    /// below what is held bars only more of the same.
    pub fn passed_by(&self, held: &Holding, booking: &Booking, host: &Inventory) -> Option<String> {
        let after = held.clone().with(booking, host);
        let mut grown =
            after.gpus().filter(|(it, _)| held.gpu_parts.get(it) != after.gpu_parts.get(it));
        let gpus = grown.find_map(|(kind, amount)| {
            let limit = self.gpus.get(kind).filter(|limit| amount > **limit)?;
            Some(format!("{limit} {kind} GPUs"))
        });
        gpus.or_else(|| self.cpu.filter(|limit| after.cpu > *limit).map(|it| format!("{it} CPUs")))
    }
}

impl State {
    /// Stopping replicas count. Those on lost hosts do not, so that they can be replaced.
    pub fn holding(&self, project: &Name) -> Holding {
        let deployments = self.deployments.iter().filter(|(key, _)| key.project == *project);
        let replicas = deployments.flat_map(|(_, deployment)| self.replicas_of(deployment));
        (replicas.map(|replica| (replica, &self.hosts[&replica.host])))
            .filter(|(_, host)| !host.lost)
            .fold(Holding::default(), |sum, (it, host)| sum.with(&it.booking, &host.inventory))
    }

    pub(super) fn set_quota(&mut self, project: Name, quota: Quota, entry: &mut Applying) {
        match quota == Quota::default() {
            true => self.quotas.remove(&project),
            false => self.quotas.insert(project, quota),
        };
        entry.touched.room = true;
    }
}
