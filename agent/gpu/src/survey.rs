//! What a driver says and what it can be asked to change, with no judgement added.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use berth_model::hardware::{DeviceId, GpuType, Link, MigProfile, Shape};
use berth_model::units::{Load, Memory};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// Changes when the host reboots.
    pub boot: String,
    pub cards: Vec<Card>,
    /// One for each card that is counted but not described. It may not even give its UUID.
    pub unreadable: Vec<Refusal>,
    /// Counted, but not asked, or given up on for being slow.
    pub skipped: Vec<DeviceId>,
    /// Since they were last read.
    pub xids: Vec<Xid>,
}

/// What can be learnt without asking any card.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Alarms {
    pub xids: Vec<Xid>,
    /// The cards that have kept a call waiting. Each is skipped until it has been reported here.
    pub slow: BTreeSet<DeviceId>,
}

impl Survey {
    /// The card itself, or the partition in one of its instances.
    pub fn device_of(&self, card: &DeviceId, instance: Option<u32>) -> Option<&DeviceId> {
        let card = self.cards.iter().find(|it| it.device.uuid == *card)?;
        let Some(id) = instance else { return Some(&card.device.uuid) };
        Some(&card.mig.as_ref()?.instances.iter().find(|it| it.id == id)?.device()?.uuid)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub device: Device,
    pub kind: GpuType,
    pub links: BTreeMap<DeviceId, Link>,
    /// None for a card that cannot be partitioned.
    pub mig: Option<MigState>,
    /// None for a card that is on no NVLink fabric.
    pub fabric_ready: Option<bool>,
    /// The driver's own advice, where it gives any.
    pub needs_reset: Option<bool>,
    /// The kernel keeps its file cache in this card's memory, which so stays in use.
    pub is_numa_node: bool,
}

impl Card {
    /// Its partitions, and then itself.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        let instances = self.mig.iter().flat_map(|mig| &mig.instances);
        instances.filter_map(Instance::device).chain([&self.device])
    }
}

/// A card or a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub uuid: DeviceId,
    pub capacity: Option<Memory>,
    pub used: Option<Memory>,
    /// Only a partition's. A card's is sampled more often.
    pub duty: Option<Load>,
    pub processes: Vec<Process>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    pub memory: Option<Memory>,
    pub duty: Option<Load>,
    pub graphics: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MigState {
    pub on: bool,
    /// What `on` becomes at the next reset.
    pub pending: bool,
    /// Zero while the mode is off.
    pub compute_slices: u32,
    /// False where the driver keeps profiles and places from this process.
    pub privileged: bool,
    /// May be empty while the mode is off.
    pub profiles: Vec<Profile>,
    pub instances: Vec<Instance>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub id: u32,
    pub shape: Shape,
}

/// A GPU instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// Reused once it is destroyed.
    pub id: u32,
    pub profile: Option<MigProfile>,
    pub place: Option<Place>,
    pub compute: Compute,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Compute {
    /// CUDA cannot use it yet.
    Missing,
    Whole(Device),
    /// Into smaller compute instances, which share its memory.
    Split,
}

impl Instance {
    pub fn device(&self) -> Option<&Device> {
        match &self.compute {
            Compute::Whole(device) => Some(device),
            Compute::Missing | Compute::Split => None,
        }
    }
}

/// Says which instance is meant. Names, ids and UUIDs do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub profile_id: u32,
    pub start: u32,
    pub size: u32,
}

impl Place {
    pub fn span(self) -> Range<u32> {
        self.start..self.start.saturating_add(self.size)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Xid {
    pub card: DeviceId,
    pub code: u64,
    pub instance: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    SetMode(bool),
    Create(Place),
    /// Gives an instance the compute instance with the most SMs.
    AddCompute(Place),
    Destroy(Place),
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, place) = match self {
            Self::SetMode(true) => return f.write_str("turn MIG mode on"),
            Self::SetMode(false) => return f.write_str("turn MIG mode off"),
            Self::Create(place) => ("create", place),
            Self::AddCompute(place) => ("add a compute instance to", place),
            Self::Destroy(place) => ("destroy", place),
        };
        write!(f, "{verb} the partition at {}", place.start)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the card has fallen off the bus")]
    Lost,
    #[error("the card needs a reset")]
    NeedsReset,
    #[error("this process lacks the permission")]
    NoPermission,
    #[error("another process is using it")]
    InUse,
    #[error("the card has no room for it")]
    NoRoom,
    #[error("{0}")]
    Other(String),
}

/// Why there is no survey.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Outage {
    #[error("the NVIDIA driver is not loaded")]
    NoDriver,
    #[error(
        "the NVIDIA driver and its library differ in version: reboot, or reload the kernel module"
    )]
    VersionMismatch,
    #[error("the NVIDIA driver cannot be read: {0}")]
    Other(String),
}
