//! Vertex AI's prediction API: REST and gRPC, `v1` and `v1beta1`, from one schema.

pub mod call;
mod dedicated;
pub mod error;
pub mod jobs;
pub mod manage;
pub mod names;
pub mod pb;
mod predict;
pub mod schema;
mod service;
mod transport;

pub use dedicated::Port;
pub use service::Vertex;
