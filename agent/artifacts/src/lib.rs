//! A host's cache of model files. A source lists what an address holds, the listing picks an entry,
//! and a transfer fills the entry if it is not complete. Batch jobs reach their files the same way.

mod cache;
mod entry;
mod failure;
mod http;
mod index;
mod listing;
mod room;
mod sources;
#[cfg(test)]
mod tests;
mod transfer;
mod tuning;

use std::path::PathBuf;

use berth_model::access::Secret;
use berth_model::units::Memory;

pub use crate::cache::{Cache, Held};
pub use crate::failure::Failure;
pub use crate::sources::storage::{Object, Storage, Store, Writer};

/// What the host's operator allows.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// By default, half of the disk.
    pub capacity: Option<Memory>,
    /// A `file://` address must resolve under one of these.
    pub roots: Vec<PathBuf>,
    /// Each `HOST:PORT` that may be reached without TLS.
    pub plain_http: Vec<String>,
    /// Allows any path, and plain HTTP to any host.
    pub unrestricted: bool,
    /// Lets an artifact without credentials use the agent's environment and instance metadata.
    pub host_identity: bool,
}

/// What a project fetches with.
#[derive(Clone, Copy)]
pub enum Credentials<'a> {
    None,
    Secret(&'a Secret),
    /// An admin allows it for this project and address, whatever [`Rules::host_identity`] says.
    HostIdentity,
}

impl<'a> From<Option<&'a Secret>> for Credentials<'a> {
    fn from(secret: Option<&'a Secret>) -> Self {
        secret.map_or(Self::None, Self::Secret)
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub done: u64,
    pub total: Option<u64>,
}

/// Runs disk work off the async threads. It runs to its end even if the caller is cancelled.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work).await).await
}

async fn joined<T>(outcome: Result<T, tokio::task::JoinError>) -> T {
    match outcome.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
