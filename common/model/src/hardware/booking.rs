//! What replicas hold on a host, and whether one more fits.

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

    pub fn of(self, memory: Memory) -> Memory {
        Memory(memory.0 * u64::from(self.0) / u64::from(Self::WHOLE.0))
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f64::from(self.0) / f64::from(Self::WHOLE.0)).fmt(f)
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
        let Some(gpu) = host.gpu(&self.gpu).filter(|gpu| gpu.fault.is_none()) else { return false };
        match &self.part {
            Part::Whole | Part::Share(_) => {
                gpu.mig.is_none() || (gpu.geometry().is_some() && lasting(gpu).next().is_none())
            }
            Part::Partition(uuid) => (gpu.partitions().iter())
                .any(|part| part.uuid == *uuid && !part.managed && part.fault.is_none()),
            Part::Slice(slice) => {
                gpu.partition_at(slice).is_some_and(|made| made.fault.is_none())
                    || gpu.geometry().is_some_and(|geometry| can_make(slice, gpu, geometry))
            }
        }
    }

    fn fits_beside<'a>(&self, gpu: &Gpu, others: impl Iterator<Item = &'a Claim> + Clone) -> bool {
        let mut others = others.filter(|other| other.gpu == self.gpu).map(|other| &other.part);
        match &self.part {
            Part::Whole => others.next().is_none(),
            Part::Share(share) => {
                let total = others.try_fold(share.0, |sum, other| match other {
                    Part::Share(other) => sum.checked_add(other.0),
                    _ => None,
                });
                total.is_some_and(|total| total <= Share::WHOLE.0)
            }
            Part::Partition(uuid) => others.all(|other| match other {
                Part::Partition(other) => other != uuid,
                Part::Slice(_) => true,
                Part::Whole | Part::Share(_) => false,
            }),
            Part::Slice(slice) => {
                let is_alike =
                    |other: &&Part| matches!(other, Part::Slice(it) if it.profile == slice.profile);
                let alike = others.clone().filter(is_alike).count()
                    + lasting(gpu).filter(|part| part.profile == slice.profile).count();
                let shape = gpu.geometry().and_then(|geometry| geometry.shape(&slice.profile));
                shape.is_none_or(|shape| alike < shape.most as usize)
                    && others.all(|other| match other {
                        Part::Slice(other) => !slice.overlaps(other.span()),
                        Part::Partition(_) => true,
                        Part::Whole | Part::Share(_) => false,
                    })
            }
        }
    }
}

/// The partitions that berth must leave where they are.
fn lasting(gpu: &Gpu) -> impl Iterator<Item = &Partition> {
    gpu.partitions().iter().filter(|part| !part.managed || part.fault.is_some())
}

fn can_make(slice: &Slice, gpu: &Gpu, geometry: &Geometry) -> bool {
    let shape = geometry.shape(&slice.profile);
    shape.is_some_and(|shape| shape.size == slice.size && shape.starts.contains(&slice.start))
        && lasting(gpu).all(|part| part.span(geometry).is_some_and(|span| !slice.overlaps(span)))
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

    /// The one capacity check, made by the placer, again when an entry is applied, and last by
    /// the agent.
    pub fn check_fit(&self, host: &Inventory, taken: &Self) -> Result<(), Shortage> {
        for (index, claim) in self.claims.iter().enumerate() {
            let gpu = host.gpu(&claim.gpu).filter(|_| claim.is_offered(host));
            let gpu = gpu.ok_or_else(|| Shortage::DeviceMissing(claim.clone()))?;
            if !claim.fits_beside(gpu, taken.claims.iter().chain(&self.claims[..index])) {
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
