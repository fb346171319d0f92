//! Starting clusters, and waiting on them.

#![allow(dead_code, unused_imports, reason = "each of the two test binaries uses a part")]

mod cluster;
mod grpc;
mod http;
mod network;
mod sandbox;
mod vertex;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use self::cluster::{Berth, Cluster, Dev, counts, last_resize, pids};
pub use self::http::{Caller, Traffic};
pub use self::network::{Network, assert_isolated};
pub use self::sandbox::{Output, Sandbox, Service, is_running, signal};
pub use self::vertex::{PARENT, Vertex, assert_refused};

/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Looks until `holds`, and returns what it saw.
pub async fn until<T: Debug>(
    what: &str,
    mut look: impl AsyncFnMut() -> T,
    holds: impl Fn(&T) -> bool,
) -> T {
    let started = Instant::now();
    loop {
        let seen = look().await;
        if holds(&seen) {
            return seen;
        }
        assert!(started.elapsed() < PATIENCE, "never saw that {what}; last saw {seen:#?}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub async fn until_true(what: &str, holds: impl Fn() -> bool) {
    until(what, async || holds(), |held| *held).await;
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
