//! The learner in charge of a simulated deployment.

mod any_input;
mod budget;
mod capacity;
mod memory;
mod quiet;
mod surges;
mod world;

use std::time::Duration;

use berth_adaptive::Goal;

use world::{Server, World};

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// At most 1% of requests may wait over a second.
fn goal(slots: Option<u32>, startup: u64) -> Goal {
    let (wait, startup) = (Duration::from_secs(1), Duration::from_secs(startup));
    Goal { late: 0.01, wait, slots, startup, min: 1, max: 100 }
}

/// Replicas of 4 slots that serve 4 requests a second.
fn small_world(startup: u64, seed: u64) -> World {
    World::new(goal(Some(4), startup), Server::Workers(4), 1.0, seed)
}

/// A rate that swings by 30% around `mean`, once an hour.
fn wave(mean: f64) -> impl Fn(u64) -> f64 {
    move |second| mean * (1.0 + 0.3 * (std::f64::consts::TAU * second as f64 / HOUR as f64).sin())
}

/// A rate that jumps every half minute, by up to 40% around `mean`.
fn rough(mean: f64) -> impl Fn(u64) -> f64 {
    move |second| mean * (0.6 + 0.8 * fastrand::Rng::with_seed(second / 30).f64())
}
