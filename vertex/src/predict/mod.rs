//! Online prediction. It needs only the gateway, so it outlives the schedulers.

mod answers;
mod describe;
mod instances;
mod raw;
mod relay;
mod target;
#[cfg(test)]
mod tests;
mod values;

pub use describe::{describe, with_models};
pub use instances::predict;
pub use raw::{Invoked, invoke, raw};
pub use values::AsJson;

/// Of a request, and of an answer that is not passed on as it comes.
const PAYLOAD_BYTES: usize = 10 << 20;
