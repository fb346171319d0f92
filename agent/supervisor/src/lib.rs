//! The process beside each replica. It starts and restarts the model server, keeps its log, probes
//! its health, measures it, and is the only way in to it. It outlives the agent that launched it.

mod admission;
pub mod cgroup;
mod control;
mod counters;
mod front;
mod get;
mod health;
mod keeper;
pub mod log;

mod process_tree;
mod progress;
pub mod protocol;
mod redaction;
mod scrape;
mod server;
mod stall;
mod upstream;
mod usage;
mod watcher;

use std::path::Path;

use anyhow::{Context, Result};
use berth_wire::disk::Record;
use tokio::sync::watch;

use crate::keeper::Keeper;
use crate::protocol::{Launch, Status};

/// Supervises the replica whose [`Launch`] is in `dir`, until it is told to stop and nothing of it
/// is left. Standard input is the listening control socket.
pub fn run(dir: &Path) -> Result<()> {
    let launch = Launch::load(dir)?.context("the replica has no launch record")?;
    // Leaves the agent's terminal, with its Ctrl-C, out of the reach of both of us.
    nix::unistd::setsid().context("only an agent can start a supervisor")?;
    // Orphans become our children, so a server that daemonizes is still counted and stopped.
    nix::sys::prctl::set_child_subreaper(true)?;
    let record = std::fs::File::open(dir.join(Launch::FILE))?;
    // One thread: the model server is tied to the life of the thread that starts it.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let status = watch::Sender::new(Status::default());
        let heard = control::listen(record, status.subscribe(), &launch)?;
        Keeper::new(dir, &launch, status, heard).run().await;
        Ok(())
    })
}
