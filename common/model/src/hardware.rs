//! What a host offers, and what a replica takes of it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ids::{HostName, Name, ParseError, checked_text};
use crate::units::{Cpu, Memory};

checked_text! {
    /// A kind of card in berth's spelling, such as `h100-80gb`. Parsing also takes the names that
    /// NVML, Vertex AI and GKE use, in any letter case.
    GpuType
}

impl FromStr for GpuType {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lower = text.to_ascii_lowercase();
        let words: Vec<_> = lower
            .split(|c: char| c.is_ascii_punctuation() || c == ' ')
            .filter(|word| !["", "nvidia", "tesla"].contains(word))
            .collect();
        let joined = words.join("-");
        // Whole names only: L4 is a substring of L40S, and H200 of GH200.
        let canonical = match joined.as_str() {
            "a100" | "a100-sxm4-40gb" | "a100-pcie-40gb" => "a100-40gb",
            "a100-sxm4-80gb" | "a100-80gb-pcie" => "a100-80gb",
            "h100" | "h100-80gb-hbm3" | "h100-pcie" => "h100-80gb",
            "h200" => "h200-141gb",
            "rtx-pro-6000-blackwell-server-edition" => "rtx-pro-6000",
            other => other,
        };
        match canonical.parse::<Name>() {
            Ok(_) => Ok(Self(canonical.into())),
            Err(_) => Err(ParseError(format!(
                "{text:?} is not a GPU type: write it like h100-80gb, a100-40gb or l4"
            ))),
        }
    }
}

checked_text! {
    /// Such as `1g.10gb` or `1g.10gb+me`.
    MigProfile
}

impl MigProfile {
    pub fn compute_slices(&self) -> u32 {
        Self::slices_in(&self.0).expect("checked when parsed")
    }

    fn slices_in(text: &str) -> Option<u32> {
        let (slices, rest) = text.split_once("g.")?;
        let (gigabytes, extras) = rest.split_once("gb")?;
        gigabytes.parse::<u16>().ok()?;
        let plain = |b: u8| b.is_ascii_lowercase() || b"+-.".contains(&b);
        let slices = slices.parse::<u8>().ok().filter(|slices| *slices > 0)?;
        (extras.len() <= 16 && extras.bytes().all(plain)).then_some(slices.into())
    }
}

impl FromStr for MigProfile {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lower = text.trim().to_ascii_lowercase();
        match Self::slices_in(&lower) {
            Some(_) => Ok(Self(lower.into())),
            None => {
                Err(ParseError(format!("{text:?} is not a MIG profile: write it like 1g.10gb")))
            }
        }
    }
}

/// The UUID of a GPU (`GPU-...`) or of a MIG partition (`MIG-...`).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeviceId(pub std::sync::Arc<str>);

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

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
}

impl Inventory {
    /// The devices that a replica can be given. A GPU in MIG mode offers only its partitions.
    pub fn devices(&self) -> impl Iterator<Item = Device<'_>> {
        self.gpus.iter().filter(|gpu| gpu.fault.is_none()).flat_map(|gpu| {
            let whole = gpu.mig.is_none().then_some(Device { id: &gpu.uuid, gpu, profile: None });
            let parts = gpu.partitions().iter();
            whole.into_iter().chain(parts.map(move |part| Device {
                id: &part.uuid,
                gpu,
                profile: Some(&part.profile),
            }))
        })
    }

    pub fn offers(&self, device: &DeviceId) -> bool {
        self.devices().any(|offered| offered.id == device)
    }
}

/// A whole GPU, or one partition of it.
#[derive(Clone, Copy, Debug)]
pub struct Device<'a> {
    pub id: &'a DeviceId,
    pub gpu: &'a Gpu,
    pub profile: Option<&'a MigProfile>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: DeviceId,
    pub kind: GpuType,
    /// Total less the driver's reservation.
    pub memory: Option<Memory>,
    /// Present while MIG mode is on.
    pub mig: Option<Mig>,
    /// Why this card cannot be used now.
    pub fault: Option<String>,
}

impl Gpu {
    pub fn partitions(&self) -> &[Partition] {
        self.mig.as_ref().map_or(&[], |mig| &mig.partitions)
    }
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
}

/// What one replica, or several together, hold on a host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Booking {
    pub cpu: Cpu,
    pub memory: Memory,
    pub devices: Vec<DeviceId>,
}

impl Booking {
    pub fn add(&mut self, other: &Self) {
        self.cpu.0 += other.cpu.0;
        self.memory.0 += other.memory.0;
        self.devices.extend(other.devices.iter().cloned());
    }

    pub fn remove(&mut self, other: &Self) {
        self.cpu.0 -= other.cpu.0;
        self.memory.0 -= other.memory.0;
        self.devices.retain(|device| !other.devices.contains(device));
    }

    /// The one capacity check, made by the placer, again when an entry is applied, and last by
    /// the agent.
    pub fn check_fit(&self, host: &Inventory, taken: &Self) -> Result<(), Shortage> {
        for (index, device) in self.devices.iter().enumerate() {
            if !host.offers(device) {
                return Err(Shortage::DeviceMissing(device.clone()));
            }
            if taken.devices.contains(device) || self.devices[..index].contains(device) {
                return Err(Shortage::DeviceTaken(device.clone()));
            }
        }
        if taken.cpu.0 + self.cpu.0 > host.cpu.0 {
            return Err(Shortage::Cpu);
        }
        if taken.memory.0 + self.memory.0 > host.memory.0 {
            return Err(Shortage::Memory);
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error("{0} is missing or faulty")]
    DeviceMissing(DeviceId),
    #[error("{0} is still in use")]
    DeviceTaken(DeviceId),
    #[error("too little CPU is free")]
    Cpu,
    #[error("too little memory is free")]
    Memory,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpu_types_match_in_any_spelling_but_never_by_substring() {
        let kind = |text: &str| text.parse::<GpuType>().unwrap().to_string();
        for text in ["H100-80GB", "NVIDIA H100 80GB HBM3", "NVIDIA_H100_80GB", "nvidia-h100-80gb"] {
            assert_eq!(kind(text), "h100-80gb");
        }
        assert_eq!(kind("NVIDIA_TESLA_A100"), kind("A100-SXM4-40GB"));
        assert_eq!(kind("Tesla T4"), "t4");
        assert_eq!(kind("NVIDIA L40S"), "l40s");
        assert_eq!(kind("NVIDIA GH200 480GB"), "gh200-480gb");
        assert!("nvidia".parse::<GpuType>().is_err());
    }

    #[test]
    fn mig_profiles_give_their_compute_slices() {
        assert_eq!("3G.40GB".parse::<MigProfile>().unwrap().compute_slices(), 3);
        assert_eq!("1g.24gb+me.all".parse::<MigProfile>().unwrap().compute_slices(), 1);
        for bad in ["1g", "0g.5gb", "g.10gb", "1g.10", "1g.10gb; x"] {
            assert!(bad.parse::<MigProfile>().is_err(), "{bad}");
        }
    }
}
