//! The replicated state. Applying the same entries gives the same state on every scheduler.
//!
//! The maps are persistent, so a clone is cheap: the control loop tries its decisions on one, and
//! API calls read from one.

mod access;
mod changes;
mod deploys;
mod edits;
mod endpoints;
mod jobs;
mod members;
mod models;
mod operations;
mod past;
mod projects;
mod publish;
mod quota;
mod setbacks;
mod specs;
mod tasks;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet, Vector};
use serde::{Deserialize, Serialize};

pub use self::deploys::{Listing, Origin};
pub use self::endpoints::{Endpoint, EndpointDetails};
pub use self::jobs::{Job, JobEnding, JobState, Work, job_id, job_name};
pub use self::models::{DEFAULT_ALIAS, ModelVersion, StoredModel, UploadedModel};
pub use self::operations::{Ending, Operation};
pub use self::past::{Level, Minute, Past};
pub use self::projects::in_project;
pub use self::quota::{Holding, Quota};
pub use self::setbacks::{Setback, Setbacks};
use crate::access::{Grant, MemberRole, Secret, TokenHash};
use crate::command::{Command, Outcome, Rejection, SchedulerRecord};
use crate::hardware::{Booking, DeviceId, Inventory};
use crate::ids::{Key, Name, NodeId, ReplicaId, Stamp, TemplateId};
use crate::json_inside::Json;
use crate::machines::MachineTypes;
use crate::project::ProjectSettings;
use crate::report::Failure;
use crate::spec::{Settings, Template};
use crate::units::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// The cluster's epoch, and the index of the last entry applied.
    pub stamp: Stamp,
    /// The lowest version among the schedulers. It never falls.
    pub version: u32,
    pub automation: Automation,
    /// Encrypted under the cluster key, which never enters the log.
    pub sealed_ca_key: Arc<[u8]>,
    pub members: OrdMap<NodeId, Member>,
    pub removed: OrdMap<NodeId, MemberRole>,
    pub schedulers: OrdMap<NodeId, SchedulerRecord>,
    pub tokens: OrdMap<TokenHash, Token>,
    pub join_tokens: OrdMap<TokenHash, JoinToken>,
    pub secrets: OrdMap<Key, StoredSecret>,
    /// The projects that may run host processes.
    pub trusted_projects: OrdSet<Name>,
    /// The latest changes that people made, oldest first.
    pub audit: Vector<AuditRecord>,
    pub hosts: OrdMap<NodeId, Arc<Host>>,
    pub models: OrdMap<Key, Arc<Json<StoredModel>>>,
    pub templates: OrdMap<TemplateId, Arc<StoredTemplate>>,
    pub deployments: OrdMap<Key, Arc<Deployment>>,
    pub endpoints: OrdMap<Key, Arc<Endpoint>>,
    pub replicas: OrdMap<ReplicaId, Arc<Replica>>,
    /// Numbers templates and replicas.
    pub serial: u64,
    /// How long a deployment may stay at zero.
    #[serde(with = "crate::format::since_2")]
    pub undeploy_after: Option<Duration>,
    /// By project.
    #[serde(with = "crate::format::since_2")]
    pub quotas: OrdMap<Name, Quota>,
    /// By the index of the entry that started each.
    #[serde(with = "crate::format::since_3")]
    pub operations: OrdMap<u64, Arc<Json<Operation>>>,
    #[serde(with = "crate::format::since_3")]
    pub machine_types: Arc<Json<MachineTypes>>,
    /// Those of which an admin has set something.
    #[serde(with = "crate::format::since_3")]
    pub projects: OrdMap<Name, Arc<Json<ProjectSettings>>>,
    #[serde(with = "crate::format::since_3")]
    pub jobs: OrdMap<Key, Arc<Json<Job>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub role: MemberRole,
    pub name: Name,
    /// The founder has none.
    pub joined_with: Option<TokenHash>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Automation {
    #[default]
    Running,
    /// No replica is started, stopped or replaced, except by deleting its deployment.
    Paused,
    /// Paused after a restore. Agents and gateways are told nothing, so they carry on as they were.
    Restored,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub name: Name,
    pub grant: Grant,
    pub created: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSecret {
    pub sealed: Secret,
    pub set: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditRecord {
    pub at: Timestamp,
    pub by: Name,
    pub action: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HostMode {
    #[default]
    Open,
    /// It gets no new replicas.
    Cordoned,
    /// Cordoned, and its replicas are being replaced elsewhere.
    Draining,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinToken {
    pub role: MemberRole,
    pub expires: Timestamp,
    pub uses_left: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: Name,
    pub inventory: Inventory,
    pub mode: HostMode,
    /// Its replicas no longer count, but stay assigned and booked in case it returns.
    pub lost: bool,
    pub replicas: OrdSet<ReplicaId>,
    /// The sum of its replicas' bookings, stopping ones included.
    pub booked: Booking,
    /// The entry in which an operator last cleared each card's quarantine.
    pub cleared: BTreeMap<DeviceId, u64>,
    /// When its assignments last changed.
    pub revision: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredTemplate {
    #[serde(with = "crate::json_inside")]
    pub template: Template,
    /// By variable, encrypted, as they stood. So a new value makes a new template.
    pub secrets: BTreeMap<String, Secret>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    pub model: Name,
    pub endpoint: Name,
    pub version: Version,
    /// The index of the entry in which a user last changed it.
    pub generation: u64,
    pub phase: Phase,
    pub desired: u32,
    /// The latest changes of `desired`, oldest first.
    pub resizes: VecDeque<Resize>,
    /// Of its current template.
    pub setbacks: Setbacks,
    pub replicas: OrdSet<ReplicaId>,
    /// Empty until the cluster is at version 2.
    #[serde(with = "crate::format::since_2")]
    pub past: Past,
    #[serde(with = "crate::format::since_3")]
    pub origin: Json<Origin>,
    /// The one that ends when this deploy does.
    #[serde(with = "crate::format::since_3")]
    pub operation: Option<u64>,
    /// Zero if it was made before the cluster was at version 3.
    #[serde(with = "crate::format::since_3")]
    pub created: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub template: TemplateId,
    #[serde(with = "crate::json_inside")]
    pub settings: Settings,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Deploying {
        since: Timestamp,
        /// The last version that deployed, which a failure returns to.
        fallback: Option<Box<Version>>,
    },
    Deployed,
    /// An update failed, and the version before it is in force again.
    RolledBack(Failure),
    /// It has never deployed, and holds nothing.
    Failed(Failure),
    Deleting,
    /// It stayed at zero for too long, and holds nothing.
    Undeployed(String),
}

impl Phase {
    pub fn wants_replicas(&self) -> bool {
        !matches!(self, Self::Failed(_) | Self::Deleting | Self::Undeployed(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resize {
    pub at: Timestamp,
    pub from: u32,
    pub to: u32,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    Deployment(Key),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    pub id: ReplicaId,
    pub owner: Owner,
    pub template: TemplateId,
    pub host: NodeId,
    pub booking: Booking,
    pub created: Timestamp,
    pub stage: Stage,
    /// Why it is on this host or, once stopping, why it is stopping.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// It has not been ready yet.
    Starting,
    Routed {
        port: u16,
    },
    /// Left out of its host's assignments from this revision on. It holds its booking until the
    /// host reports it gone.
    Stopping {
        revision: u64,
    },
}

impl Replica {
    pub fn is_stopping(&self) -> bool {
        matches!(self.stage, Stage::Stopping { .. })
    }

    pub fn deployment(&self) -> &Key {
        let Owner::Deployment(key) = &self.owner;
        key
    }
}

/// What applying entries has changed, so that work follows change and not the size of the fleet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Touched {
    pub hosts: BTreeSet<NodeId>,
    pub deployments: BTreeSet<Key>,
    pub endpoints: BTreeSet<Key>,
    pub schedulers: bool,
    /// Every agent and gateway must be sent everything.
    pub everyone: bool,
    pub tokens: bool,
    /// A pending replica may now fit.
    pub room: bool,
}

/// The entry that is being applied.
pub struct Applying {
    pub index: u64,
    /// The proposer's clock.
    pub at: Timestamp,
    pub touched: Touched,
}

impl State {
    /// The state of a new cluster, as of log index 1.
    pub fn founded(
        founder: NodeId,
        name: Name,
        record: SchedulerRecord,
        sealed_ca_key: &[u8],
    ) -> Self {
        Self {
            stamp: Stamp { epoch: 1, revision: 1 },
            sealed_ca_key: sealed_ca_key.into(),
            members: OrdMap::unit(
                founder,
                Member { role: MemberRole::Scheduler, name, joined_with: None },
            ),
            version: record.version,
            schedulers: OrdMap::unit(founder, record),
            trusted_projects: OrdSet::unit(Name::default_project()),
            // Gives each cluster its own run of replica ids.
            serial: founder.0 >> 32,
            ..Self::default()
        }
    }

    pub fn apply(&mut self, command: Command, entry: &mut Applying) -> Result<Outcome, Rejection> {
        match command {
            Command::Apply { project, specs } => {
                return self.apply_specs(&project, specs, entry).map(Outcome::Applied);
            }
            Command::Join(join) => return self.join(join, entry).map(Outcome::Joined),
            Command::Edit { project, edit, receipt } => {
                return self.apply_edit(project, *edit, receipt, entry);
            }
            Command::Delete(key) => self.delete(&key, entry)?,
            Command::CreateJoinToken(hash, token) => self.create_join_token(hash, token, entry),
            Command::RecordScheduler(id, record) => self.record_scheduler(id, record, entry)?,
            Command::RemoveMember(id) => self.remove_member(id, entry)?,
            Command::Readmit(id, member) => self.readmit(id, member)?,
            Command::MarkLost(hosts) => {
                for (id, lost) in hosts {
                    let _ = self.change_host(id, |host| host.lost = lost, entry);
                }
            }
            Command::SetHostMode(id, mode) => {
                self.change_host(id, |host| host.mode = mode, entry)?
            }
            Command::ClearQuarantine(host, gpu) => self.clear_quarantine(host, gpu, entry)?,
            Command::SetPaused(paused) => self.set_paused(paused, entry),
            Command::CreateToken(hash, token) => self.create_token(hash, token, entry)?,
            Command::RevokeToken(name) => self.revoke_token(name, entry)?,
            Command::SetSecret(key, sealed) => self.set_secret(key, sealed, entry)?,
            Command::TrustProject(name, true) => drop(self.trusted_projects.insert(name)),
            Command::TrustProject(name, false) => drop(self.trusted_projects.remove(&name)),
            Command::Audited { by, action, command } => {
                let outcome = self.apply(*command, entry)?;
                self.record_action(AuditRecord { at: entry.at, by, action });
                return Ok(outcome);
            }
            Command::RecordHosts(hosts) => {
                for (id, inventory) in hosts {
                    self.record_host(id, inventory, entry);
                }
            }
            Command::Remember(all) => all.into_iter().for_each(|each| self.remember(each)),
            Command::SetUndeployAfter(limit) => self.undeploy_after = limit,
            Command::SetQuota(project, quota) => self.set_quota(project, quota, entry),
            Command::SetMachineTypes(change) => {
                Arc::make_mut(&mut self.machine_types).0.change(change)?;
            }
            Command::SetProject(project, change) => self.set_project(project, change, entry)?,
            Command::Advance(jobs) => {
                jobs.into_iter().for_each(|(key, changes)| self.advance_job(key, changes, entry))
            }
            Command::Decide(decisions) => {
                for decision in decisions {
                    self.apply_decision(decision, entry);
                }
            }
        }
        Ok(Outcome::Done)
    }

    /// The format in which every scheduler can read it.
    pub fn format(&self) -> u8 {
        self.version.clamp(1, crate::command::CLUSTER_VERSION) as u8
    }

    /// How many requests one of the deployment's replicas with this template runs at once.
    pub fn concurrency_limit(&self, deployment: &Deployment, template: TemplateId) -> Option<u32> {
        let implied = deployment.version.settings.scaling.implied_limit();
        self.template(template).concurrency_limit.or(implied)
    }

    pub fn template(&self, id: TemplateId) -> &Template {
        &self.templates[&id].template
    }

    pub fn replicas_of<'a>(
        &'a self,
        deployment: &'a Deployment,
    ) -> impl Iterator<Item = &'a Replica> {
        deployment.replicas.iter().map(|id| &*self.replicas[id])
    }

    pub fn zone_of(&self, replica: &Replica) -> &Name {
        &self.hosts[&replica.host].inventory.zone
    }

    /// The id for a deployment's next replica.
    pub fn next_replica_id(&self, deployment: &Key) -> ReplicaId {
        (self.serial..)
            .map(|serial| ReplicaId::new(&deployment.name, serial))
            .find(|id| !self.replicas.contains_key(id))
            .expect("there are more ids than replicas")
    }

    /// For keys that the state itself refers to.
    fn deployment_mut(&mut self, key: &Key) -> &mut Deployment {
        Arc::make_mut(&mut self.deployments[key])
    }
}

impl Deployment {
    const RESIZES_KEPT: usize = 10;

    fn resize(&mut self, to: u32, reason: impl Into<String>, at: Timestamp) {
        if to != self.desired {
            self.note_resize(to, reason.into(), at);
        }
    }

    fn note_resize(&mut self, to: u32, reason: String, at: Timestamp) {
        if self.resizes.len() == Self::RESIZES_KEPT {
            self.resizes.pop_front();
        }
        self.resizes.push_back(Resize { at, from: self.desired, to, reason });
        self.desired = to;
    }

    fn keep_within_bounds(&mut self, at: Timestamp) {
        let (min, max) = self.version.settings.scaling.widest_bounds();
        if self.desired < min {
            self.resize(min, format!("min is {min}"), at);
        } else if self.desired > max {
            self.resize(max, format!("max is {max}"), at);
        }
    }

    pub fn fallback(&self) -> Option<&Version> {
        match &self.phase {
            Phase::Deploying { fallback, .. } => fallback.as_deref(),
            _ => None,
        }
    }
}
