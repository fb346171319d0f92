//! The time that drivers hand to pure code.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use berth_model::units::Timestamp;

/// The wall clock as it stood at first use, advanced by the monotonic clock, so that setting the
/// system time cannot expire a heartbeat or a scaling window.
pub fn steady_now() -> Timestamp {
    static START: LazyLock<(Timestamp, Instant)> = LazyLock::new(|| (wall_now(), Instant::now()));
    START.0 + START.1.elapsed()
}

/// For times that other hosts judge, such as a certificate's.
pub fn wall_now() -> Timestamp {
    Timestamp(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
