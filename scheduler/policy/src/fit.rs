//! The hard constraints: what a replica would book on a host, or why it cannot go there.

use berth_model::hardware::{Booking, Claim, Gpu, Inventory, MigProfile, Part, Shortage};
use berth_model::spec::{GpuAmount, GpuRequest, Resources};
use berth_model::units::{Cpu, Memory};

const DEFAULT_CPU: Cpu = Cpu::cores(1);
const DEFAULT_MEMORY: Memory = Memory::mib(512);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misfit {
    Silent,
    Cordoned,
    NoSuchGpu,
    GpusTaken,
    Cpu,
    Memory,
    TooManyReplicas,
    Uneven,
}

impl Misfit {
    /// Follows a count of hosts.
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Silent => "not reporting",
            Self::Cordoned => "cordoned",
            Self::NoSuchGpu => "without such GPUs",
            Self::GpusTaken => "with those GPUs taken",
            Self::Cpu => "with too little free CPU",
            Self::Memory => "with too little free memory",
            Self::TooManyReplicas => "with no port left, or as many replicas as a host can have",
            Self::Uneven => "in a zone that `spread: strict` would make uneven",
        }
    }
}

pub fn book(wanted: &Resources, host: &Inventory, taken: &Booking) -> Result<Booking, Misfit> {
    let (devices, cpu, memory) = match &wanted.gpu {
        None => (Vec::new(), DEFAULT_CPU, DEFAULT_MEMORY),
        Some(request) => {
            let devices = pick_devices(request, host, taken)?;
            let (part, whole) = fraction_of_host(&devices, host);
            let cpu = Cpu((host.cpu.0 * part / whole).max(1));
            let ids = devices.iter().map(|device| device.claim.clone()).collect();
            (ids, cpu, Memory(host.memory.0 * part / whole))
        }
    };
    let booking = Booking {
        cpu: wanted.cpu.unwrap_or(cpu),
        memory: wanted.memory.unwrap_or(memory),
        claims: devices,
    };
    booking.check_fit(host, taken).map_err(|shortage| match shortage {
        Shortage::Cpu => Misfit::Cpu,
        Shortage::Memory => Misfit::Memory,
        Shortage::DeviceMissing(_) | Shortage::DeviceTaken(_) => Misfit::GpusTaken,
    })?;
    Ok(booking)
}

/// A whole GPU, or one partition of it.
#[derive(Clone)]
pub struct Device<'a> {
    pub claim: Claim,
    pub gpu: &'a Gpu,
    pub profile: Option<&'a MigProfile>,
}

pub fn devices(host: &Inventory) -> impl Iterator<Item = Device<'_>> {
    let all = host.gpus.iter().flat_map(|gpu| {
        let parts =
            gpu.partitions().iter().map(|it| (Part::Partition(it.uuid.clone()), Some(&it.profile)));
        parts.chain([(Part::Whole, None)]).map(move |(part, profile)| Device {
            claim: Claim { gpu: gpu.uuid.clone(), part },
            gpu,
            profile,
        })
    });
    all.filter(|device| device.claim.is_offered(host))
}

fn pick_devices<'a>(
    request: &GpuRequest,
    host: &'a Inventory,
    taken: &Booking,
) -> Result<Vec<Device<'a>>, Misfit> {
    let (count, profile) = match &request.amount {
        GpuAmount::Whole(count) => (*count as usize, None),
        GpuAmount::Mig(profile) => (1, Some(profile)),
        GpuAmount::Share(_) => return Err(Misfit::NoSuchGpu),
    };
    let mut suitable: Vec<_> = devices(host)
        .filter(|device| device.profile == profile)
        .filter(|device| request.kind.as_ref().is_none_or(|kind| *kind == device.gpu.kind))
        .collect();
    // One replica's GPUs are all of one type. Partitions fill the fullest card first.
    suitable.sort_by_key(|device| {
        let in_use = taken.claims.iter().filter(|claim| claim.gpu == device.gpu.uuid).count();
        (&device.gpu.kind, std::cmp::Reverse(in_use))
    });
    let smallest_sufficient_group = |devices: &[Device<'a>]| {
        let groups = devices.chunk_by(|a, b| a.gpu.kind == b.gpu.kind);
        let group = groups.filter(|group| group.len() >= count).min_by_key(|group| group.len())?;
        Some(group[..count].to_vec())
    };
    smallest_sufficient_group(&suitable).ok_or(Misfit::NoSuchGpu)?;
    suitable.retain(|device| !taken.claims.contains(&device.claim));
    smallest_sufficient_group(&suitable).ok_or(Misfit::GpusTaken)
}

/// As numerator and denominator. A partition counts as its compute slices' part of one card.
fn fraction_of_host(devices: &[Device], host: &Inventory) -> (u64, u64) {
    let cards = host.gpus.len() as u64;
    match devices {
        [Device { profile: Some(profile), gpu, .. }] => {
            let slices = profile.compute_slices();
            let of = gpu.mig.as_ref().map_or(slices, |mig| mig.compute_slices.max(slices));
            (slices.into(), cards * u64::from(of))
        }
        _ => (devices.len() as u64, cards),
    }
}

/// Such as `2 h100-80gb GPUs, 4 CPU`.
pub fn describe(wanted: &Resources) -> String {
    let without_gpu = wanted.gpu.is_none();
    let parts = [
        wanted.gpu.as_ref().map(ToString::to_string),
        wanted.cpu.or(without_gpu.then_some(DEFAULT_CPU)).map(|cpu| format!("{cpu} CPU")),
        wanted.memory.or(without_gpu.then_some(DEFAULT_MEMORY)).map(|memory| memory.to_string()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
