//! A replica's cgroups, which count its CPU time, limit it, and let all of it be killed.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_model::limits::CPU_PERIOD_MICROS;
use berth_model::spec::Resources;
use nix::unistd::{AccessFlags, access, geteuid};
use procfs::process::Process;
use serde::{Deserialize, Serialize};

use crate::counters::{CpuClock, KillCount, folder_of, mount_of};

/// A place in each hierarchy that berth uses.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup {
    /// In version 2. A replica's has two children, `supervisor` and `model`.
    pub unified: PathBuf,
    /// On a hybrid host, where these controllers are in version 1.
    legacy_cpu: Option<PathBuf>,
    legacy_memory: Option<PathBuf>,
}

/// Where this user may make cgroups, if anywhere. Root's lie outside the agent's own, so stopping
/// the agent's unit leaves them running.
pub fn usable_parent() -> Option<Cgroup> {
    let writable = |dir: &Path| access(&dir.join("cgroup.procs"), AccessFlags::W_OK).is_ok();
    if geteuid().is_root() {
        let at_top = |controller| {
            let parent = mount_of(controller)?.mount_point.join("berth");
            (fs::create_dir_all(&parent).is_ok() && writable(&parent)).then_some(parent)
        };
        let (legacy_cpu, legacy_memory) = (at_top(Some("cpu")), at_top(Some("memory")));
        return Some(Cgroup { unified: at_top(None)?, legacy_cpu, legacy_memory });
    }
    let own = folder_of(&Process::myself().ok()?, None)?;
    let is_usable = writable(&own) && access(&own, AccessFlags::W_OK).is_ok();
    is_usable.then_some(Cgroup { unified: own, legacy_cpu: None, legacy_memory: None })
}

impl Cgroup {
    pub fn child(&self, name: &str) -> Self {
        let below = |parent: &Option<PathBuf>| parent.as_ref().map(|parent| parent.join(name));
        Self {
            unified: self.unified.join(name),
            legacy_cpu: below(&self.legacy_cpu),
            legacy_memory: below(&self.legacy_memory),
        }
    }

    fn model(&self) -> PathBuf {
        self.unified.join("model")
    }

    fn legacy(&self) -> impl Iterator<Item = &PathBuf> {
        self.legacy_cpu.iter().chain(&self.legacy_memory)
    }

    /// Makes the folders, and moves the calling supervisor in.
    pub(crate) fn create_and_enter(&self) -> io::Result<()> {
        fs::create_dir_all(self.model())?;
        fs::create_dir_all(self.unified.join("supervisor"))?;
        fs::write(self.unified.join("supervisor/cgroup.procs"), "0")
    }

    /// Applies the stated figures to a host process.
    pub(crate) fn limit(&self, stated: &Resources) -> io::Result<()> {
        // Made even without a limit, since it counts the kills of a host that is out of memory.
        let counted = self.controlled_by("memory", &self.legacy_memory);
        if let Some(memory) = stated.memory {
            let (dir, bytes) = (counted?, memory.0.to_string());
            let (limit, best_effort) = match self.legacy_memory {
                Some(_) => {
                    ("memory.limit_in_bytes", vec![("memory.memsw.limit_in_bytes", &*bytes)])
                }
                None => ("memory.max", vec![("memory.swap.max", "0"), ("memory.oom.group", "1")]),
            };
            fs::write(dir.join(limit), &bytes)?;
            // A kernel without swap accounting has no such file.
            best_effort
                .into_iter()
                .for_each(|(file, value)| drop(fs::write(dir.join(file), value)));
        }
        let Some(quota) = stated.cpu.map(|cpu| cpu.quota_micros()) else { return Ok(()) };
        let dir = self.controlled_by("cpu", &self.legacy_cpu)?;
        match self.legacy_cpu {
            // The period is already the kernel's default.
            Some(_) => fs::write(dir.join("cpu.cfs_quota_us"), quota.to_string()),
            None => fs::write(dir.join("cpu.max"), format!("{quota} {CPU_PERIOD_MICROS}")),
        }
    }

    /// The model server's folder for a controller. Version 2 hands one down level by level.
    fn controlled_by(&self, controller: &str, legacy: &Option<PathBuf>) -> io::Result<PathBuf> {
        if let Some(dir) = legacy {
            return fs::create_dir_all(dir).map(|()| dir.clone());
        }
        let hand_down =
            |dir: &Path| fs::write(dir.join("cgroup.subtree_control"), format!("+{controller}"));
        if geteuid().is_root() {
            // The top, and then berth's folder in it. Either may have it already.
            let above: Vec<_> = self.unified.ancestors().skip(1).take(2).collect();
            above.into_iter().rev().for_each(|dir| drop(hand_down(dir)));
        }
        hand_down(&self.unified).map(|()| self.model())
    }

    /// A process joins the model server's cgroups by writing `0` to each of these.
    pub(crate) fn model_entrances(&self) -> io::Result<Vec<File>> {
        let dirs = self.legacy().filter(|dir| dir.exists()).cloned().chain([self.model()]);
        dirs.map(|dir| File::options().write(true).open(dir.join("cgroup.procs"))).collect()
    }

    pub(crate) fn cpu_time(&self) -> Option<Duration> {
        CpuClock::Unified(self.model()).read()
    }

    /// How many of its processes the kernel has killed for memory.
    pub(crate) fn memory_kills(&self) -> Option<u64> {
        self.legacy_memory
            .as_deref()
            .map_or(KillCount::unified(&self.model()), KillCount::legacy)
            .read()
    }

    pub fn processes(&self) -> Vec<i32> {
        let listed =
            |child: &str| fs::read_to_string(self.unified.join(child).join("cgroup.procs"));
        let text = listed("model").unwrap_or_default() + &listed("supervisor").unwrap_or_default();
        // A process outside our pid namespace is listed as 0.
        text.lines().filter_map(|pid| pid.parse().ok()).filter(|pid| *pid > 0).collect()
    }

    /// Returns whether it is gone, which it cannot be while any of its processes lives.
    pub fn remove(&self) -> bool {
        let unified = [self.model(), self.unified.join("supervisor"), self.unified.clone()];
        for dir in unified.iter().chain(self.legacy()) {
            let _ = fs::remove_dir(dir);
        }
        !self.unified.exists()
    }
}
