//! A container's first process. The kernel ends all of the others before it is seen to exit.

use std::os::fd::OwnedFd;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, killpg};
use procfs::process::Process;
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::counters::{CpuClock, KillCount};

pub struct FirstProcess {
    pub pid: u32,
    pub process: Process,
    pub cpu: Option<CpuClock>,
    pub memory_kills: Option<KillCount>,
    handle: AsyncFd<OwnedFd>,
}

impl FirstProcess {
    /// `None` if it has exited.
    pub fn find(pid: u32) -> Result<Option<Self>> {
        let opened = Pid::from_raw(pid as i32).map(|pid| pidfd_open(pid, PidfdFlags::empty()));
        let (handle, process) = match (opened, Process::new(pid as i32)) {
            (None | Some(Err(rustix::io::Errno::SRCH)), _) | (_, Err(_)) => return Ok(None),
            (Some(opened), Ok(process)) => (opened?, process),
        };
        let numbers = process.status().ok().and_then(|status| status.nspid);
        ensure!(
            numbers.is_none_or(|numbers| numbers.last() == Some(&1)),
            "its container's process cannot be found; run the agent in the engine's pid namespace"
        );
        #[allow(unsafe_code)]
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as the `AsyncFd` owns it.
        let handle = unsafe { AsyncFd::register_with_interest(handle, Interest::READABLE) };
        let handle = handle.map_err(std::io::Error::from)?;
        Ok(Some(Self {
            pid,
            process,
            cpu: CpuClock::of(pid),
            memory_kills: KillCount::of(pid),
            handle,
        }))
    }

    pub async fn ended(&self) {
        let _ = self.handle.readable().await;
    }

    /// The kernel drops a signal that such a process has no handler for.
    pub fn heeds(&self, signal: Signal) -> bool {
        let bit = 1 << (signal as u32 - 1);
        self.process.status().is_ok_and(|status| (status.sigcgt | status.sigblk) & bit != 0)
    }

    /// Returns whether that was allowed, which takes root.
    pub fn signal(&self, signal: Signal) -> bool {
        let signal = rustix::process::Signal::from_named_raw(signal as i32);
        signal.is_some_and(|signal| {
            pidfd_send_signal(&self.handle, signal) != Err(rustix::io::Errno::PERM)
        })
    }

    /// Kills the process group of `pid`, if that is in this container. Returns whether it did.
    pub fn kill_group_inside(&self, pid: u32) -> bool {
        let namespace = |pid: u32| std::fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
        namespace(pid).is_some_and(|its| Some(its) == namespace(self.pid))
            && killpg(nix::unistd::Pid::from_raw(pid as i32), Signal::SIGKILL).is_ok()
    }
}

/// Docker gives a name, with or without `SIG`, and Podman a number.
pub fn stop_signal(named: Option<&str>) -> Signal {
    let parse = |name: &str| match name.parse::<i32>() {
        Ok(number) => Signal::try_from(number).ok(),
        Err(_) => format!("SIG{}", name.to_uppercase().trim_start_matches("SIG")).parse().ok(),
    };
    named.and_then(parse).unwrap_or(Signal::SIGTERM)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_signal_is_read_in_each_engines_spelling() {
        assert_eq!(["2", "SIGINT", "int"].map(|name| stop_signal(Some(name))), [Signal::SIGINT; 3]);
        assert_eq!([stop_signal(None), stop_signal(Some(""))], [Signal::SIGTERM; 2]);
    }
}
