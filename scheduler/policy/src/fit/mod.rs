//! What a replica would book on one host, or why it cannot go there. Hosts are compared elsewhere.

mod machine;
mod misfit;
mod share;
mod slice;
mod topology;
mod whole;

use std::collections::BTreeMap;

use berth_model::hardware::{Booking, Claim, DeviceId, Gpu, Inventory, Link, Part, Share};
use berth_model::spec::{GpuAmount, GpuRequest, Resources, Template};
use berth_model::units::{Cpu, Memory};

pub use self::machine::could_supply;
pub use self::misfit::{Misfit, Refusal};
pub use self::share::memory_in_demand;

const DEFAULT_CPU: Cpu = Cpu::cores(1);
const DEFAULT_MEMORY: Memory = Memory::mib(512);

/// A host as a new replica finds it.
pub struct Site<'a> {
    pub inventory: &'a Inventory,
    pub taken: &'a Booking,
    /// From [`memory_in_demand`]. Only shares need it.
    pub memory_in_demand: BTreeMap<&'a DeviceId, Memory>,
}

pub struct Fit {
    pub booking: Booking,
    pub quality: Quality,
}

/// How well the chosen devices suit. In each field, lower is better.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quality {
    /// Between any two of its cards.
    pub worst_link: Option<Link>,
    /// It takes part of a card that could otherwise be had whole.
    pub opens_card: bool,
    /// MIG mode must be turned on or off first.
    pub switches_mode: bool,
    /// Compute slices that no profile can use afterwards.
    pub wasted_slices: u32,
    /// Thousandths of its card that stay free.
    pub left_on_card: u32,
}

#[derive(Default)]
struct Choice {
    claims: Vec<Claim>,
    quality: Quality,
}

/// A GPU, and the parts of it that are booked.
struct Card<'a> {
    gpu: &'a Gpu,
    held: Vec<&'a Part>,
}

impl Card<'_> {
    fn has_room(&self, part: &Part) -> bool {
        self.gpu.has_room(part, &self.held)
    }

    fn is_idle(&self) -> bool {
        self.has_room(&Part::Whole)
    }

    fn claim(&self, part: Part) -> Claim {
        Claim { gpu: self.gpu.uuid.clone(), part }
    }
}

impl<'a> Site<'a> {
    pub fn new(inventory: &'a Inventory, taken: &'a Booking) -> Self {
        Self { inventory, taken, memory_in_demand: BTreeMap::new() }
    }

    fn cards(&self) -> impl Iterator<Item = Card<'a>> {
        let card = |gpu: &'a Gpu| Card { gpu, held: self.taken.parts_of(&gpu.uuid).collect() };
        self.inventory.gpus.iter().map(card)
    }

    /// The usable cards of which nothing is booked.
    pub fn unbooked_cards(&self) -> usize {
        self.cards().filter(|card| card.gpu.is_usable() && card.held.is_empty()).count()
    }

    pub fn book(&self, template: &Template) -> Result<Fit, Refusal> {
        let (host, wanted) = (self.inventory, &template.resources);
        if let (Some(_), Err(why)) = (&template.model.container, &host.engine) {
            return Err(Refusal::quoting(Misfit::NoEngine, why));
        }
        let choice = wanted.gpu.as_ref().map(|request| self.choose_devices(request)).transpose()?;
        let Choice { claims, quality } = choice.unwrap_or_default();
        let of_gpus =
            wanted.gpu.as_ref().map(|it| fraction_of_host(&it.amount, &claims[0].gpu, host));
        let (cpu, memory) = of_gpus.map_or((DEFAULT_CPU, DEFAULT_MEMORY), |(part, whole)| {
            let of = |total| (u128::from(total) * u128::from(part) / u128::from(whole)) as u64;
            (Cpu(of(host.cpu.0).max(1)), Memory(of(host.memory.0)))
        });
        let size = (wanted.cpu.unwrap_or(cpu), wanted.memory.unwrap_or(memory));
        let (cpu, memory) = match wanted.machine_type {
            Some(_) => machine::to_book(size, of_gpus, host),
            None => size,
        };
        let booking = Booking { cpu, memory, claims };
        booking.check_fit(host, self.taken)?;
        Ok(Fit { booking, quality })
    }

    fn choose_devices(&self, request: &GpuRequest) -> Result<Choice, Refusal> {
        let cards: Vec<_> = self.cards().filter(|card| is_of_type(request, card.gpu)).collect();
        let choice = match &request.amount {
            GpuAmount::Whole(count) => whole::choose(&cards, *count as usize),
            GpuAmount::Share(share) => share::choose(&cards, *share, &self.memory_in_demand),
            GpuAmount::Mig(profile) => slice::choose(&cards, profile),
        };
        choice.ok_or_else(|| misfit::of_cards(&cards, &request.amount))
    }
}

pub fn is_of_type(request: &GpuRequest, gpu: &Gpu) -> bool {
    request.kind.as_ref().is_none_or(|kind| *kind == gpu.kind)
}

/// As numerator and denominator. A partition counts as its compute slices' part of one card.
fn fraction_of_host(amount: &GpuAmount, card: &DeviceId, host: &Inventory) -> (u64, u64) {
    let (part, of_card) = match amount {
        GpuAmount::Whole(count) => (*count, 1),
        GpuAmount::Share(share) => (share.0, Share::WHOLE.0),
        GpuAmount::Mig(profile) => {
            let slices = profile.compute_slices();
            (slices, host.gpu(card).map_or(0, Gpu::compute_slices).max(slices))
        }
    };
    (part.into(), u64::from(of_card) * host.gpus.len() as u64)
}

/// Such as `2 h100-80gb GPUs, 4 CPU`.
pub fn describe(wanted: &Resources) -> String {
    let without_gpu = wanted.gpu.is_none();
    let parts = [
        wanted.gpu.as_ref().map(ToString::to_string),
        wanted.cpu.or(without_gpu.then_some(DEFAULT_CPU)).map(|cpu| format!("{cpu} CPU")),
        wanted.memory.or(without_gpu.then_some(DEFAULT_MEMORY)).map(|memory| memory.to_string()),
    ];
    let size = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    wanted.machine_type.iter().fold(size, |size, name| format!("{size} (from {name})"))
}
