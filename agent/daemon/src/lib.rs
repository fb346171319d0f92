//! The agent: reads its host, reports to every scheduler, and converges on its assignments.

mod gpus;
mod host;
mod hosting;
mod leftovers;
mod prepare;
pub mod reconciler;
mod runtime;
mod service;
mod usage;

pub use berth_supervisor::protocol::Order;
pub use gpus::GpuChoice;
pub use hosting::{AllowedPath, EngineChoice, Hosting};
pub use runtime::kill_replicas;
pub use service::{Agent, Config};
