//! Requests to stop.

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
    hang_up: Option<Signal>,
}

impl StopSignals {
    /// Until this is called, the signals end the process at once.
    pub fn catch() -> Result<Self> {
        // Under `nohup` it is ignored, and must stay so.
        let ignored = procfs::process::Process::myself()?.status()?.sigign;
        let heeds_hang_up = ignored & (1 << (nix::libc::SIGHUP - 1)) == 0;
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hang_up: heeds_hang_up.then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => {}
        }
    }
}
