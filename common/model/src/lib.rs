//! berth's domain: what users ask for, what the cluster has agreed on, and what members tell each
//! other. Nothing here does I/O or reads a clock.

pub mod access;
pub mod api;
pub mod assignment;
pub mod batch;
pub mod command;
pub mod control;
pub mod edit;
pub mod format;
pub mod hardware;
pub mod history;
pub mod ids;
pub mod json_inside;
pub mod limits;
pub mod machines;
pub mod project;
pub mod report;
pub mod routes;
pub mod series;
pub mod spec;
pub mod state;
pub mod units;
