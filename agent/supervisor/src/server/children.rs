//! This process's children. It inherits orphans, so it must reap every one, whoever waits for it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::process::Command;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

use crate::process_tree;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Status(i32),
    /// nix has no name for some.
    Signal(Option<Signal>),
}

impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Status(code) => write!(f, "exited with status {code}"),
            Self::Signal(Some(signal)) => write!(f, "was killed by {signal}"),
            Self::Signal(None) => f.write_str("was killed by a signal"),
        }
    }
}

/// The children that somebody awaits, each with its ending once it has one.
#[derive(Default)]
pub struct Children(RefCell<BTreeMap<Pid, Option<Ending>>>);

impl Children {
    /// The command must lead a process group.
    pub fn spawn(&self, mut command: Command) -> io::Result<Pid> {
        let pid = Pid::from_raw(command.spawn()?.id() as i32);
        self.0.borrow_mut().insert(pid, None);
        Ok(pid)
    }

    /// Cancel-safe.
    pub async fn ending(&self, child: Pid) -> Ending {
        self.until(|_| self.0.borrow()[&child]).await
    }

    /// Only while the leader is unreaped is its pid certain to be ours.
    pub fn signal_group(&self, leader: Pid, signal: Signal) {
        if self.0.borrow().get(&leader) == Some(&None) {
            let _ = killpg(leader, signal);
        }
    }

    pub fn kill_and_forget(&self, leader: Pid) {
        self.signal_group(leader, Signal::SIGKILL);
        self.0.borrow_mut().remove(&leader);
    }

    pub fn signal_all(&self, signal: Signal) {
        for child in process_tree::own_children() {
            let _ = kill(Pid::from_raw(child), signal);
        }
    }

    pub async fn none_left(&self) {
        self.until(|any_left| (!any_left).then_some(())).await;
    }

    /// Each round's orphans are the next round's children.
    pub async fn kill_all(&self) {
        loop {
            self.signal_all(Signal::SIGKILL);
            if tokio::time::timeout(Duration::from_millis(20), self.none_left()).await.is_ok() {
                return;
            }
        }
    }

    async fn until<T>(&self, look: impl Fn(bool) -> Option<T>) -> T {
        let mut deaths = signal(SignalKind::child()).expect("SIGCHLD can be caught");
        loop {
            if let Some(found) = look(self.reap()) {
                return found;
            }
            deaths.recv().await;
        }
    }

    /// Returns whether any child remains.
    fn reap(&self) -> bool {
        let mut awaited = self.0.borrow_mut();
        loop {
            let (pid, ending) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) => (pid, Ending::Status(code)),
                Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, Ending::Signal(Some(signal))),
                // A child was reaped, but nix tells neither its pid nor a signal that it cannot name.
                Err(Errno::EINVAL) => {
                    let gone = awaited.iter_mut().filter(|(pid, _)| kill(**pid, None).is_err());
                    gone.for_each(|(_, ending)| *ending = ending.or(Some(Ending::Signal(None))));
                    continue;
                }
                Err(Errno::ECHILD) => return false,
                Ok(_) | Err(_) => return true,
            };
            awaited.entry(pid).and_modify(|known| *known = known.or(Some(ending)));
        }
    }
}
