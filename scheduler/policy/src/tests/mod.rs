//! The rules, each tried on a fleet whose agents do at once as they are told.

mod adaptive;
mod backlogs;
mod concurrency;
mod containers;
mod deploying;
mod edits;
mod faults;
mod fleet;
mod hints;
mod hosts;
mod jobs;
mod machines;
mod offers;
mod placing;
mod prediction;
mod projects;
mod quotas;
mod requests;
mod scaling;
mod schedules;
mod setbacks;
mod sharing;
mod slicing;
mod topology;
mod upgrades;
mod zero;
