//! The rules, each tried on a fleet whose agents do at once as they are told.

mod containers;
mod deploying;
mod faults;
mod fleet;
mod hosts;
mod offers;
mod placing;
mod scaling;
mod setbacks;
mod sharing;
mod slicing;
mod topology;
