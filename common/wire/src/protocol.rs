//! What members say to a scheduler's UDP port.
//!
//! The caller opens one stream and sends a [`Hello`]. The scheduler sends an [`Answer`]. After a
//! welcome the stream carries Raft messages, or reports one way and [`Down`] the other.

use berth_model::access::MemberRole;
use berth_model::ids::{Address, HostName, Name, ReplicaId};
use berth_model::routes::Directory;
use serde::{Deserialize, Serialize};

use crate::identity::{Certificates, Membership, PublicKeys};

/// The wire version, agreed through ALPN. It changes whenever a type here does.
pub const VERSION: &[u8] = b"berth/1";

#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    /// The newest epoch that the caller knows of, or 0 before it has joined.
    pub epoch: u64,
    pub purpose: Purpose,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Purpose {
    Join(JoinRequest),
    /// New certificates for the caller's own keys.
    Renew {
        keys: PublicKeys,
        public_names: Vec<HostName>,
    },
    /// With the caller's address, which a lagging member may not have from the log.
    Raft(Address),
    /// Host reports go up, and assignments come down.
    Assignments,
    /// Gateway reports go up, and route updates come down.
    Routes,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct JoinRequest {
    pub secret: [u8; 24],
    pub keys: PublicKeys,
    pub applicant: Applicant,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Applicant {
    pub role: MemberRole,
    pub name: Name,
    pub name_was_chosen: bool,
    pub public_names: Vec<HostName>,
    /// Schedulers only.
    pub address: Option<Address>,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Welcome,
    Joined(Box<Membership>, Directory),
    Renewed(Certificates),
    /// Asking again will not help.
    Refused(String),
    /// Another scheduler, or a later try, may do better.
    Unavailable(String),
}

#[derive(Serialize, Deserialize)]
pub enum Down<T> {
    Directory(Directory),
    Update(T),
}

/// Sent by a scheduler to an agent, on a stream of its own, and answered with a [`LogAnswer`].
#[derive(Serialize, Deserialize)]
pub struct LogQuery {
    pub replica: ReplicaId,
    pub lines: u32,
}

pub type LogAnswer = Result<Vec<String>, String>;
