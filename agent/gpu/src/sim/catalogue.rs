//! The cards that can be simulated. A real card is asked instead; nothing here applies to it.
//!
//! Figures are from published `nvidia-smi` listings, except where marked as estimates.

use berth_model::hardware::{GpuType, MigProfile};
use berth_model::units::{Cpu, Memory};

/// Of every card here that has MIG.
pub const COMPUTE_SLICES: u32 = 7;

pub struct CardType {
    pub nvml_name: &'static str,
    pub total: Memory,
    pub reserved: Memory,
    /// Each card's part of a typical cloud VM.
    pub host_share: (Cpu, Memory),
    /// For partitions of 1, 2, 4 and 8 memory slices: the gigabytes in the name, and the real MiB.
    partition_sizes: &'static [(u32, u64)],
}

const fn card(
    nvml_name: &'static str,
    (total_mib, reserved_mib): (u64, u64),
    (host_cores, host_gib): (u64, u64),
    partition_sizes: &'static [(u32, u64)],
) -> CardType {
    CardType {
        nvml_name,
        total: Memory::mib(total_mib),
        reserved: Memory::mib(reserved_mib),
        host_share: (Cpu::cores(host_cores), Memory::gib(host_gib)),
        partition_sizes,
    }
}

// Estimates: the memory of the T4 and L4, the 80 GB A100's reservation, and the B200's two largest
// partition sizes.
#[rustfmt::skip]
static CARDS: [CardType; 8] = [
    card("Tesla T4",              (15360, 448),  (8, 30),   &[]),
    card("NVIDIA L4",             (23034, 448),  (12, 48),  &[]),
    card("NVIDIA A100-SXM4-40GB", (40960, 518),  (12, 85),  &[(5, 4864),   (10, 9856),  (20, 19968), (40, 40192)]),
    card("NVIDIA A100-SXM4-80GB", (81920, 768),  (12, 170), &[(10, 9728),  (20, 19968), (40, 40192), (80, 80896)]),
    card("NVIDIA H100 80GB HBM3", (81559, 480),  (26, 234), &[(10, 9984),  (20, 20096), (40, 40448), (80, 81152)]),
    card("NVIDIA H200",           (143771, 614), (28, 369), &[(18, 16384), (35, 33024), (71, 71168), (141, 143104)]),
    card("NVIDIA B200",           (183359, 728), (28, 496), &[(23, 20992), (45, 45312), (90, 91136), (180, 182272)]),
    card("NVIDIA GB200",          (189471, 742), (35, 221), &[(23, 22528), (47, 46592), (93, 93696), (186, 188416)]),
];

/// What a MIG profile has in common on all of these cards. Its placements are published for the
/// A100 and H100, and assumed for later cards.
pub struct Shape {
    pub id: u32,
    compute_slices: u32,
    suffix: &'static str,
    pub memory_slices: u32,
    pub starts: &'static [u32],
    pub most_per_card: usize,
}

#[rustfmt::skip]
static SHAPES: [Shape; 7] = [
    Shape { id: 19, compute_slices: 1, suffix: "",    memory_slices: 1, most_per_card: 7, starts: &[0, 1, 2, 3, 4, 5, 6] },
    Shape { id: 20, compute_slices: 1, suffix: "+me", memory_slices: 1, most_per_card: 1, starts: &[0, 1, 2, 3, 4, 5, 6] },
    Shape { id: 15, compute_slices: 1, suffix: "",    memory_slices: 2, most_per_card: 4, starts: &[0, 2, 4, 6] },
    Shape { id: 14, compute_slices: 2, suffix: "",    memory_slices: 2, most_per_card: 3, starts: &[0, 2, 4] },
    Shape { id: 9,  compute_slices: 3, suffix: "",    memory_slices: 4, most_per_card: 2, starts: &[0, 4] },
    Shape { id: 5,  compute_slices: 4, suffix: "",    memory_slices: 4, most_per_card: 1, starts: &[0] },
    Shape { id: 0,  compute_slices: 7, suffix: "",    memory_slices: 8, most_per_card: 1, starts: &[0] },
];

pub struct Profile {
    pub name: MigProfile,
    pub memory: Memory,
    pub shape: &'static Shape,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} cannot be simulated: choose one of {known}", known = known_types())]
pub struct UnknownType(pub GpuType);

fn known_types() -> String {
    CARDS.each_ref().map(|card| card.kind().to_string()).join(", ")
}

impl CardType {
    pub fn find(kind: &GpuType) -> Result<&'static Self, UnknownType> {
        CARDS.iter().find(|card| card.kind() == *kind).ok_or_else(|| UnknownType(kind.clone()))
    }

    fn kind(&self) -> GpuType {
        self.nvml_name.parse().expect("the catalogue's names are GPU types")
    }

    /// None for a card without MIG.
    pub fn profiles(&self) -> impl Iterator<Item = Profile> {
        SHAPES.iter().filter_map(|shape| {
            let (gigabytes, mib) = self.partition_sizes.get(shape.memory_slices.ilog2() as usize)?;
            let name = format!("{}g.{gigabytes}gb{}", shape.compute_slices, shape.suffix);
            let name = name.parse().expect("the catalogue's profiles are well formed");
            Some(Profile { name, memory: Memory::mib(*mib), shape })
        })
    }
}
