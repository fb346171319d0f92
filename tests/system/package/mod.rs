//! The Debian package, its units, and `berth doctor`.

mod doctor;
mod machine;
mod units;
