//! What agents and gateways tell every scheduler. None of it enters the Raft log as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::batch::Outcomes;
use crate::hardware::{DeviceId, Inventory};
use crate::ids::{Key, Name, ReplicaId, Stamp};
use crate::spec::Download;
use crate::units::{Amount, Load, Memory};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostReport {
    pub inventory: Inventory,
    /// The assignments that the agent is acting on.
    pub stamp: Stamp,
    pub usage: HostUse,
    /// Every replica that is assigned here or still has a process here. An adopted one is left out
    /// until its supervisor answers, unless it is to stop.
    pub replicas: BTreeMap<ReplicaId, ReplicaReport>,
    /// An agent of an earlier format runs no batch job.
    #[serde(with = "crate::format::since_3")]
    pub jobs: Option<Outcomes>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostUse {
    pub cpu: Option<Load>,
    pub memory: Option<Memory>,
    pub devices: BTreeMap<DeviceId, DeviceUse>,
    /// Trouble with the driver as a whole. A host without one has none.
    pub driver_fault: Option<String>,
    /// Processes that hold a device and belong to no replica.
    pub strangers: Vec<Stranger>,
    /// The images and artifacts that it holds.
    pub downloads: BTreeSet<Download>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stranger {
    pub device: DeviceId,
    pub pid: u32,
    pub name: Option<String>,
    pub memory: Option<Memory>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceUse {
    pub duty: Option<Load>,
    pub memory: Option<Memory>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaReport {
    pub life: Life,
    pub usage: ReplicaUse,
    /// What its server says of the deployment's custom metrics, or why that is unknown.
    #[serde(with = "crate::format::since_2")]
    pub metrics: BTreeMap<Name, Result<Amount, String>>,
}

/// How a replica's model server is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Life {
    pub condition: Condition,
    /// The supervisor's port.
    pub port: Option<u16>,
    /// The model server's.
    pub pid: Option<u32>,
    pub restarts: u32,
    /// Kept until the server is next ready.
    pub last_failure: Option<Failure>,
    /// Known once the server has been ready.
    pub startup: Option<Startup>,
}

/// How long each phase of a start took. Pull and fetch run side by side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Startup {
    pub pull: Duration,
    pub fetch: Duration,
    /// From starting the server until it was ready.
    pub load: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// The agent has not launched it, for the reason given.
    Waiting(String),
    #[default]
    Starting,
    Ready,
    /// Running, but failing its health check.
    Unhealthy,
    /// Exited, and waiting to be started again.
    BackingOff,
    /// Cannot run as specified. It is tried again, but only a person can fix the cause.
    Broken,
    Draining,
    /// The agent is getting its devices, image or files ready, and has come this far.
    Preparing(String),
    /// Its devices, image or files could not be had on this host. It has no process.
    Unprepared,
}

/// What went wrong, with the model server's last output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    pub log: Vec<String>,
}

impl Failure {
    pub fn without_log(message: impl Into<String>) -> Self {
        Self { message: message.into(), log: Vec::new() }
    }

    /// As one text.
    pub fn with_last_words(&self) -> String {
        const LINES: usize = 10;
        let last = &self.log[self.log.len().saturating_sub(LINES)..];
        last.iter().fold(self.message.clone(), |text, line| format!("{text}\n{line}"))
    }
}

/// A ready replica's load over about the last second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaUse {
    /// Of the CPU that it booked.
    pub cpu: Option<Load>,
    /// The mean over its devices.
    pub gpu: Option<Load>,
    /// `gpu` is the share of time with a request in flight, since its device has no duty cycle.
    pub gpu_from_requests: bool,
    /// What its processes hold on its devices.
    pub gpu_memory: Option<Memory>,
    /// The mean number of requests in flight, through any gateway.
    #[serde(with = "crate::format::since_2")]
    pub running: Option<Amount>,
    /// Requests a second, likewise.
    #[serde(with = "crate::format::since_2")]
    pub admitted: Option<Amount>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewayReport {
    /// The routes that it is serving.
    pub stamp: Stamp,
    /// Routed replicas that it has been failing to connect to, each with the error.
    pub unreachable: BTreeMap<ReplicaId, String>,
    /// A gateway of format 1 counts nothing.
    #[serde(with = "crate::format::since_2")]
    pub traffic: Option<TrafficReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrafficReport {
    /// The gateway's own clock, so that delays on the way do not bend rates.
    pub uptime: Duration,
    /// One that is left out has had no request lately, and its totals start again from zero.
    pub deployments: BTreeMap<Key, Traffic>,
}

/// One deployment's requests at one gateway. Totals only grow, so a lost report loses nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Those that were turned away included.
    pub arrived: u64,
    /// Those that reached a replica, and have ended in any way.
    pub finished: u64,
    /// Those whose wait has passed the route's `late_after`, or that were turned away. Each once.
    pub late: u64,
    /// The time that requests have spent at replicas, unfinished ones included.
    pub running_time: Duration,
    /// The same for the queue.
    pub waiting_time: Duration,
    /// At this moment.
    pub running: u32,
    pub waiting: u32,
    /// Since a request last arrived or ended. Zero while any runs or waits.
    pub quiet_for: Duration,
}
