//! What passes between an agent and a supervisor, which may be of different releases.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use berth_engine::{Bind, Reach, gpus};
use berth_model::access::Secret;
use berth_model::assignment::ScalingAids;
use berth_model::hardware::{Booking, DeviceId};
use berth_model::ids::{Name, NodeId, ReplicaId};
use berth_model::report::{Life, Startup};
use berth_model::spec::Template;
use berth_model::units::{Amount, Cpu, Load};
use berth_wire::disk::Record;
use berth_wire::identity::Credential;
use serde::{Deserialize, Serialize};

use crate::cgroup::Cgroup;

/// The control socket in a replica's folder. Its name carries the [`berth_model::format`] of
/// [`FromAgent`] and [`Status`] that the supervisor speaks.
pub fn control_socket(format: u8) -> String {
    format!("control-v{format}")
}

/// Written before the supervisor is started, so that no process is ever unaccounted for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub replica: ReplicaId,
    pub booking: Booking,
    /// What its claims came to.
    pub devices: Vec<DeviceId>,
    #[serde(with = "berth_model::json_inside")]
    pub template: Template,
    /// By variable.
    pub secrets: BTreeMap<String, Secret>,
    /// By variable.
    pub artifacts: BTreeMap<String, Fetched>,
    pub container: Option<ContainerPlan>,
    /// How long the agent took to pull and fetch.
    pub startup: Startup,
    pub steering: Steering,
    pub host: HostSetup,
    pub trust: Trust,
    /// The model server's home, and its working folder unless the template names one.
    pub work_dir: PathBuf,
    pub cgroup: Option<Cgroup>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Fetched {
    pub path: PathBuf,
    /// The same, unless the server is in a container.
    pub seen_at: String,
}

/// What the agent has settled about a container, so that restarts need no agent.
#[derive(Clone, Serialize, Deserialize)]
pub struct ContainerPlan {
    pub socket: PathBuf,
    pub image_id: String,
    pub reach: Reach,
    pub binds: Vec<Bind>,
    pub gpus: gpus::Route,
}

impl Record for Launch {
    const FILE: &str = "launch";
    const VERSION: u8 = 2;
}

impl Launch {
    /// In the environment of every process of this replica, and of no other.
    pub fn marks(&self) -> [(&'static str, String); 2] {
        [("BERTH_REPLICA", self.replica.to_string()), ("BERTH_HOST_ID", self.host.id.to_string())]
    }
}

/// What all of a host's supervisors have in common.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostSetup {
    pub id: NodeId,
    pub listen: IpAddr,
    pub ports: RangeInclusive<u16>,
    pub ca: Vec<u8>,
    pub run_as: Option<Account>,
    /// Lets a model server listen beyond loopback.
    pub allow_exposed: bool,
    /// Its GPUs have no device files to give to a container.
    pub simulated: bool,
}

/// The part of a supervisor's security that changes while it runs.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trust {
    pub credential: Credential,
    pub barred: BTreeSet<NodeId>,
}

/// What else changes while a supervisor runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Steering {
    pub logging: bool,
    /// Its GPUs are doing work, so a server that answers nothing may only be slow.
    pub gpu_busy: bool,
    #[serde(with = "berth_model::format::since_2")]
    pub scaling: ScalingAids,
    /// Its job finds an instance that kills the server by trying it, and paces those tries itself.
    #[serde(with = "berth_model::format::since_3")]
    pub has_batch_work: bool,
}

impl Steering {
    pub fn concurrency_limit(&self, template: &Template) -> Option<u32> {
        template.concurrency_limit.or(self.scaling.implied_limit)
    }
}

#[derive(Serialize, Deserialize)]
pub enum FromAgent {
    Stop(Order),
    Trust(Trust),
    Steer(Steering),
    /// Kill the server and start it again, for this reason.
    Restart(String),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

/// How soon to stop. A later order can only hasten an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Order {
    /// Finish open requests, within the drain deadline.
    Drain,
    /// The host is going down: give requests and the server a few seconds each.
    Hurry,
    Kill,
}

/// Sent on connecting, on every change, and once a second while the server is ready.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub life: Life,
    /// Used over the last second, by the server and all that it started.
    pub cpu: Option<Cpu>,
    /// The share of the last second with a request in flight.
    pub busy: Option<Load>,
    /// Every process of the server is this one, or descends from it.
    pub ancestor: Option<u32>,
    /// The mean number of requests in flight over the last second.
    #[serde(with = "berth_model::format::since_2")]
    pub running: Option<Amount>,
    /// Requests a second.
    #[serde(with = "berth_model::format::since_2")]
    pub admitted: Option<Amount>,
    /// What the server says of each metric that is scraped, or why that is unknown.
    #[serde(with = "berth_model::format::since_2")]
    pub metrics: BTreeMap<Name, Result<Amount, String>>,
}

impl Status {
    /// Readings describe one unbroken stretch of readiness, so any change clears them.
    pub(crate) fn change_life(&mut self, change: impl FnOnce(&mut Life)) {
        change(&mut self.life);
        (self.cpu, self.busy, self.running, self.admitted) = (None, None, None, None);
        self.metrics.clear();
    }
}
