//! The rules, each tried on a fleet whose agents do at once as they are told.

mod deploying;
mod fleet;
mod hosts;
mod placing;
mod scaling;
