//! Raft, the control loop and the native API.
