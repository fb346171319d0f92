//! A host's part in batch jobs: surveying the input, predicting shards of it on the host's own
//! replicas, and publishing the output.

mod csv;
mod files;
mod instances;
mod link;
mod plan;
mod predictor;
mod publish;
mod records;
mod shard;
mod survey;
#[cfg(test)]
mod tests;
mod workshop;

use berth_model::batch::Fault;

pub use crate::workshop::Workshop;

/// Why a task failed.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Trouble(Fault, String);

type Result<T> = std::result::Result<T, Trouble>;

/// The start of a text that a user or a model wrote, safe for a message.
fn excerpt(text: &[u8]) -> String {
    const BYTES: usize = 300;
    let start = String::from_utf8_lossy(&text[..text.len().min(BYTES)]);
    let start = start.trim().replace(char::is_control, " ");
    if text.len() > BYTES { start + "..." } else { start }
}
