//! HTTP serving and forwarding, shared by the gateway and the supervisor.

pub mod body;
pub mod headers;
pub mod hop;
pub mod inference;
pub mod serve;
