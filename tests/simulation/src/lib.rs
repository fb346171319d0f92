//! A whole cluster in memory, replayable from a seed.
//!
//! The scheduler's core, the agent's reconciler and the gateway's route table are the real ones.
//! Only what drives them is faked: sockets, disks, clocks and processes.
//!
//! ```sh
//! cargo test -p berth-simulation                                       # seeds 0..200
//! BERTH_SEEDS=200..20000 cargo test -p berth-simulation random_faults  # a long run
//! BERTH_SEEDS=17 BERTH_TRACE=1 cargo test -p berth-simulation random_faults  # with every event
//! ```

mod bugs;
mod chaos;
mod checks;
mod clock;
mod disk;
mod drivers;
mod enrolment;
mod env;
mod faults;
mod hardware;
mod network;
mod operator;
mod process;
mod tally;
mod workload;
mod world;

pub use bugs::Bug;
pub use chaos::{run_with_faults, sweep};
pub use checks::{Check, Violation};
pub use env::Setup;
pub use faults::Fault;
pub use network::Weather;
pub use tally::{Happening, Tally};
pub use workload::{Program, Service};
pub use world::World;

#[cfg(test)]
mod tests;
