//! The cards that can be simulated. A real card is asked instead; nothing here applies to it.
//!
//! Figures are from published `nvidia-smi` listings, except where marked as estimates.

use berth_model::hardware::{GpuType, Shape};
use berth_model::units::{Cpu, Memory};
use serde::{Deserialize, Serialize};

pub struct CardType {
    pub nvml_name: &'static str,
    pub total: Memory,
    pub reserved: Memory,
    /// Each card's part of a typical cloud VM.
    pub host_share: (Cpu, Memory),
    pub build: Build,
    layouts: &'static [Layout],
    /// For each size of partition, smallest first: the gigabytes in the name, and the real MiB.
    sizes: &'static [(u32, u64)],
    /// For each of `layouts`.
    sm_counts: &'static [u32],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Build {
    pub nvlink: bool,
    /// From Hopper on, there is GPM, and MIG mode changes without a reset but is lost at a reboot.
    pub since_hopper: bool,
}

const OLD_PCIE: Build = Build { nvlink: false, since_hopper: false };
const OLD_SXM: Build = Build { nvlink: true, since_hopper: false };
const NEW_PCIE: Build = Build { nvlink: false, since_hopper: true };
const NEW_SXM: Build = Build { nvlink: true, since_hopper: true };

type Partitioning = (&'static [Layout], &'static [(u32, u64)], &'static [u32]);
const NO_MIG: Partitioning = (&[], &[], &[]);

const fn card(
    nvml_name: &'static str,
    (total_mib, reserved_mib): (u64, u64),
    (host_cores, host_gib): (u64, u64),
    build: Build,
    (layouts, sizes, sm_counts): Partitioning,
) -> CardType {
    let (total, reserved) = (Memory::mib(total_mib), Memory::mib(reserved_mib));
    let host_share = (Cpu::cores(host_cores), Memory::gib(host_gib));
    CardType { nvml_name, total, reserved, host_share, build, layouts, sizes, sm_counts }
}

// Estimates: the memory of the four Teslas and the L4; the reservations of the A30, the 80 GB A100
// and the RTX PRO; and the memory and SMs of the B200's three largest partitions.
#[rustfmt::skip]
static CARDS: [CardType; 13] = [
    card("Tesla P4",              (7680, 80),    (8, 30),   OLD_PCIE, NO_MIG),
    card("Tesla P100-PCIE-16GB",  (16384, 112),  (8, 30),   OLD_PCIE, NO_MIG),
    card("Tesla V100-SXM2-16GB",  (16384, 240),  (8, 30),   OLD_SXM,  NO_MIG),
    card("Tesla T4",              (15360, 448),  (8, 30),   OLD_PCIE, NO_MIG),
    card("NVIDIA L4",             (23034, 448),  (12, 48),  OLD_PCIE, NO_MIG),
    card("NVIDIA A30",            (24576, 448),  (12, 64),  OLD_PCIE, (&GRID_OF_4, &[(6, 5952), (12, 11968), (24, 24064)], &[14, 14, 28, 28, 56])),
    card("NVIDIA A100-SXM4-40GB", (40960, 518),  (12, 85),  OLD_SXM,  (&GRID_OF_8, &[(5, 4864),   (10, 9856),  (20, 19968), (40, 40192)],   &[14, 14, 14, 28, 42, 56, 98])),
    card("NVIDIA A100-SXM4-80GB", (81920, 768),  (12, 170), OLD_SXM,  (&GRID_OF_8, &[(10, 9728),  (20, 19968), (40, 40192), (80, 80896)],   &[14, 14, 14, 28, 42, 56, 98])),
    card("NVIDIA H100 80GB HBM3", (81559, 480),  (26, 234), NEW_SXM,  (&GRID_OF_8, &[(10, 9984),  (20, 20096), (40, 40448), (80, 81152)],   &[16, 16, 26, 32, 60, 64, 132])),
    card("NVIDIA H200",           (143771, 614), (28, 369), NEW_SXM,  (&GRID_OF_8, &[(18, 16384), (35, 33024), (71, 71168), (141, 143104)], &[16, 16, 26, 32, 60, 64, 132])),
    card("NVIDIA B200",           (183359, 728), (28, 496), NEW_SXM,  (&GRID_OF_8, &[(23, 20992), (45, 45312), (90, 91136), (180, 182272)], &[18, 18, 30, 36, 70, 72, 148])),
    card("NVIDIA GB200",          (189471, 742), (35, 221), NEW_SXM,  (&GRID_OF_8, &[(23, 22528), (47, 46592), (93, 93696), (186, 188416)], &[18, 18, 32, 38, 72, 76, 152])),
    card("NVIDIA RTX PRO 6000 Blackwell Server Edition", (97887, 640), (48, 180), NEW_PCIE, (&GRID_OF_12, &[(24, 24192), (48, 48512), (96, 97408)], &[46, 46, 46, 46, 46, 94, 94, 94, 94, 188, 188])),
];

/// What a MIG profile has in common on the cards of one grid: its index in nvml.h, its id, its
/// compute slices, the suffix of its name, its memory slices, the most on one card, and its starts.
type Layout = (u32, u32, u32, &'static str, u32, u32, &'static [u32]);

/// Published for the A100 and H100, and assumed for later cards.
#[rustfmt::skip]
static GRID_OF_8: [Layout; 7] = [
    (0, 19, 1, "",    1, 7, &[0, 1, 2, 3, 4, 5, 6]),
    (7, 20, 1, "+me", 1, 1, &[0, 1, 2, 3, 4, 5, 6]),
    (9, 15, 1, "",    2, 4, &[0, 2, 4, 6]),
    (1, 14, 2, "",    2, 3, &[0, 2, 4]),
    (2, 9,  3, "",    4, 2, &[0, 4]),
    (3, 5,  4, "",    4, 1, &[0]),
    (4, 0,  7, "",    8, 1, &[0]),
];

#[rustfmt::skip]
static GRID_OF_4: [Layout; 5] = [
    (0, 14, 1, "",    1, 4, &[0, 1, 2, 3]),
    (7, 21, 1, "+me", 1, 1, &[0, 1, 2, 3]),
    (1, 5,  2, "",    2, 2, &[0, 2]),
    (8, 6,  2, "+me", 2, 1, &[0, 2]),
    (3, 0,  4, "",    4, 1, &[0]),
];

#[rustfmt::skip]
static GRID_OF_12: [Layout; 11] = [
    (0,  14, 1, "",        3,  4, &[0, 3, 6, 9]),
    (7,  21, 1, "+me",     3,  1, &[0, 3, 6, 9]),
    (10, 47, 1, "+gfx",    3,  4, &[0, 3, 6, 9]),
    (15, 65, 1, "+me.all", 3,  1, &[0, 3, 6, 9]),
    (13, 67, 1, "-me",     3,  4, &[0, 3, 6, 9]),
    (1,  5,  2, "",        6,  2, &[0, 6]),
    (11, 35, 2, "+gfx",    6,  2, &[0, 6]),
    (16, 64, 2, "+me.all", 6,  1, &[0, 6]),
    (14, 66, 2, "-me",     6,  2, &[0, 6]),
    (3,  0,  4, "",        12, 1, &[0]),
    (12, 32, 4, "+gfx",    12, 1, &[0]),
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// Its `NVML_GPU_INSTANCE_PROFILE_*` value.
    pub index: u32,
    pub id: u32,
    pub shape: Shape,
    pub sm_count: u32,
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

    /// In the order of their indexes, and empty for a card without MIG.
    pub fn profiles(&self) -> Vec<Profile> {
        let profile = |(layout, sm_count): (&Layout, &u32)| {
            let &(index, id, compute_slices, suffix, size, most, starts) = layout;
            let (gigabytes, mib) = self.sizes[(size / self.layouts[0].4).ilog2() as usize];
            let name = format!("{compute_slices}g.{gigabytes}gb{suffix}");
            let profile = name.parse().expect("the catalogue's profiles are well formed");
            let (memory, starts) = (Memory::mib(mib), starts.to_vec());
            let shape = Shape { profile, memory, size, starts, most };
            Profile { index, id, shape, sm_count: *sm_count }
        };
        let mut profiles: Vec<_> = self.layouts.iter().zip(self.sm_counts).map(profile).collect();
        profiles.sort_by_key(|profile| profile.index);
        profiles
    }
}
