//! What the kernel says about the processes that a driver lists.

use procfs::process::Process;

/// Reused pids could make a loop of parents.
const DEEPEST_TREE: usize = 256;

fn stat(pid: u32) -> Option<procfs::process::Stat> {
    Process::new(pid.try_into().ok()?).ok()?.stat().ok()
}

/// The process itself, its parent, and so on up.
pub fn lineage(pid: u32) -> Vec<u32> {
    let parent = |pid: &u32| u32::try_from(stat(*pid)?.ppid).ok().filter(|parent| *parent != 0);
    std::iter::successors(Some(pid), parent).take(DEEPEST_TREE).collect()
}

pub fn exists(pid: u32) -> bool {
    stat(pid).is_some()
}

pub fn name(pid: u32) -> Option<String> {
    Some(stat(pid)?.comm)
}
