//! How berth's members identify themselves, talk to each other and keep small records on disk.

pub mod authority;
pub mod cipher;
pub mod clock;
pub mod codec;
pub mod credentials;
pub mod disk;
pub mod enrol;
pub mod identity;
pub mod protocol;
pub mod quic;
pub mod tls;
pub mod token;
pub mod uplink;
