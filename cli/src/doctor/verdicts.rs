//! What each observation means, and the fix for it. No I/O.

use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_gpu::Readings;
use berth_model::ids::Address;
use berth_model::units::{Memory, Timestamp, count_of, show_duration};

use super::finding::Verdict::{self, Noted, Passed};

const LEAST_FREE_SPACE: Memory = Memory::gib(1);
/// Far more than a host with NTP drifts, and far less than tokens and certificates can bear.
const MOST_CLOCK_SKEW: Duration = Duration::from_secs(5);
const SET_THE_CLOCK: &str =
    "turn on time synchronization on both hosts: `timedatectl set-ntp true`";

pub fn driver(readings: &Readings, cards_on_bus: usize) -> Verdict {
    let of_cards = readings
        .gpus
        .iter()
        .filter_map(|gpu| Some(format!("{}: {}", gpu.uuid, gpu.fault.as_ref()?)));
    let faults: Vec<_> = readings.driver_fault.iter().cloned().chain(of_cards).collect();
    match (readings.gpus.len(), cards_on_bus) {
        _ if !faults.is_empty() => Verdict::failed(
            faults.join("\n"),
            "look for Xid and NVRM errors in `dmesg`, then drain this host and reboot it",
        ),
        (0, 0) => Noted("this host has no NVIDIA GPU, so it can run only CPU models".into()),
        (0, cards) => Verdict::failed(
            format!("NVML finds no GPU, but the PCI bus has {}", count_of(cards, "NVIDIA card")),
            "install the NVIDIA driver with libnvidia-ml.so.1, and check that `nvidia-smi` works",
        ),
        (gpus, _) => Passed(format!("NVML reads {}", count_of(gpus, "GPU"))),
    }
}

pub fn cgroups(parent: Option<&Path>, is_root: bool) -> Verdict {
    match parent {
        Some(parent) => Passed(format!("replicas get cgroups under {}", parent.display())),
        None if is_root => Verdict::failed(
            "no cgroup v2 hierarchy can be written, so replicas would stay in the agent's cgroup",
            "boot with systemd.unified_cgroup_hierarchy=1, or in a container mount /sys/fs/cgroup writable",
        ),
        None => {
            Noted("this user may not make cgroups; run as root to check for a root agent".into())
        }
    }
}

pub struct Disk {
    pub free: Memory,
    /// The folder's owner, and a file in it that this user does not own.
    pub foreign_file: Option<(u32, PathBuf)>,
}

/// `seen` is an error if a file could not be written there.
pub fn disk(dir: &Path, seen: Result<Disk, ErrorKind>) -> Verdict {
    let dir = dir.display();
    let make_room = format!("free {LEAST_FREE_SPACE} or more there, or move the data directory");
    match seen {
        Err(kind) => Verdict::failed(
            format!("cannot write to {dir}: {kind}"),
            match kind {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => &make_room,
                ErrorKind::PermissionDenied => "run this as root, or as the service's user",
                ErrorKind::ReadOnlyFilesystem => "look for disk errors in `dmesg`, and remount it",
                _ => "give the service a folder on a working disk",
            },
        ),
        Ok(Disk { free, .. }) if free < LEAST_FREE_SPACE => {
            Verdict::failed(format!("{dir} has only {free} free"), make_room)
        }
        Ok(Disk { foreign_file: Some((owner, file)), .. }) => Verdict::failed(
            format!("{} does not belong to the folder's owner", file.display()),
            format!("chown -R {owner} {dir}"),
        ),
        Ok(Disk { free, .. }) => Passed(format!("{dir} is writable, with {free} free")),
    }
}

pub fn scheduler(address: &Address, handshake: Result<(), String>) -> Verdict {
    let Err(error) = handshake else {
        return Passed(format!("{address} completes a QUIC handshake"));
    };
    // QUIC passes on only the text of a TLS error.
    let fix = if error.contains("expired") || error.contains("not valid yet") {
        SET_THE_CLOCK.into()
    } else if error.contains("certificate") {
        "it is another cluster's; use that cluster's configuration, or correct the address".into()
    } else {
        let Address { host, port } = address;
        format!("check that it is running, and allow UDP port {port} from this host to {host}")
    };
    Verdict::failed(format!("{address}: {error}"), fix)
}

/// A place that gateways must be able to call.
#[derive(Clone)]
pub struct Supervisor {
    pub address: Address,
    /// None for a host without replicas, where nothing listens yet.
    pub replica: Option<String>,
}

/// None if it is within reach.
pub fn supervisor(called: &Supervisor, seen: Result<(), ErrorKind>) -> Option<Verdict> {
    let Supervisor { address, replica } = called;
    let problem = match (seen.err()?, replica) {
        (ErrorKind::ConnectionRefused, None) => return None,
        (kind, None) => format!("{address}: {kind}"),
        (kind, Some(replica)) => format!("{replica} at {address}: {kind}"),
    };
    let fix = format!(
        "allow TCP to the agent's --port-range on {}; if that is not its address, set its --advertise",
        address.host
    );
    Some(Verdict::failed(problem, fix))
}

/// The scheduler read its clock at some moment of `call`, so a slow answer is not taken for skew.
pub fn clock(call: RangeInclusive<Timestamp>, theirs: Timestamp) -> Verdict {
    let (ahead, behind) = (call.start().since(theirs), theirs.since(*call.end()));
    if ahead.max(behind) <= MOST_CLOCK_SKEW {
        return Passed(format!("within {} of a scheduler's", show_duration(MOST_CLOCK_SKEW)));
    }
    let side = if ahead > behind { "ahead of" } else { "behind" };
    let skew = show_duration(ahead.max(behind));
    Verdict::failed(format!("this host is {skew} {side} a scheduler"), SET_THE_CLOCK)
}

#[cfg(test)]
mod tests;
