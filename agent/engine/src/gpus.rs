//! Giving GPUs and partitions to a container, and seeing that they arrived.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use berth_model::hardware::{Booking, DeviceId};
use serde::{Deserialize, Serialize};

use crate::{Engine, plain, run_tool};

const CDI_DIRS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];
/// Where NVIDIA's own refresh service writes. It overrides anything in /etc/cdi.
const GENERATED_SPEC: &str = "/var/run/cdi/nvidia.yaml";
const COMMON_FILES: [&str; 3] = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    None,
    /// By full CDI name.
    Cdi(Vec<String>),
    /// Through Docker's NVIDIA hook. A systemd reload revokes what only the hook granted, so the
    /// device files are named as well.
    Request {
        uuids: Vec<String>,
        files: Vec<String>,
    },
}

impl Engine {
    /// `devices` are what the booking's claims came to.
    pub async fn route_to(&self, booking: &Booking, devices: &[DeviceId]) -> Result<Route> {
        if devices.is_empty() {
            return Ok(Route::None);
        }
        let uuids: Vec<_> = devices.iter().map(ToString::to_string).collect();
        let dirs = match self.is_podman {
            true => CDI_DIRS.map(Into::into).into(),
            false => self.api.info().await.map_err(plain)?.cdi_spec_dirs.unwrap_or_default(),
        };
        let is_partition = booking.claims.iter().zip(devices).any(|(claim, id)| claim.gpu != *id);
        match (describe(&dirs, &uuids, is_partition).await, self.is_podman) {
            (Ok(()), _) => {
                Ok(Route::Cdi(uuids.iter().map(|uuid| format!("nvidia.com/gpu={uuid}")).collect()))
            }
            (Err(error), true) => Err(error.context(
                "Podman takes GPUs only through CDI, which needs the NVIDIA Container Toolkit",
            )),
            (Err(_), false) => Ok(Route::Request { uuids, files: device_files(booking) }),
        }
    }
}

/// Makes sure that a CDI spec in `dirs` describes the devices as they are now. A partition can be
/// made again under its old UUID with other device files, so no earlier spec will do for one.
async fn describe(dirs: &[String], uuids: &[String], is_partition: bool) -> Result<()> {
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    anyhow::ensure!(!dirs.is_empty(), "the engine does not use CDI");
    let _turn = ONE_AT_A_TIME.lock().await;
    let are_named = || {
        let files = dirs.iter().flat_map(|dir| entries(dir.as_ref()).unwrap_or_default());
        let specs: String = files.filter_map(|file| fs::read_to_string(file).ok()).collect();
        uuids.iter().all(|uuid| specs.contains(uuid))
    };
    if is_partition || !are_named() {
        run_tool("nvidia-ctk", &["cdi", "generate", "--output", GENERATED_SPEC]).await?;
        if !are_named() {
            bail!("`nvidia-ctk cdi generate` did not describe {}", uuids.join(" and "));
        }
    }
    Ok(())
}

fn entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
}

fn device_files(booking: &Booking) -> Vec<String> {
    let cards = entries("/proc/driver/nvidia/gpus".as_ref()).unwrap_or_default();
    let facts = cards.iter().filter_map(|card| fs::read_to_string(card.join("information")).ok());
    let own = facts.filter_map(|facts| {
        let (uuid, file) = card_file(&facts)?;
        booking.claims.iter().any(|claim| *claim.gpu.0 == *uuid).then_some(file)
    });
    let files = own.chain(COMMON_FILES.map(Into::into));
    files.filter(|file| Path::new(file).exists()).collect()
}

/// A card's minor number is neither its NVML index nor its CUDA one.
fn card_file(facts: &str) -> Option<(&str, String)> {
    let fact = |name| facts.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    Some((
        fact("GPU UUID:")?,
        format!("/dev/nvidia{}", fact("Device Minor:")?.parse::<u32>().ok()?),
    ))
}

/// How many cards have a device file in the container that `pid` is in.
pub fn cards_seen_by(pid: u32) -> io::Result<usize> {
    let is_card = |file: &&PathBuf| {
        let number = file.file_name().and_then(|name| name.to_str()?.strip_prefix("nvidia"));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    Ok(entries(format!("/proc/{pid}/root/dev").as_ref())?.iter().filter(is_card).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cards_device_file_comes_from_its_minor_number() {
        let facts = "Model: \t\t NVIDIA H100\nGPU UUID: \t GPU-ab\nDevice Minor: \t 6\n";
        assert_eq!(card_file(facts), Some(("GPU-ab", "/dev/nvidia6".into())));
        assert_eq!(card_file("GPU UUID: GPU-ab\n"), None);
    }
}
