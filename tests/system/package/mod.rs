//! The Debian package, its units, and `berth doctor`.

mod machine;
mod units;
