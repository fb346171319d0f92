//! Looking at this host: its driver, container engine, cgroups and disks.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use berth_engine::Engine;
use berth_gpu::{Monitor, Nvml};
use berth_model::units::Memory;

use super::finding::{Finding, Verdict};
use super::verdicts::{self, Disk};

/// Just longer than a [`Monitor`] takes to call a driver hung.
const DRIVER_LIMIT: Duration = Duration::from_secs(12);

/// What only an agent needs.
pub async fn check_for_replicas() -> Result<[Finding; 3]> {
    let monitor = Monitor::start(Nvml::new())?;
    monitor.wait_for_first(DRIVER_LIMIT);
    let parent = berth_supervisor::cgroup::usable_parent();
    Ok([
        verdicts::driver(&monitor.take(), nvidia_cards_on_bus()).on("driver"),
        engine().await.on("engine"),
        verdicts::cgroups(parent.as_ref().map(|it| &*it.unified), nix::unistd::geteuid().is_root())
            .on("cgroups"),
    ])
}

pub fn check_disk(dir: &Path) -> Finding {
    verdicts::disk(dir, try_disk(dir).map_err(|error| error.kind())).on("disk")
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn nvidia_cards_on_bus() -> usize {
    const NVIDIA: &str = "0x10de";
    const DISPLAY_OR_3D: &str = "0x03";
    let is_card = |device: &PathBuf| {
        let has =
            |file, code| fs::read_to_string(device.join(file)).is_ok_and(|it| it.starts_with(code));
        has("vendor", NVIDIA) && has("class", DISPLAY_OR_3D)
    };
    entries("/sys/bus/pci/devices".as_ref()).filter(is_card).count()
}

async fn engine() -> Verdict {
    let Some(socket) = berth_engine::find_socket() else {
        return Verdict::Noted(
            "found no Docker or Podman socket, so only host processes can run".into(),
        );
    };
    if !nix::unistd::geteuid().is_root() {
        return Verdict::Noted(format!("found {}; run as root to check it", socket.display()));
    }
    match (Engine::connect(&socket).await, berth_engine::check_firewall().await) {
        (Ok(engine), Ok(())) => Verdict::Passed(format!("{} at {}", engine.name, socket.display())),
        (Err(error), _) => {
            Verdict::failed(format!("{error:#}"), "start docker.service or podman.socket")
        }
        (_, Err(error)) => Verdict::failed(format!("{error:#}"), "install the nftables package"),
    }
}

fn try_disk(dir: &Path) -> io::Result<Disk> {
    // A service makes its data directory, so one that is missing is judged by where it would go.
    let dir = std::path::absolute(dir)?;
    let existing = dir.ancestors().find(|it| it.exists()).unwrap_or(&dir);
    let mut trial = tempfile::tempfile_in(existing)?;
    trial.write_all(b"berth")?;
    trial.sync_all()?;
    let space = nix::sys::statvfs::statvfs(existing)?;
    // Root can write where the service cannot, as after a restore that root ran.
    let owner = existing.metadata()?.uid();
    let is_foreign =
        |file: &PathBuf| owner != 0 && file.metadata().is_ok_and(|it| it.uid() != owner);
    Ok(Disk {
        free: Memory(space.blocks_available() * space.fragment_size()),
        foreign_file: entries(&dir).find(is_foreign).map(|file| (owner, file)),
    })
}
