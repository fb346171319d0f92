//! Tests of real berth processes.
