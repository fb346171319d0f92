//! REST and gRPC. Both turn a request into the same checked message.

pub mod arrival;
pub mod encoded;
pub mod entries;
pub mod fields;
pub mod grpc;
pub mod json;
pub mod methods;
pub mod rest;
#[cfg(test)]
mod tests;
pub mod upload;
