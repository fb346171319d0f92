//! How cards, MIG profiles and devices are named.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ids::{Name, ParseError, checked_text};

checked_text! {
    /// A kind of card in berth's spelling, such as `h100-80gb`. Parsing also takes the names that
    /// NVML, Vertex AI and GKE use, in any letter case.
    GpuType
}

impl GpuType {
    /// The cluster version from which every scheduler takes this name for the same cards.
    pub fn since_version(&self) -> u32 {
        // Before it, these went by NVML's longer names.
        if ["p100", "v100"].contains(&self.as_str()) { 3 } else { 1 }
    }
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
            // An A3 Mega has other network cards, and the same GPUs.
            "h100" | "h100-80gb-hbm3" | "h100-pcie" | "h100-mega-80gb" => "h100-80gb",
            "p100-pcie-16gb" | "p100-sxm2-16gb" => "p100",
            "v100-pcie-16gb" | "v100-sxm2-16gb" => "v100",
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
