//! The machine types of Vertex AI prediction. Google's GB are GiB.

use std::sync::LazyLock;

use super::{Gpus, MachineType};
use crate::hardware::GpuType;
use crate::units::{Cpu, Memory};

/// A family, its GiB for each vCPU, and the vCPUs of its members, which end their names.
#[rustfmt::skip]
const BY_VCPUS: &[(&str, f64, &[u64])] = &[
    ("e2-standard",  4.0,  &[2, 4, 8, 16, 32]),
    ("e2-highmem",   8.0,  &[2, 4, 8, 16]),
    ("e2-highcpu",   1.0,  &[2, 4, 8, 16, 32]),
    ("n1-standard",  3.75, &[2, 4, 8, 16, 32]),
    ("n1-highmem",   6.5,  &[2, 4, 8, 16, 32]),
    ("n1-highcpu",   0.9,  &[2, 4, 8, 16, 32]),
    ("n2-standard",  4.0,  &[2, 4, 8, 16, 32, 48, 64, 80, 96, 128]),
    ("n2-highmem",   8.0,  &[2, 4, 8, 16, 32, 48, 64, 80, 96]),
    ("n2-highmem",   6.75, &[128]),
    ("n2-highcpu",   1.0,  &[2, 4, 8, 16, 32, 48, 64, 80, 96]),
    ("n2d-standard", 4.0,  &[2, 4, 8, 16, 32, 48, 64, 80, 96, 128, 224]),
    ("n2d-highmem",  8.0,  &[2, 4, 8, 16, 32, 48, 64, 80, 96]),
    ("n2d-highcpu",  1.0,  &[2, 4, 8, 16, 32, 48, 64, 80, 96, 128, 224]),
    ("c2-standard",  4.0,  &[4, 8, 16, 30, 60]),
    ("c2d-standard", 4.0,  &[2, 4, 8, 16, 32, 56, 112]),
    ("c2d-highcpu",  2.0,  &[2, 4, 8, 16, 32, 56, 112]),
    ("c2d-highmem",  8.0,  &[2, 4, 8, 16, 32, 56, 112]),
    ("c3-highcpu",   2.0,  &[4, 8, 22, 44, 88, 176]),
];

/// A family, its card, the vCPUs and GiB for each card, and the cards of its members. Their names
/// end in that count and `g`, or in the G series in their vCPUs.
#[rustfmt::skip]
const BY_GPUS: &[(&str, &str, u64, u64, &[u64])] = &[
    ("a2-highgpu",  "a100-40gb",    12, 85,  &[1, 2, 4, 8]),
    ("a2-megagpu",  "a100-40gb",    6,  85,  &[16]),
    ("a2-ultragpu", "a100-80gb",    12, 170, &[1, 2, 4, 8]),
    ("a3-highgpu",  "h100-80gb",    26, 234, &[1, 2, 4, 8]),
    ("a3-megagpu",  "h100-80gb",    26, 234, &[8]),
    ("a3-edgegpu",  "h100-80gb",    26, 234, &[8]),
    ("a3-ultragpu", "h200-141gb",   28, 369, &[8]),
    ("a4-highgpu",  "b200",         28, 496, &[8]),
    ("a4x-highgpu", "gb200",        35, 221, &[4]),
    ("g2-standard", "l4",           4,  16,  &[1]),
    ("g2-standard", "l4",           8,  32,  &[1]),
    ("g2-standard", "l4",           16, 64,  &[1]),
    ("g2-standard", "l4",           32, 128, &[1]),
    ("g2-standard", "l4",           12, 48,  &[1, 2, 4, 8]),
    ("g4-standard", "rtx-pro-6000", 48, 180, &[1, 2, 4, 8]),
];

/// A card that N1 can add, the most vCPUs that each can be paired with, and its counts.
const FOR_N1: [(&str, u64, &[u32]); 4] = [
    ("p100", 16, &[1, 2, 4]),
    ("p4", 16, &[1, 2, 4]),
    ("t4", 16, &[1, 2, 4]),
    ("v100", 8, &[1, 2, 4, 8]),
];

pub(super) static BUILT_IN: LazyLock<Vec<MachineType>> = LazyLock::new(|| {
    let by_vcpus = BY_VCPUS.iter().flat_map(|&(family, gib_each, sizes)| {
        sizes.iter().map(move |&vcpus| {
            let gpus = if family.starts_with("n1-") { optional(vcpus) } else { Gpus::None };
            machine(format!("{family}-{vcpus}"), vcpus, gib_each * vcpus as f64, gpus)
        })
    });
    let by_gpus = BY_GPUS.iter().flat_map(|&(family, kind, vcpus_each, gib_each, counts)| {
        counts.iter().map(move |&count| {
            let vcpus = vcpus_each * count;
            let name = match family.starts_with('g') {
                true => format!("{family}-{vcpus}"),
                false => format!("{family}-{count}g"),
            };
            machine(name, vcpus, (gib_each * count) as f64, Gpus::Fixed(card(kind), count as u32))
        })
    });
    let mut all: Vec<_> = by_vcpus.chain(by_gpus).collect();
    let family = |it: &MachineType| it.name.as_str().rsplit_once('-').map(|it| it.0.to_owned());
    all.sort_by_cached_key(|it| (family(it), it.cpu));
    all
});

fn machine(name: String, vcpus: u64, gib: f64, gpus: Gpus) -> MachineType {
    let name = name.parse().expect("the catalogue's names are well formed");
    let memory = Memory((gib * Memory::gib(1).0 as f64).round() as u64);
    MachineType { name, cpu: Cpu::cores(vcpus), memory, gpus }
}

fn card(kind: &str) -> GpuType {
    kind.parse().expect("the catalogue's cards are GPU types")
}

fn optional(vcpus: u64) -> Gpus {
    let choices = FOR_N1.map(|(kind, most_each, counts)| {
        let enough = counts.iter().filter(|count| u64::from(**count) * most_each >= vcpus);
        (card(kind), enough.copied().collect())
    });
    Gpus::Optional(choices.into())
}

pub(super) fn meant_by(alias: &str) -> Option<&'static str> {
    alias.eq_ignore_ascii_case("a2-highgpu-16g").then_some("a2-megagpu-16g")
}

/// Such as `cloud-tpu`, `ct5lp-hightpu-4t` and `ct6e-standard-1t`.
pub(super) fn is_tpu(name: &str) -> bool {
    let generation = name.strip_prefix("ct").and_then(|rest| rest.chars().next());
    name.contains("tpu") || generation.is_some_and(|it| it.is_ascii_digit())
}
