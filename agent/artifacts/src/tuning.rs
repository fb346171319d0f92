//! Sizes and timings, which tests shrink.

use std::time::Duration;

use rustls::RootCertStore;

#[derive(Clone, Copy)]
pub struct Tuning {
    /// A ranged read, and the most that one connection loses when the agent is killed.
    pub piece_bytes: u64,
    /// Reads at once for one artifact.
    pub workers: usize,
    /// How long a source may send nothing.
    pub stall: Duration,
    /// How long a source has for its first answer, when there is a copy to fall back on.
    pub first_answer: Duration,
    /// Before the first retry. Each later one waits twice as long.
    pub backoff: Duration,
    /// In a row, without a byte gained.
    pub retries: u32,
    pub checkpoint_every: Duration,
    pub trusted: fn() -> RootCertStore,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            piece_bytes: 32 << 20,
            workers: 16,
            stall: Duration::from_secs(30),
            first_answer: Duration::from_secs(5),
            backoff: Duration::from_millis(250),
            retries: 4,
            checkpoint_every: Duration::from_millis(500),
            trusted: berth_web::system_roots,
        }
    }
}

impl Tuning {
    /// Waits before another try, or returns false if there have been enough.
    pub async fn back_off(&self, failures: &mut u32) -> bool {
        if *failures >= self.retries {
            return false;
        }
        tokio::time::sleep(self.backoff * (1 << *failures)).await;
        *failures += 1;
        true
    }
}
