//! The entries of the Raft log. They carry outcomes, so applying one decides nothing.
//!
//! These types are stored as bincode: append variants, and never reorder or add fields.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::access::{MemberRole, Secret, TokenHash};
use crate::batch::JobChange;
use crate::edit::{Annex, Edit, Kind};
use crate::hardware::{Booking, DeviceId, GpuType, Inventory, Shortage};
use crate::ids::{Address, Key, Name, NodeId, ReplicaId};
use crate::limits::{MAX_SCHEDULERS, MAX_TOKENS};
use crate::machines::MachineChange;
use crate::project::ProjectChange;
use crate::report::Failure;
use crate::spec::{Spec, Violation};
use crate::state::{HostMode, JoinToken, Member, Minute, Quota, Token};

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
    RecordScheduler(NodeId, SchedulerRecord),
    RecordHosts(Vec<(NodeId, Inventory)>),
    Decide(Vec<Decision>),
    /// Bars the member for good, and frees all that its host holds.
    RemoveMember(NodeId),
    /// For a member that joined after the backup that the cluster was restored from.
    Readmit(NodeId, Member),
    /// Which hosts are now lost, or no longer.
    MarkLost(Vec<(NodeId, bool)>),
    SetHostMode(NodeId, HostMode),
    SetPaused(bool),
    CreateToken(TokenHash, Token),
    RevokeToken(Name),
    /// The value is encrypted. `None` deletes it.
    SetSecret(Key, Option<Secret>),
    /// Whether a project may run host processes.
    TrustProject(Name, bool),
    /// A command that a person asked for, recorded under their token's name if it succeeds.
    Audited {
        by: Name,
        action: String,
        command: Box<Command>,
    },
    /// Orders the host's agent to lift a card's quarantine.
    ClearQuarantine(NodeId, DeviceId),
    Remember(Vec<Remembered>),
    /// How long a deployment may stay at zero before it is undeployed. `None` is for ever.
    SetUndeployAfter(Option<Duration>),
    SetQuota(Name, Quota),
    Edit {
        project: Name,
        #[serde(with = "crate::json_inside")]
        edit: Box<Edit>,
        /// With one, an operation records how the edit ends.
        #[serde(with = "crate::json_inside")]
        receipt: Option<Annex>,
    },
    SetMachineTypes(#[serde(with = "crate::json_inside")] MachineChange),
    SetProject(Name, #[serde(with = "crate::json_inside")] ProjectChange),
    /// What the control loop has decided for batch jobs.
    Advance(#[serde(with = "crate::json_inside")] Vec<(Key, Vec<JobChange>)>),
}

/// The newest cluster version that this release understands.
pub const CLUSTER_VERSION: u32 = crate::format::LATEST as u32;

impl Command {
    /// The cluster version from which every scheduler can read it. It is not proposed before then.
    pub fn since_version(&self) -> u32 {
        match self {
            Self::Audited { command, .. } => command.since_version(),
            // No wildcard, so that a new variant cannot be left out.
            Self::Apply { specs, .. } => specs.iter().map(Spec::since_version).fold(1, u32::max),
            Self::Remember(_) | Self::SetUndeployAfter(_) => 2,
            Self::SetQuota(_, it) => it.gpus.keys().map(GpuType::since_version).fold(2, u32::max),
            Self::Advance(_)
            | Self::Edit { .. }
            | Self::SetMachineTypes(_)
            | Self::SetProject(..) => 3,
            // Policy makes the changes of version 2 only in a cluster that has reached it.
            Self::Delete(_)
            | Self::CreateJoinToken(..)
            | Self::Join(_)
            | Self::RecordScheduler(..)
            | Self::RecordHosts(_)
            | Self::Decide(_)
            | Self::RemoveMember(_)
            | Self::Readmit(..)
            | Self::MarkLost(_)
            | Self::SetHostMode(..)
            | Self::SetPaused(_)
            | Self::CreateToken(..)
            | Self::RevokeToken(_)
            | Self::SetSecret(..)
            | Self::TrustProject(..)
            | Self::ClearQuarantine(..) => 1,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchedulerRecord {
    pub address: Address,
    /// The [`CLUSTER_VERSION`] of the release that it runs.
    pub version: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Join {
    pub token: TokenHash,
    pub id: NodeId,
    pub role: MemberRole,
    pub name: Name,
    /// A default name gets a suffix if it is taken. A chosen one is refused.
    pub name_was_chosen: bool,
    pub scheduler: Option<SchedulerRecord>,
}

/// What has been added to a deployment's past.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remembered {
    pub deployment: Key,
    /// By the minute's number.
    pub minutes: Vec<(u64, Minute)>,
    pub learned: Option<Arc<str>>,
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
    /// Stops a replica that its host could not prepare, and holds that against the host.
    SetBack {
        replica: ReplicaId,
        cause: String,
    },
    /// It has been at zero for too long, and requests no longer wake it.
    Undeploy {
        reason: String,
    },
    /// A replica of the current template, which is routed next, took this long to start.
    Started {
        took: Duration,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Applied(Vec<Applied>),
    Joined(Name),
    Operation(u64),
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
    #[error(
        "the cluster is at version {cluster}, and this needs {needed}; upgrade every scheduler"
    )]
    ClusterTooOld { cluster: u32, needed: u32 },
    #[error("the cluster is at version {0}, which this scheduler is too old for; upgrade it")]
    SchedulerTooOld(u32),
    #[error("this member was removed; empty its data directory to join as a new one")]
    Removed,
    #[error("the only scheduler cannot be removed")]
    LastScheduler,
    #[error("there is already a token named {0}")]
    TokenExists(Name),
    #[error("there is no token named {0}; `berth token list` shows them")]
    NoSuchToken(Name),
    #[error("the cluster has {MAX_TOKENS} tokens, which is the most it can have")]
    TooManyTokens,
    #[error("that is the only admin token; create another first")]
    LastAdminToken,
    #[error("gateways and hosts would not hear of that until `berth cluster resume`")]
    NotResumed,
    #[error("there is no secret named {0}; make it with `berth secret set`")]
    NoSuchSecret(Key),
    #[error("deployment {0} uses that secret")]
    SecretInUse(Key),
    #[error("{0} {1} does not exist")]
    Missing(Kind, String),
    #[error("{0} {1} already exists")]
    Exists(Kind, String),
    #[error("{0} {1} comes from a spec file; change it with `berth apply` or `berth delete`")]
    OfSpec(Kind, Key),
    #[error("{0} {1} was made through the Vertex API; change it there, or choose another name")]
    NotOfSpec(Kind, Key),
    #[error("there are already {1} {0}s, which is the most; delete one first")]
    TooMany(Kind, usize),
    #[error("{0}")]
    BadSplit(String),
    /// Something else must be done first.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    OverQuota(String),
    #[error("the host has no room: {0}")]
    NoRoom(#[from] Shortage),
    #[error("what it was decided from has since changed")]
    Outdated,
}
