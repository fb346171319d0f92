//! Vertex AI's prediction API: REST and gRPC, `v1` and `v1beta1`, from one schema.

pub mod call;
pub mod error;
pub mod jobs;
pub mod manage;
pub mod names;
pub mod pb;
pub mod schema;
