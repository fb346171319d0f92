//! The entries of the Raft log. They carry outcomes, so applying one decides nothing.
//!
//! These types are stored as bincode: append variants, and never reorder or add fields.

use serde::{Deserialize, Serialize};

use crate::access::{MemberRole, TokenHash};
use crate::hardware::{Booking, Inventory, Shortage};
use crate::ids::{Address, Key, Name, NodeId, ReplicaId};
use crate::limits::MAX_SCHEDULERS;
use crate::report::Failure;
use crate::spec::{Spec, Violation};
use crate::state::JoinToken;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Creates or changes all of the specs, or none.
    Apply {
        project: Name,
        #[serde(with = "crate::json_inside")]
        specs: Vec<Spec>,
    },
    Delete(Key),
    CreateJoinToken(TokenHash, JoinToken),
    Join(Join),
    SetSchedulerAddress(NodeId, Address),
    RecordHosts(Vec<(NodeId, Inventory)>),
    Decide(Vec<Decision>),
    /// Frees all that an agent's host holds. The proposer vouches that nothing runs there.
    RemoveHost(NodeId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Join {
    pub token: TokenHash,
    pub id: NodeId,
    pub role: MemberRole,
    pub name: Name,
    /// A default name gets a suffix if it is taken. A chosen one is refused.
    pub name_was_chosen: bool,
    pub address: Option<Address>,
}

/// What the control loop has decided for one deployment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub deployment: Key,
    /// The decision lapses if a user changes the deployment first.
    pub generation: u64,
    /// Applied in order, up to the first that no longer holds.
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Scale {
        desired: u32,
        reason: String,
    },
    Place {
        replica: ReplicaId,
        host: NodeId,
        booking: Booking,
        reason: String,
    },
    /// The replica has been ready, and gateways may use it.
    Route {
        replica: ReplicaId,
        port: u16,
    },
    Stop {
        replica: ReplicaId,
        reason: String,
    },
    /// The replica's last process has exited.
    Release {
        replica: ReplicaId,
    },
    Succeed,
    Fail(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Applied(Vec<Applied>),
    Joined(Name),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    pub name: Name,
    pub effect: ApplyEffect,
    pub generation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ApplyEffect {
    Created,
    /// Replicas will be replaced.
    Replacing,
    /// Only settings changed.
    Adjusted,
    Unchanged,
}

/// Why a command changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("{0}: {1}")]
    Invalid(Name, Violation),
    #[error("there is no deployment named {0}; `berth status` lists them")]
    NoSuchDeployment(Key),
    #[error("the join token is unknown, spent or expired; make one with `berth token join`")]
    BadJoinToken,
    #[error(
        "the join token is for another role ({0}); make one with `berth token join --role {1}`"
    )]
    WrongRole(MemberRole, MemberRole),
    #[error("another {0} is already named {1}; choose another with --name")]
    NameTaken(MemberRole, Name),
    #[error("the cluster already has {MAX_SCHEDULERS} schedulers, which is the most it can have")]
    TooManySchedulers,
    #[error("the host has no room: {0}")]
    NoRoom(#[from] Shortage),
    #[error("what it was decided from has since changed")]
    Outdated,
}
