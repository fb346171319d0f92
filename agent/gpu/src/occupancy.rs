//! Whose processes are on each device, and whether something else holds its memory.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_model::hardware::{DeviceId, IDLE_CARD_USE};
use berth_model::ids::ReplicaId;
use berth_model::units::Memory;

use crate::demand::Occupant;
use crate::survey::{Card, Device, Process};

/// A driver takes a few seconds to free what a large server held.
pub const GRACE: Duration = Duration::from_secs(8);
/// Less than any CUDA context, and more than NVIDIA's own daemons take.
const SMALL_PROCESS: Memory = Memory::mib(128);
/// An empty partition shows up to 64 MiB in use.
const PARTITION_SLACK: Memory = Memory::mib(256);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Stranger,
    Leak,
}

impl Hold {
    pub fn fault(self) -> &'static str {
        match self {
            Self::Stranger => "its memory is held by a process that is no replica's",
            Self::Leak => "its memory is in use, though no process holds it",
        }
    }
}

/// One device's processes, by owner.
pub struct Census<'a> {
    pub device: &'a Device,
    occupants: &'a [Occupant<'a>],
    pub owned: Vec<(&'a ReplicaId, Process)>,
    pub unowned: Vec<Process>,
}

impl<'a> Census<'a> {
    pub fn take(
        device: &'a Device,
        occupants: &'a [Occupant<'a>],
        lineage: impl Fn(u32) -> Vec<u32>,
    ) -> Self {
        let mut census = Self { device, occupants, owned: Vec::new(), unowned: Vec::new() };
        for &process in &device.processes {
            let line = lineage(process.pid);
            match occupants.iter().find(|it| it.ancestor.is_some_and(|pid| line.contains(&pid))) {
                Some(owner) => census.owned.push((owner.id, process)),
                None => census.unowned.push(process),
            }
        }
        census
    }

    /// False while an unowned process may yet turn out to be a replica's.
    pub fn is_sure(&self) -> bool {
        self.unowned.is_empty() || self.occupants.iter().all(|it| it.ancestor.is_some())
    }

    fn hold(&self, card: &Card) -> Option<Hold> {
        let is_partition = self.device.uuid != card.device.uuid;
        let least = if is_partition { PARTITION_SLACK } else { IDLE_CARD_USE };
        let slack = least.0.max(self.device.capacity.map_or(0, |all| all.0 / 20));
        let theirs: u64 = self.unowned.iter().filter_map(|it| it.memory).map(|it| it.0).sum();
        let computes =
            |it: &Process| !it.graphics && it.memory.is_none_or(|held| held > SMALL_PROCESS);
        // Any process keeps a partition from being destroyed.
        if theirs > slack || self.unowned.iter().any(|it| is_partition || computes(it)) {
            return Some(Hold::Stranger);
        }
        let is_vacant = self.occupants.is_empty() && !card.is_numa_node;
        (is_vacant && self.device.used?.0 > theirs + slack).then_some(Hold::Leak)
    }
}

/// The devices that are held, and since when.
#[derive(Debug, Default)]
pub struct Holds(BTreeMap<DeviceId, (Instant, Hold)>);

impl Holds {
    /// Returns the hold once it has lasted.
    pub fn observe(&mut self, card: &Card, census: &Census, now: Instant) -> Option<Hold> {
        let uuid = &census.device.uuid;
        let earlier = self.0.remove(uuid);
        let (since, hold) = if census.is_sure() {
            (earlier.map_or(now, |(since, _)| since), census.hold(card)?)
        } else {
            earlier.filter(|(since, _)| now >= *since + GRACE)?
        };
        self.0.insert(uuid.clone(), (since, hold));
        (now >= since + GRACE).then_some(hold)
    }

    /// However briefly so far.
    pub fn is_held(&self, device: &DeviceId) -> bool {
        self.0.contains_key(device)
    }

    pub fn retain(&mut self, exists: impl Fn(&DeviceId) -> bool) {
        self.0.retain(|device, _| exists(device));
    }
}
