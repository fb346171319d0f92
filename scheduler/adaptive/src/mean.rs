//! A moving average that is right from its first sample.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mean {
    pub value: f64,
    /// How many samples stand behind the value, at most the memory.
    pub samples: f64,
}

impl Mean {
    /// The plain mean of the first `memory` samples, and an exponential one from then on.
    pub fn add(&mut self, sample: f64, memory: f64) {
        self.samples = (self.samples + 1.0).min(memory).max(1.0);
        self.value += (sample - self.value) / self.samples;
    }
}
