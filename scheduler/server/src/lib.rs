//! The scheduler: a Raft group that holds the cluster's state, the control loop that changes it,
//! and the native API.
//!
//! [`Core`] and [`consensus`] take events and the time, and return effects. The other modules drive
//! them with sockets, files and a clock.

mod api;
mod bootstrap;
mod claims;
pub mod consensus;
mod control;
mod core;
mod enrolment;
mod metrics;
mod node;
mod peers;
pub mod recovery;
mod service;
mod sessions;
mod status;
mod store;
mod subscribers;

pub use crate::bootstrap::Founding;
pub use crate::core::{Core, Effect, Event, Publication};
pub use crate::service::{Config, Scheduler};
