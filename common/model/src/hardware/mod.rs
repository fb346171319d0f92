//! What a host offers, and what a replica takes of it.

mod booking;
mod names;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::booking::{Booking, Claim, Part, Share, Shortage, Slice};
pub use self::names::{DeviceId, GpuType, MigProfile};
use crate::ids::{HostName, Name};
use crate::units::{Cpu, Memory};

/// What a card may have in use, as for a desktop, and still count as empty.
pub const IDLE_CARD_USE: Memory = Memory::gib(1);

/// The facts about a host that placement needs. They change rarely, so they are replicated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub zone: Name,
    /// Where gateways reach this host's supervisors.
    pub address: HostName,
    pub cpu: Cpu,
    pub memory: Memory,
    pub gpus: Vec<Gpu>,
    pub simulated: bool,
    /// How many ports its supervisors may use.
    pub ports: u16,
    /// The container engine's name and version, or why the host can run no container now.
    pub engine: Result<String, String>,
}

impl Inventory {
    pub fn gpu(&self, uuid: &DeviceId) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.uuid == *uuid)
    }

    /// The GPU or partition behind a claim. A slice has none until the agent has made it.
    pub fn device_of<'a>(&'a self, claim: &'a Claim) -> Option<&'a DeviceId> {
        match &claim.part {
            Part::Whole | Part::Share(_) => Some(&claim.gpu),
            Part::Partition(uuid) => Some(uuid),
            Part::Slice(slice) => Some(&self.gpu(&claim.gpu)?.partition_at(slice)?.uuid),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: DeviceId,
    pub kind: GpuType,
    /// Total less the driver's reservation.
    pub memory: Option<Memory>,
    /// Present while MIG mode is on.
    pub mig: Option<Mig>,
    pub slicing: Slicing,
    /// Why this card takes no new replica now.
    pub fault: Option<String>,
    /// The fault is the card's own, so the replicas that it has are to move.
    pub quarantined: bool,
    /// To the host's other cards. One that is left out is as far as can be.
    pub links: BTreeMap<DeviceId, Link>,
}

impl Gpu {
    /// A healthy card without MIG.
    pub fn new(uuid: DeviceId, kind: GpuType, memory: Option<Memory>) -> Self {
        let (slicing, links) = (Slicing::Unsupported, BTreeMap::new());
        Self { uuid, kind, memory, mig: None, slicing, fault: None, quarantined: false, links }
    }

    /// Of the whole card, or 0 if that is not known.
    pub fn compute_slices(&self) -> u32 {
        let managed = self.geometry().map(|geometry| geometry.compute_slices);
        managed.or(self.mig.as_ref().map(|mig| mig.compute_slices)).unwrap_or(0)
    }

    pub fn partitions(&self) -> &[Partition] {
        self.mig.as_ref().map_or(&[], |mig| &mig.partitions)
    }

    pub fn partition(&self, uuid: &DeviceId) -> Option<&Partition> {
        self.partitions().iter().find(|part| part.uuid == *uuid)
    }

    /// The partition that berth made for `slice`.
    pub fn partition_at(&self, slice: &Slice) -> Option<&Partition> {
        let mut ours = self.partitions().iter().filter(|part| part.managed);
        ours.find(|part| part.profile == slice.profile && part.start == Some(slice.start))
    }

    pub fn geometry(&self) -> Option<&Geometry> {
        match &self.slicing {
            Slicing::Managed(geometry) => Some(geometry),
            _ => None,
        }
    }
}

/// Whether berth can make and destroy a card's partitions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Slicing {
    Unsupported,
    /// The agent runs without `--mig manage`.
    NotAllowed,
    /// Allowed, but not possible for the reason given, such as a reset that is needed. The card
    /// can be used as it is.
    Blocked(String),
    Managed(Geometry),
}

/// The partitions that a card can have, as its driver gives them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Geometry {
    /// Of the whole card: 7 on A100 and H100.
    pub compute_slices: u32,
    pub shapes: Vec<Shape>,
}

impl Geometry {
    pub fn shape(&self, profile: &MigProfile) -> Option<&Shape> {
        self.shapes.iter().find(|shape| shape.profile == *profile)
    }

    pub fn allows(&self, slice: &Slice) -> bool {
        self.shapes.iter().any(|shape| shape.allows(slice))
    }

    /// Every profile, at each of its legal positions.
    pub fn slices(&self) -> impl Iterator<Item = Slice> {
        self.shapes.iter().flat_map(|Shape { profile, size, starts, .. }| {
            starts.iter().map(|start| Slice {
                profile: profile.clone(),
                start: *start,
                size: *size,
            })
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub profile: MigProfile,
    pub memory: Memory,
    /// In memory slices, as `starts` are.
    pub size: u32,
    pub starts: Vec<u32>,
    /// How many one card can hold. Fewer than `starts` where they share an engine.
    pub most: u32,
}

impl Shape {
    /// Whether `slice` is this profile at one of its legal positions.
    pub fn allows(&self, slice: &Slice) -> bool {
        self.profile == slice.profile
            && self.size == slice.size
            && self.starts.contains(&slice.start)
    }
}

/// The best path between two cards, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Link {
    NvLink,
    OneSwitch,
    Switches,
    HostBridge,
    NumaNode,
    System,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mig {
    /// Of the whole card: 7 on A100 and H100.
    pub compute_slices: u32,
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub uuid: DeviceId,
    pub profile: MigProfile,
    /// Its first memory slice. NVML tells only privileged callers.
    pub start: Option<u32>,
    pub memory: Option<Memory>,
    /// berth made it, and destroys it once no replica claims it.
    pub managed: bool,
    /// Why it takes no new replica now. Until that clears, its place counts as taken.
    pub fault: Option<String>,
}

impl Partition {
    /// Its memory slices, if they are known.
    pub fn span(&self, geometry: &Geometry) -> Option<Range<u32>> {
        let start = self.start?;
        Some(start..start.saturating_add(geometry.shape(&self.profile)?.size))
    }
}
