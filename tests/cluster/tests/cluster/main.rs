//! Real `berth` processes on loopback, driven as a user would drive them.

mod access;
mod deploying;
mod failover;
#[path = "../harness/mod.rs"]
mod harness;
mod input;
mod placing;
mod replicas;
mod scaling;
mod serving;
