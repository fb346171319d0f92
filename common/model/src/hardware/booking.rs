//! What replicas hold on a host, and whether one more fits.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{DeviceId, Geometry, Gpu, Inventory, MigProfile, Partition};
use crate::units::{Cpu, Memory};

/// What one replica, or several together, hold on a host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Booking {
    pub cpu: Cpu,
    pub memory: Memory,
    pub claims: Vec<Claim>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Claim {
    pub gpu: DeviceId,
    pub part: Part,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    Whole,
    Share(Share),
    /// One that the host's operator made.
    Partition(DeviceId),
    Slice(Slice),
}

/// Thousandths of a GPU, so that shares add up exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Share(pub u32);

impl Share {
    pub const WHOLE: Self = Self(1000);

    /// What the shares among `held` leave of their card.
    pub fn left_by(held: &[&Part]) -> Self {
        held.iter().fold(Self::WHOLE, |left, part| match part {
            Part::Share(share) => Self(left.0.saturating_sub(share.0)),
            _ => left,
        })
    }

    pub fn as_fraction(self) -> f64 {
        f64::from(self.0) / f64::from(Self::WHOLE.0)
    }

    pub fn of(self, memory: Memory) -> Memory {
        Memory(memory.0 * u64::from(self.0) / u64::from(Self::WHOLE.0))
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_fraction().fmt(f)
    }
}

/// A partition that the agent makes for one replica. It goes by position, since its UUID is not
/// known beforehand and need not survive a reboot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slice {
    pub profile: MigProfile,
    pub start: u32,
    pub size: u32,
}

impl Slice {
    pub fn span(&self) -> Range<u32> {
        self.start..self.start.saturating_add(self.size)
    }

    pub fn overlaps(&self, other: Range<u32>) -> bool {
        self.start < other.end && other.start < self.span().end
    }
}

impl Claim {
    pub fn whole(gpu: DeviceId) -> Self {
        Self { gpu, part: Part::Whole }
    }

    /// Whether the host could serve it, were nothing booked.
    pub fn is_offered(&self, host: &Inventory) -> bool {
        host.gpu(&self.gpu).is_some_and(|gpu| gpu.offers(&self.part))
    }
}

impl Gpu {
    pub fn is_usable(&self) -> bool {
        self.fault.is_none() && !self.quarantined
    }

    /// Whether it could serve `part`, were nothing booked.
    pub fn offers(&self, part: &Part) -> bool {
        self.is_usable()
            && match part {
                Part::Whole | Part::Share(_) => {
                    self.mig.is_none()
                        || (self.geometry().is_some() && self.lasting_partitions().next().is_none())
                }
                Part::Partition(uuid) => {
                    self.partition(uuid).is_some_and(|it| !it.managed && it.fault.is_none())
                }
                Part::Slice(slice) => match self.geometry() {
                    Some(geometry) => {
                        geometry.allows(slice) && self.in_the_way_of(slice, geometry).is_none()
                    }
                    None => self.partition_at(slice).is_some_and(|made| made.fault.is_none()),
                },
            }
    }

    /// Whether `part` is offered, and fits beside those that are `held` of this card.
    pub fn has_room(&self, part: &Part, held: &[&Part]) -> bool {
        self.offers(part)
            && held.iter().all(|other| self.can_hold_both(part, other))
            && match part {
                Part::Whole | Part::Partition(_) => true,
                Part::Share(share) => share.0 <= Share::left_by(held).0,
                Part::Slice(slice) => self.allows_another(&slice.profile, held),
            }
    }

    /// The partitions that berth must leave where they are.
    pub fn lasting_partitions(&self) -> impl Iterator<Item = &Partition> {
        self.partitions().iter().filter(|part| !part.managed || part.fault.is_some())
    }

    /// A lasting partition that overlaps `slice`, or may.
    pub fn in_the_way_of(&self, slice: &Slice, geometry: &Geometry) -> Option<&Partition> {
        self.lasting_partitions().find(|it| it.span(geometry).is_none_or(|at| slice.overlaps(at)))
    }

    fn can_hold_both(&self, one: &Part, other: &Part) -> bool {
        match (one, other) {
            (Part::Share(_), Part::Share(_)) => true,
            (Part::Whole | Part::Share(_), _) | (_, Part::Whole | Part::Share(_)) => false,
            (Part::Partition(one), Part::Partition(other)) => one != other,
            (Part::Slice(one), Part::Slice(other)) => !one.overlaps(other.span()),
            // An agent that has lost its records takes its own slices for the operator's.
            (Part::Partition(uuid), Part::Slice(slice))
            | (Part::Slice(slice), Part::Partition(uuid)) => {
                self.partition(uuid).is_none_or(|partition| {
                    let span = self.geometry().and_then(|geometry| partition.span(geometry));
                    let first = partition.start.map(|start| start..start.saturating_add(1));
                    span.or(first).is_some_and(|span| !slice.overlaps(span))
                })
            }
        }
    }

    fn allows_another(&self, profile: &MigProfile, held: &[&Part]) -> bool {
        let Some(shape) = self.geometry().and_then(|it| it.shape(profile)) else { return true };
        let claimed = held.iter().filter_map(|part| match part {
            Part::Slice(slice) if slice.profile == *profile => Some(Some(slice.start)),
            _ => None,
        });
        let lasting = self.lasting_partitions().filter(|part| part.profile == *profile);
        // By position, since a faulty slice that is still claimed is in both.
        let starts: BTreeSet<_> = claimed.chain(lasting.map(|part| part.start)).collect();
        starts.len() < shape.most as usize
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gpu = &self.gpu;
        match &self.part {
            Part::Whole => gpu.fmt(f),
            Part::Share(share) => write!(f, "{share} of {gpu}"),
            Part::Partition(uuid) => uuid.fmt(f),
            Part::Slice(Slice { profile, start, .. }) => write!(f, "{profile} at {start} of {gpu}"),
        }
    }
}

impl Booking {
    pub fn add(&mut self, other: &Self) {
        self.cpu.0 += other.cpu.0;
        self.memory.0 += other.memory.0;
        self.claims.extend(other.claims.iter().cloned());
    }

    pub fn remove(&mut self, other: &Self) {
        self.cpu.0 -= other.cpu.0;
        self.memory.0 -= other.memory.0;
        // One each, since equal shares of a card are equal claims.
        for claim in &other.claims {
            if let Some(index) = self.claims.iter().position(|held| held == claim) {
                self.claims.remove(index);
            }
        }
    }

    pub fn parts_of<'a>(&'a self, gpu: &'a DeviceId) -> impl Iterator<Item = &'a Part> {
        self.claims.iter().filter(move |claim| claim.gpu == *gpu).map(|claim| &claim.part)
    }

    /// The one capacity check, made by the placer, again when an entry is applied, and last by
    /// the agent.
    pub fn check_fit(&self, host: &Inventory, taken: &Self) -> Result<(), Shortage> {
        for (index, claim) in self.claims.iter().enumerate() {
            let gpu = host.gpu(&claim.gpu).filter(|gpu| gpu.offers(&claim.part));
            let gpu = gpu.ok_or_else(|| Shortage::DeviceMissing(claim.clone()))?;
            let earlier = self.claims[..index].iter().filter(|other| other.gpu == claim.gpu);
            let held: Vec<_> =
                taken.parts_of(&claim.gpu).chain(earlier.map(|other| &other.part)).collect();
            if !gpu.has_room(&claim.part, &held) {
                return Err(Shortage::DeviceTaken(claim.clone()));
            }
        }
        if taken.cpu.0 + self.cpu.0 > host.cpu.0 {
            return Err(Shortage::Cpu);
        }
        if taken.memory.0 + self.memory.0 > host.memory.0 {
            return Err(Shortage::Memory);
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error("{0} is missing or faulty")]
    DeviceMissing(Claim),
    #[error("{0} is still in use")]
    DeviceTaken(Claim),
    #[error("too little CPU is free")]
    Cpu,
    #[error("too little memory is free")]
    Memory,
}

#[cfg(test)]
mod tests;
