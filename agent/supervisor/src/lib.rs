//! The process beside each replica.
