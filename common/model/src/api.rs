//! The JSON bodies of the native API. An unknown reading is `null`.

mod machines;
mod projects;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::machines::{MachineGpus, MachineSize, MachineTypeStatus};
pub use self::projects::{AccessStatus, LoginKind, ProjectRequest, ProjectStatus};
use crate::access::{MemberRole, Role};
use crate::hardware::{DeviceId, GpuType, MigProfile};
use crate::ids::{Name, ReplicaId};
use crate::report::Failure;
use crate::state::{Automation, HostMode, JobState};
use crate::units::Timestamp;

/// On any answer from a scheduler that could not confirm that it is up to date.
pub const STALE_HEADER: &str = "berth-stale";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// This scheduler could not confirm with a majority that it is up to date.
    pub stale: bool,
    /// The clock of the scheduler that answered.
    pub time: Timestamp,
    pub epoch: u64,
    pub version: u32,
    pub automation: Automation,
    /// How long a deployment may stay at zero, unless for ever.
    pub undeploy_after_seconds: Option<u64>,
    pub warnings: Vec<String>,
    pub schedulers: Vec<SchedulerStatus>,
    pub gateways: Vec<GatewayStatus>,
    pub hosts: Vec<HostStatus>,
    pub deployments: Vec<DeploymentStatus>,
    /// All that have not ended, and the latest few that have.
    #[serde(default)]
    pub jobs: Vec<JobStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SchedulerStatus {
    pub name: Name,
    pub address: String,
    pub role: RaftRole,
    /// Whether the scheduler that answered has a connection to it.
    pub reachable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RaftRole {
    Leader,
    Follower,
    /// Holds the log but does not vote.
    Learner,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayStatus {
    pub name: Name,
    pub state: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Presence {
    Ready,
    /// Not heard from lately.
    Suspect,
    /// A host whose replicas have been given up on.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostStatus {
    pub name: Name,
    pub zone: Name,
    pub state: Presence,
    pub mode: HostMode,
    /// Replicas that it holds, stopping ones included.
    pub replicas: u32,
    /// Replicas that it reports and the cluster does not know, as after a restore.
    pub unknown_replicas: Vec<ReplicaId>,
    pub address: String,
    pub simulated: bool,
    pub cpu_percent: Option<f64>,
    pub cpus: f64,
    pub cpus_booked: f64,
    pub memory_bytes: u64,
    pub memory_booked_bytes: u64,
    pub memory_used_bytes: Option<u64>,
    /// The container engine's name and version.
    pub engine: Option<String>,
    /// Why it can run no container.
    pub engine_fault: Option<String>,
    pub driver_fault: Option<String>,
    pub gpus: Vec<GpuStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GpuStatus {
    #[serde(flatten)]
    pub device: DeviceStatus,
    #[serde(rename = "type")]
    pub kind: GpuType,
    pub simulated: bool,
    /// Why it takes no new replica.
    pub fault: Option<String>,
    pub quarantined: bool,
    pub mig: bool,
    pub slicing: SlicingState,
    /// Why slicing is blocked.
    pub slicing_fault: Option<String>,
    pub partitions: Vec<PartitionStatus>,
    pub shares: Vec<ShareStatus>,
}

/// Whether berth can make and destroy a card's partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SlicingState {
    Unsupported,
    NotAllowed,
    Blocked,
    Managed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ShareStatus {
    /// Absent if it is in a project that the caller may not read.
    pub replica: Option<ReplicaId>,
    pub share: f64,
    pub memory_used_bytes: Option<u64>,
}

/// A process that holds a device and belongs to no replica.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StrangerStatus {
    pub pid: u32,
    /// Never shown to a token that is limited to a project.
    pub name: Option<String>,
    pub memory_used_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PartitionStatus {
    #[serde(flatten)]
    pub device: DeviceStatus,
    pub profile: MigProfile,
    pub start: Option<u32>,
    /// berth made it, and destroys it once no replica claims it.
    pub managed: bool,
    pub fault: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceStatus {
    pub uuid: DeviceId,
    pub duty_percent: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub memory_used_bytes: Option<u64>,
    /// Some replica holds all or part of it.
    pub booked: bool,
    /// The replica that holds all of it, if the caller may read its project.
    pub replica: Option<ReplicaId>,
    pub strangers: Vec<StrangerStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeploymentStatus {
    pub name: Name,
    pub project: Name,
    pub state: DeploymentState,
    pub generation: u64,
    /// As the schedules have them now.
    pub min: u32,
    pub max: u32,
    /// With this many ready, it counts as deployed.
    pub required: Option<u32>,
    pub desired: u32,
    pub ready: u32,
    /// Wanted, but on no host yet.
    pub pending: u32,
    /// Means over the ready replicas.
    pub cpu_percent: Option<f64>,
    pub gpu_percent: Option<f64>,
    /// Over the last second, through all gateways.
    pub requests_per_second: Option<f64>,
    pub running: Option<f64>,
    pub waiting: Option<f64>,
    /// The custom metrics, for the whole deployment.
    #[serde(default)]
    pub metrics: BTreeMap<Name, Option<f64>>,
    /// From placing a replica until it usually is ready.
    pub startup_seconds: Option<f64>,
    /// Why `desired` is what it is.
    pub reason: String,
    /// The same, step by step.
    #[serde(default)]
    pub steps: Vec<Step>,
    pub pending_reason: Option<String>,
    /// Why the last deploy failed.
    pub failure: Option<Failure>,
    pub warnings: Vec<String>,
    /// The latest changes of `desired`, oldest first.
    pub resizes: Vec<ResizeStatus>,
    pub setbacks: Vec<SetbackStatus>,
    pub replicas: Vec<ReplicaStatus>,
    /// For one that the Vertex API made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployed_model: Option<DeployedModelStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeployedModelStatus {
    pub endpoint: Name,
    pub id: Name,
    pub model: Name,
    pub model_version: u32,
    pub traffic_percent: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub factor: Factor,
    /// The count once this has had its say.
    pub count: u32,
    pub text: String,
}

/// What has a say in a replica count, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Factor {
    Demand,
    /// Missing readings, which keep it from shrinking.
    Unknown,
    Prediction,
    Zero,
    Schedule,
    Bounds,
    Quota,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DeploymentState {
    Deploying,
    Deployed,
    RolledBack,
    Failed,
    Deleting,
    /// It stayed at zero for longer than the cluster allows.
    Undeployed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResizeStatus {
    pub seconds_ago: u64,
    pub from: u32,
    pub to: u32,
    pub reason: String,
}

/// A host that lately could not get a replica's image, files or devices ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetbackStatus {
    pub host: Name,
    /// Attempts that failed in a row.
    pub count: u32,
    pub cause: String,
    pub seconds_ago: u64,
    /// Until the host may be tried again.
    pub retry_seconds: u64,
}

/// Pull and fetch run side by side, and load follows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StartupStatus {
    pub pull_seconds: f64,
    pub fetch_seconds: f64,
    pub load_seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaStatus {
    pub id: ReplicaId,
    pub state: ReplicaState,
    pub host: Name,
    pub zone: Name,
    pub devices: Vec<DeviceId>,
    pub pid: Option<u32>,
    /// Its supervisor's, once it has been ready.
    pub address: Option<String>,
    /// It runs an earlier spec, and is to be replaced.
    pub outdated: bool,
    pub age_seconds: u64,
    pub restarts: u32,
    pub cpu_percent: Option<f64>,
    pub gpu_percent: Option<f64>,
    pub gpu_memory_bytes: Option<u64>,
    /// How far its host has come with its image, files and devices.
    pub progress: Option<String>,
    /// Known once it has been ready.
    pub startup: Option<StartupStatus>,
    /// Why it is on this host or, once stopping, why it is stopping.
    pub reason: String,
    /// What keeps it from being ready.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReplicaState {
    Starting,
    Ready,
    Unhealthy,
    Crashed,
    Stopping,
    /// Its host is silent.
    Unknown,
    /// Its host is lost, so it no longer counts.
    Lost,
}

/// A deployment, with a cursor for waiting on its next change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Watched {
    pub revision: u64,
    pub stale: bool,
    #[serde(flatten)]
    pub deployment: DeploymentStatus,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaLog {
    /// Absent for the lines kept from a failed deploy.
    pub replica: Option<ReplicaId>,
    pub lines: Vec<String>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct JoinTokenRequest {
    pub role: MemberRole,
    pub ttl_seconds: u64,
    pub uses: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IssuedToken {
    pub token: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenInfo {
    pub name: Name,
    pub role: Role,
    pub project: Option<Name>,
    /// Set by the cluster.
    pub created: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretInfo {
    pub name: Name,
    pub set: Timestamp,
}

/// As a limit, what it leaves out has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Allotment {
    pub cpus: Option<f64>,
    pub gpus: BTreeMap<GpuType, f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuotaStatus {
    pub project: Name,
    pub limit: Allotment,
    pub used: Allotment,
}

/// The body of every error that berth itself answers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorBody {
    pub error: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobStatus {
    /// Also that of the deployment that has its replicas.
    pub name: Name,
    pub project: Name,
    pub location: Name,
    pub display_name: String,
    pub model: Name,
    pub state: JobState,
    pub succeeded: u64,
    pub failed: u64,
    /// Of instances, once they have been counted.
    pub total: Option<u64>,
    pub output: String,
    pub error: Option<String>,
    /// The first few things that went wrong without ending it.
    pub troubles: Vec<String>,
    pub created: Timestamp,
    pub ended: Option<Timestamp>,
}

/// Where the Vertex API has a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Whereabouts {
    pub project: Name,
    /// A spec's model is in every one.
    pub location: Option<Name>,
}
