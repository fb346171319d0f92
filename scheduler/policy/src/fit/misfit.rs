//! Why a host cannot take a replica.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use berth_model::hardware::{Gpu, MigProfile, Part, Shortage, Slicing};
use berth_model::spec::GpuAmount;

use super::Card;

/// Hosts are counted by this in a pending reason.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misfit {
    Silent,
    Cordoned,
    BackingOff,
    NoEngine,
    NoSuchGpu,
    TooFewGpus,
    Gpus(BTreeSet<Obstacle>),
    Cpu,
    Memory,
    TooManyReplicas,
    Uneven,
    Quota,
}

/// What keeps a card of the right sort from a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Taken,
    MemoryInUse,
    Faulty,
    Withheld,
    SlicingBlocked,
    SlicingNotAllowed,
}

/// A misfit, with the host's own words for it.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub misfit: Misfit,
    pub detail: Option<String>,
}

impl Refusal {
    pub fn quoting(misfit: Misfit, detail: impl Into<String>) -> Self {
        Self { misfit, detail: Some(detail.into()) }
    }
}

impl From<Misfit> for Refusal {
    fn from(misfit: Misfit) -> Self {
        Self { misfit, detail: None }
    }
}

impl From<Shortage> for Refusal {
    fn from(shortage: Shortage) -> Self {
        Self::from(match shortage {
            Shortage::Cpu => Misfit::Cpu,
            Shortage::Memory => Misfit::Memory,
            Shortage::DeviceMissing(_) => Misfit::NoSuchGpu,
            Shortage::DeviceTaken(_) => Misfit::Gpus([Obstacle::Taken].into()),
        })
    }
}

/// Follows a count of hosts.
impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Silent => "not reporting",
            Self::Cordoned => "cordoned",
            Self::BackingOff => "to be tried again after a failure",
            Self::NoEngine => "that cannot run containers",
            Self::NoSuchGpu => "without such GPUs",
            Self::TooFewGpus => "with too few such GPUs",
            Self::Gpus(obstacles) => {
                let phrases: Vec<_> = obstacles.iter().map(|each| each.phrase()).collect();
                return write!(f, "with those GPUs {}", phrases.join(" or "));
            }
            Self::Cpu => "with too little free CPU",
            Self::Memory => "with too little free memory",
            Self::TooManyReplicas => "with no port left, or as many replicas as a host can have",
            Self::Uneven => "in a zone that `spread: strict` would make uneven",
            Self::Quota => "with room",
        })
    }
}

impl Obstacle {
    fn phrase(self) -> &'static str {
        match self {
            Self::Taken => "taken",
            Self::MemoryInUse => "short of memory, since more is in use than is booked",
            Self::Faulty => "faulty",
            Self::Withheld => "withheld",
            Self::SlicingBlocked => "impossible to re-slice for now",
            Self::SlicingNotAllowed => "left as they are for want of `--mig manage`",
        }
    }
}

/// For `cards` that are of the right type, and among which no choice could be made.
pub(super) fn of_cards(cards: &[Card], amount: &GpuAmount) -> Refusal {
    let needed = if let GpuAmount::Whole(count) = amount { *count as usize } else { 1 };
    let suitable: Vec<_> = cards.iter().filter(|card| may_suit(card.gpu, amount)).collect();
    let has_enough_alike =
        |card: &&&Card| suitable.iter().filter(|it| it.gpu.kind == card.gpu.kind).count() >= needed;
    let mut found = BTreeMap::new();
    for card in suitable.iter().filter(has_enough_alike) {
        if let Some((obstacle, detail)) = obstacle(card, amount) {
            found.entry(obstacle).or_insert(detail);
        }
    }
    if found.is_empty() {
        return if suitable.is_empty() { Misfit::NoSuchGpu } else { Misfit::TooFewGpus }.into();
    }
    let details: Vec<_> = found.values().flatten().copied().collect();
    Refusal {
        misfit: Misfit::Gpus(found.into_keys().collect()),
        detail: (!details.is_empty()).then(|| details.join("; ")),
    }
}

/// Whether it could serve, were it healthy, free and berth's to slice.
fn may_suit(gpu: &Gpu, amount: &GpuAmount) -> bool {
    match (amount, &gpu.slicing) {
        (GpuAmount::Mig(profile), _) if has_partition(gpu, profile) => true,
        (GpuAmount::Mig(profile), Slicing::Managed(geometry)) => geometry.shape(profile).is_some(),
        (GpuAmount::Mig(_), slicing) => *slicing != Slicing::Unsupported,
        _ => gpu.partitions().iter().all(|partition| partition.managed),
    }
}

fn has_partition(gpu: &Gpu, profile: &MigProfile) -> bool {
    gpu.partitions().iter().any(|partition| !partition.managed && partition.profile == *profile)
}

fn obstacle<'a>(card: &Card<'a>, amount: &GpuAmount) -> Option<(Obstacle, Option<&'a str>)> {
    let gpu = card.gpu;
    if !gpu.is_usable() {
        let obstacle = if gpu.quarantined { Obstacle::Faulty } else { Obstacle::Withheld };
        return Some((obstacle, gpu.fault.as_deref()));
    }
    let (needs_slicing, profile) = match amount {
        GpuAmount::Whole(_) if card.is_idle() => return None,
        GpuAmount::Share(share) if card.has_room(&Part::Share(*share)) => {
            return Some((Obstacle::MemoryInUse, None));
        }
        GpuAmount::Whole(_) | GpuAmount::Share(_) => (gpu.mig.is_some(), None),
        GpuAmount::Mig(profile) => (!has_partition(gpu, profile), Some(profile)),
    };
    let partition_fault = (gpu.partitions().iter())
        .filter(|it| it.managed || Some(&it.profile) == profile)
        .find_map(|partition| partition.fault.as_deref());
    Some(match &gpu.slicing {
        Slicing::Blocked(why) if needs_slicing => (Obstacle::SlicingBlocked, Some(why)),
        Slicing::NotAllowed if needs_slicing => (Obstacle::SlicingNotAllowed, None),
        _ if partition_fault.is_some() => (Obstacle::Withheld, partition_fault),
        _ => (Obstacle::Taken, None),
    })
}
