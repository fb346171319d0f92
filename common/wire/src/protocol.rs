//! What members say to a scheduler's UDP port.
//!
//! The caller opens one stream and sends a [`Hello`]. The scheduler sends an [`Answer`]. After a
//! welcome the stream carries Raft messages, or reports one way and [`Down`] the other.

use berth_model::access::MemberRole;
use berth_model::command::SchedulerRecord;
use berth_model::ids::{HostName, Name, ReplicaId};
use berth_model::routes::Directory;
use serde::{Deserialize, Serialize};

use crate::identity::{Certificates, Membership, PublicKeys};

/// For ALPN, from the latest [`berth_model::format`] down to 1. The first that both ends know is used.
pub const VERSIONS: [&[u8]; berth_model::format::LATEST as usize] =
    [b"berth/3", b"berth/2", b"berth/1"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    /// The newest epoch that the caller knows of, or 0 before it has joined.
    pub epoch: u64,
    pub purpose: Purpose,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Purpose {
    Join(JoinRequest),
    /// New certificates for the caller's own keys, which have signed the connection's fingerprint.
    Renew {
        keys: PublicKeys,
        public_names: Vec<HostName>,
        signature: Vec<u8>,
    },
    /// With where the caller is now, which the log may not say yet.
    Raft(SchedulerRecord),
    /// Host reports go up, and assignments come down.
    Assignments(Subscription),
    /// Gateway reports go up, and route updates come down.
    Routes(Subscription),
    /// Values that were pushed to the calling scheduler go up. Since format 2.
    Metrics,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Subscription {
    /// For a restored cluster that has forgotten the caller.
    pub name: Name,
    /// The same for one data directory until its host reboots, so it tells a restart from a clone.
    pub instance: [u8; 32],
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
    pub scheduler: Option<SchedulerRecord>,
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
    /// The caller is no longer a member, and should stop.
    Removed,
    /// Another holder of the caller's identity is running, at this address. The caller should stop.
    Copy(String),
}

impl Answer {
    /// For a caller that wanted another answer.
    pub fn trouble(self) -> String {
        match self {
            Self::Refused(why) | Self::Unavailable(why) => why,
            Self::Removed => berth_model::command::Rejection::Removed.to_string(),
            Self::Copy(original) => format!(
                "this data directory is a copy of a member that runs at {original}; \
                 empty it, and join with a new token"
            ),
            _ => "it gave an unexpected answer".into(),
        }
    }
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
