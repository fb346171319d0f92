//! A simulated host's driver and cards.

use berth_model::hardware::{DeviceId, GpuType, Link};
use berth_model::units::Load;
use serde::{Deserialize, Serialize};

use super::card::{Card, DeviceMemory, Health, Work};
use super::catalogue::UnknownType;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub driver: Driver,
    /// Whether the caller may place and change partitions, and see a partitioned card's memory.
    pub privileged: bool,
    /// Profiles cannot be read while MIG mode is off, as nvml.h says.
    pub profiles_need_mig: bool,
    pub boots: u32,
    pub cards: Vec<Card>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Driver {
    Working,
    NotLoaded,
    VersionMismatch,
    /// Every call blocks until the driver is set to something else.
    Hung,
}

impl Machine {
    /// The UUIDs are made from `host`, so hosts with different names share none.
    pub fn new(host: &str, kind: &GpuType, count: u32) -> Result<Self, UnknownType> {
        let cards = (0..count).map(|index| Card::new(host, index, kind));
        Ok(Self {
            driver: Driver::Working,
            privileged: true,
            profiles_need_mig: true,
            boots: 0,
            cards: cards.collect::<Result<_, _>>()?,
        })
    }

    /// None where the driver would not tell this caller.
    pub fn visible_memory(&self, card: &Card) -> Option<DeviceMemory> {
        card.memory.filter(|_| self.privileged || card.partitions.is_none())
    }

    pub fn shows_profiles(&self, card: &Card) -> bool {
        card.has_mig() && (card.partitions.is_some() || !self.profiles_need_mig)
    }

    /// Between the cards at two positions. Eight share a board's NVLink.
    pub fn link(&self, one: usize, other: usize) -> Link {
        let has_nvlink = [one, other].iter().all(|at| self.cards[*at].build.nvlink);
        if has_nvlink && one / 8 == other / 8 { Link::NvLink } else { Self::pcie_link(one, other) }
    }

    /// Two cards share a switch, and four a NUMA node.
    pub fn pcie_link(one: usize, other: usize) -> Link {
        match one ^ other {
            0..2 => Link::OneSwitch,
            2..4 => Link::NumaNode,
            _ => Link::System,
        }
    }

    /// Of a card or a partition.
    pub fn work_of(&mut self, device: &DeviceId) -> Option<&mut Work> {
        let mut works = self.cards.iter_mut().flat_map(Card::works);
        works.find(|(uuid, _)| *uuid == device).map(|(_, work)| work)
    }

    pub fn reboot(&mut self) {
        self.boots += 1;
        for card in &mut self.cards {
            card.mig_pending &= !card.build.since_hopper;
            card.reset();
        }
    }
}

/// Shorthand for tests. Each of these panics when asked for something impossible.
impl Machine {
    /// On a host named `test`.
    pub fn of(kind: &str, count: u32) -> Self {
        Self::named("test", kind, count)
    }

    pub fn named(host: &str, kind: &str, count: u32) -> Self {
        Self::new(host, &kind.parse().expect("a GPU type"), count).expect("a type in the catalogue")
    }

    pub fn with_driver(self, driver: Driver) -> Self {
        Self { driver, ..self }
    }

    pub fn unprivileged(self) -> Self {
        Self { privileged: false, ..self }
    }

    pub fn with_load(mut self, card: usize, load: Load) -> Self {
        self.cards[card].work.load = load;
        self
    }

    pub fn with_health(mut self, card: usize, health: Health) -> Self {
        self.cards[card].health = health;
        self
    }

    /// Puts the card in MIG mode with just these partitions, each a profile and its start.
    pub fn with_partitions(mut self, card: usize, layout: &[(&str, u32)]) -> Self {
        let card = &mut self.cards[card];
        assert!(card.has_mig(), "{} has no MIG", card.kind);
        (card.partitions, card.mig_pending) = (Some(Vec::new()), true);
        for (profile, start) in layout {
            let profile = profile.parse().expect("a MIG profile");
            card.add_partition(&profile, *start).expect("a legal layout");
        }
        self
    }
}
