//! A simulated host's driver and cards, and what that driver would answer.

use berth_model::hardware::{DeviceId, Gpu, GpuType, Mig, Partition};
use berth_model::report::DeviceUse;
use berth_model::units::Load;
use serde::{Deserialize, Serialize};

use super::card::{Card, DeviceMemory, Health};
use super::catalogue::{COMPUTE_SLICES, UnknownType};
use crate::nvml::convert;
use crate::roster::{Outage, Survey};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub driver: Driver,
    /// Whether the caller may see where partitions start, and the memory of a card in MIG mode.
    pub privileged: bool,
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
            cards: cards.collect::<Result<_, _>>()?,
        })
    }

    /// None where the driver would not tell this caller.
    pub fn visible_memory(&self, card: &Card) -> Option<DeviceMemory> {
        card.memory.filter(|_| self.privileged || card.partitions.is_none())
    }

    pub(crate) fn survey(&self) -> Result<Survey, Outage> {
        match self.driver {
            Driver::NotLoaded => return Err(Outage::NoDriver),
            Driver::VersionMismatch => return Err(Outage::VersionMismatch),
            Driver::Working | Driver::Hung => {}
        }
        let mut survey = Survey::default();
        for card in &self.cards {
            match card.health {
                Health::Working => self.describe(card, &mut survey),
                Health::Lost => survey.unreadable += 1,
                Health::Vanished => {}
            }
        }
        Ok(survey)
    }

    fn describe(&self, card: &Card, survey: &mut Survey) {
        let mut note_use = |uuid: &DeviceId, memory: Option<DeviceMemory>, duty| {
            let (capacity, used) = memory
                .map(|it| convert::capacity_and_use(it.total.0, it.reserved.0, it.used.0))
                .unwrap_or_default();
            survey.usage.insert(uuid.clone(), DeviceUse { duty, memory: used });
            capacity
        };
        let duty = card.duty_percent().and_then(convert::duty);
        let memory = note_use(&card.uuid, self.visible_memory(card), duty);
        let mig = card.partitions.as_ref().map(|instances| {
            let partitions = instances.iter().map(|instance| Partition {
                managed: false,
                fault: None,
                uuid: instance.uuid.clone(),
                profile: instance.profile.clone(),
                start: self.privileged.then_some(instance.memory_slices.start),
                memory: note_use(&instance.uuid, Some(instance.memory), None),
            });
            Mig { compute_slices: COMPUTE_SLICES, partitions: partitions.collect() }
        });
        let (uuid, kind) = (card.uuid.clone(), card.kind.clone());
        survey.gpus.push(Gpu { mig, ..Gpu::new(uuid, kind, memory) });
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
        self.cards[card].load = load;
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
        card.partitions = Some(Vec::new());
        for (profile, start) in layout {
            let profile = profile.parse().expect("a MIG profile");
            card.add_partition(&profile, *start).expect("a legal layout");
        }
        self
    }
}
