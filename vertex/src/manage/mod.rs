//! Models, endpoints, deployments and their operations. Only `calls` waits for anything: the rest
//! are functions from a request and the state to an edit, or from the state to a reply.

pub(crate) mod calls;
pub mod container;
mod deploys;
mod endpoints;
mod environment;
mod filter;
pub mod listing;
pub mod machines;
mod metrics;
mod models;
mod mutations;
mod probes;
pub(crate) mod receipts;
pub mod resources;
mod scaling;
#[cfg(test)]
mod tests;
pub mod values;
mod view;
pub mod violations;

pub use self::calls::endpoints::*;
pub use self::calls::models::*;
pub use self::calls::operations::*;
