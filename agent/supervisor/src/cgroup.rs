//! A replica's cgroup, used to count its CPU time and to kill all of it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{AccessFlags, access, geteuid};
use procfs::process::Process;
use serde::{Deserialize, Serialize};

/// A cgroup v2 folder with two children, `supervisor` and `model`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup(PathBuf);

/// Where this user may make cgroups, if anywhere. Root's lie outside the agent's own, so stopping
/// the agent's unit leaves them running.
pub fn usable_parent() -> Option<PathBuf> {
    let me = Process::myself().ok()?;
    let mount = me.mountinfo().ok()?.into_iter().find(|mount| mount.fs_type == "cgroup2")?;
    let writable = |dir: &Path| access(&dir.join("cgroup.procs"), AccessFlags::W_OK).is_ok();
    if geteuid().is_root() {
        let parent = mount.mount_point.join("berth");
        return (fs::create_dir_all(&parent).is_ok() && writable(&parent)).then_some(parent);
    }
    let own = me.cgroups().ok()?.into_iter().find(|group| group.hierarchy == 0)?;
    let own = mount.mount_point.join(Path::new(&own.pathname).strip_prefix(&mount.root).ok()?);
    (writable(&own) && access(&own, AccessFlags::W_OK).is_ok()).then_some(own)
}

impl Cgroup {
    pub fn named(parent: &Path, name: &str) -> Self {
        Self(parent.join(name))
    }

    /// Makes the folders, and moves the calling supervisor in.
    pub(crate) fn create_and_enter(&self) -> io::Result<()> {
        fs::create_dir_all(self.0.join("model"))?;
        fs::create_dir_all(self.0.join("supervisor"))?;
        fs::write(self.0.join("supervisor/cgroup.procs"), "0")
    }

    /// A process joins the model server's cgroup by writing `0` to this.
    pub(crate) fn model_entrance(&self) -> io::Result<File> {
        File::options().write(true).open(self.0.join("model/cgroup.procs"))
    }

    pub(crate) fn cpu_time(&self) -> Option<Duration> {
        let stat = fs::read_to_string(self.0.join("model/cpu.stat")).ok()?;
        let micros = stat.lines().find_map(|line| line.strip_prefix("usage_usec "))?;
        micros.parse().ok().map(Duration::from_micros)
    }

    pub fn processes(&self) -> Vec<i32> {
        let listed = |child: &str| fs::read_to_string(self.0.join(child).join("cgroup.procs"));
        let text = listed("model").unwrap_or_default() + &listed("supervisor").unwrap_or_default();
        // A process outside our pid namespace is listed as 0.
        text.lines().filter_map(|pid| pid.parse().ok()).filter(|pid| *pid > 0).collect()
    }

    /// Returns whether it is gone, which it cannot be while any of its processes lives.
    pub fn remove(&self) -> bool {
        for dir in [self.0.join("model"), self.0.join("supervisor"), self.0.clone()] {
            let _ = fs::remove_dir(dir);
        }
        !self.0.exists()
    }
}
