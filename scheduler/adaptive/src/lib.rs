//! The adaptive scaling policy: it learns what a replica can serve, forecasts demand one start-up
//! ahead, and runs the cheapest fleet that keeps a budget of late requests.
//!
//! It is pure: no I/O, clock or randomness. `docs/adaptive.md` has the method and its limits.

mod advice;
mod backlog;
mod budget;
mod capacity;
mod checkpoint;
mod demand;
mod forecast;
mod horizon;
mod imbalance;
mod inputs;
mod learner;
mod market;
mod mean;
mod outlook;
mod plans;
mod regression;
mod replica;
mod season;
mod shape;
mod surges;
mod tail;
mod throughput;
mod traffic;

pub use advice::{Advice, Cause};
pub use inputs::{Fleet, Goal, Second};
pub use learner::Learner;

const MINUTE: f64 = 60.0;
const HOUR: f64 = 60.0 * MINUTE;
const DAY: f64 = 24.0 * HOUR;
