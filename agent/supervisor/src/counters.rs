//! Finding a process's cgroups, and reading what they count.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs::process::{MountInfo, Process};

/// Version 1's mount for a controller, or else version 2's.
pub fn mount_of(controller: Option<&str>) -> Option<MountInfo> {
    Process::myself().ok()?.mountinfo().ok()?.into_iter().rfind(|mount| match controller {
        Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
        None => mount.fs_type == "cgroup2",
    })
}

pub fn folder_of(process: &Process, controller: Option<&str>) -> Option<PathBuf> {
    let group = process.cgroups().ok()?.into_iter().find(|group| match controller {
        Some(name) => group.controllers.iter().any(|each| each == name),
        None => group.hierarchy == 0,
    })?;
    let mount = mount_of(controller)?;
    Some(mount.mount_point.join(Path::new(&group.pathname).strip_prefix(&mount.root).ok()?))
}

/// The folder in which `controller` counts a container, and whether that is in version 1. One
/// that shares our cgroup has no count of its own.
fn own_folder(pid: u32, controller: &str) -> Option<(PathBuf, bool)> {
    let legacy = mount_of(Some(controller)).map(|_| controller);
    let folder = folder_of(&Process::new(pid as i32).ok()?, legacy)?;
    let is_ours = folder_of(&Process::myself().ok()?, legacy).is_some_and(|ours| ours == folder);
    (!is_ours).then_some((folder, legacy.is_some()))
}

fn figure(file: &Path, label: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label)?.parse().ok())
}

/// The cgroup folder that counts some processes' CPU time.
pub enum CpuClock {
    Legacy(PathBuf),
    Unified(PathBuf),
}

impl CpuClock {
    pub fn of(pid: u32) -> Option<Self> {
        let (dir, is_legacy) = own_folder(pid, "cpuacct")?;
        Some(if is_legacy { Self::Legacy(dir) } else { Self::Unified(dir) })
    }

    pub fn read(&self) -> Option<Duration> {
        match self {
            Self::Legacy(dir) => figure(&dir.join("cpuacct.usage"), "").map(Duration::from_nanos),
            Self::Unified(dir) => {
                figure(&dir.join("cpu.stat"), "usage_usec ").map(Duration::from_micros)
            }
        }
    }
}

/// The file that counts the processes which the kernel has killed for memory.
pub struct KillCount(PathBuf);

impl KillCount {
    pub fn legacy(dir: &Path) -> Self {
        Self(dir.join("memory.oom_control"))
    }

    pub fn unified(dir: &Path) -> Self {
        Self(dir.join("memory.events"))
    }

    pub fn of(pid: u32) -> Option<Self> {
        let (dir, is_legacy) = own_folder(pid, "memory")?;
        Some(if is_legacy { Self::legacy(&dir) } else { Self::unified(&dir) })
    }

    pub fn of_host() -> Self {
        Self("/proc/vmstat".into())
    }

    pub fn read(&self) -> Option<u64> {
        figure(&self.0, "oom_kill ")
    }
}
