//! The processes below this one. As a subreaper it is the ancestor of all that a replica starts.

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use procfs::process::Process;

pub fn own_children() -> Vec<i32> {
    Process::myself().map(|me| children(&me)).unwrap_or_default()
}

fn children(process: &Process) -> Vec<i32> {
    let threads = process.tasks().into_iter().flatten().flatten();
    threads.flat_map(|thread| thread.children().unwrap_or_default()).map(|pid| pid as i32).collect()
}

/// CPU time of every descendant, living or reaped. Parents are read before their children, so one
/// that is reaped meanwhile is missed until the next call, and never counted twice.
pub fn cpu_time() -> Option<Duration> {
    let reaped = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
    let reaped_micros = (reaped.user_time() + reaped.system_time()).num_microseconds() as u64;
    let mut unread = own_children();
    if unread.is_empty() {
        return None;
    }
    let mut ticks = 0;
    while let Some(pid) = unread.pop() {
        let Ok(process) = Process::new(pid) else { continue };
        let Ok(stat) = process.stat() else { continue };
        ticks += stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64;
        unread.extend(children(&process));
    }
    Some(Duration::from_micros(reaped_micros + ticks * 1_000_000 / procfs::ticks_per_second()))
}
