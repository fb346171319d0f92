//! How much a project's replicas may hold, and how much they do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Applying, Replica, State, in_project};
use crate::command::Rejection;
use crate::hardware::{Booking, Claim, GpuType, Inventory, Part, Share};
use crate::ids::Name;
use crate::machines::compute_slices;
use crate::spec::{GpuAmount, GpuRequest, Resources};
use crate::units::{Amount, Cpu, count_of};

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
    pub fn with(mut self, wanted: &Resources, booking: &Booking, host: &Inventory) -> Self {
        self.cpu.0 += wanted.cpu_asked(booking).0;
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
            self.add_gpus(&gpu.kind, some, of.max(some));
        }
        self
    }

    /// Leaves out what only a host can tell: CPU that is not stated, and cards of no stated type.
    fn with_at_least(mut self, wanted: &Resources) -> Self {
        self.cpu.0 += wanted.cpu.unwrap_or_default().0;
        if let Some(GpuRequest { kind: Some(kind), amount }) = &wanted.gpu {
            let (some, of) = match amount {
                GpuAmount::Whole(count) => (*count, 1),
                GpuAmount::Share(share) => (share.0, Share::WHOLE.0),
                GpuAmount::Mig(it) => (it.compute_slices(), compute_slices(kind).unwrap_or(7)),
            };
            self.add_gpus(kind, some, of);
        }
        self
    }

    fn add_gpus(&mut self, kind: &GpuType, some: u32, of: u32) {
        let parts = PARTS_PER_GPU * u64::from(some) / u64::from(of.max(1));
        *self.gpu_parts.entry(kind.clone()).or_default() += parts;
    }

    pub fn gpus(&self) -> impl Iterator<Item = (&GpuType, Amount)> {
        let amount = |parts: u64| Amount((parts * Amount::ONE.0).div_ceil(PARTS_PER_GPU));
        self.gpu_parts.iter().map(move |(kind, parts)| (kind, amount(*parts)))
    }
}

impl Quota {
    /// The limit that growing from `held` to `after` would pass, such as `8 l4 GPUs`. One that was
    /// lowered below what is held bars only more of the same.
    pub fn passed_by(&self, held: &Holding, after: &Holding) -> Option<String> {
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
        self.held_by(project, |_| true)
    }

    fn held_by(&self, project: &Name, counts: impl Fn(&Replica) -> bool) -> Holding {
        let deployments = in_project(&self.deployments, project);
        let replicas = deployments.flat_map(|(_, deployment)| self.replicas_of(deployment));
        (replicas.map(|replica| (replica, &self.hosts[&replica.host])))
            .filter(|(replica, host)| !host.lost && counts(replica))
            .fold(Holding::default(), |sum, (it, host)| {
                sum.with(&self.template(it.template).resources, &it.booking, &host.inventory)
            })
    }

    /// Refuses `more` replicas that the quota has no room for, even once those that are stopping
    /// have gone.
    pub fn require_quota(
        &self,
        project: &Name,
        wanted: &Resources,
        more: u32,
    ) -> Result<(), Rejection> {
        let Some(quota) = self.quotas.get(project).filter(|_| more > 0) else { return Ok(()) };
        let held = self.held_by(project, |replica| !replica.is_stopping());
        let after = (0..more).fold(held.clone(), |sum, _| sum.with_at_least(wanted));
        quota.passed_by(&held, &after).map_or(Ok(()), |limit| {
            Err(Rejection::OverQuota(format!(
                "project {project} has a quota of {limit}, which {} would pass; ask for less, or \
                 see `berth quota`",
                count_of(more as usize, "more replica")
            )))
        })
    }

    pub(super) fn set_quota(&mut self, project: Name, quota: Quota, entry: &mut Applying) {
        match quota == Quota::default() {
            true => self.quotas.remove(&project),
            false => self.quotas.insert(project, quota),
        };
        entry.touched.room = true;
    }
}
