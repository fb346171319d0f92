//! Changes to one model, endpoint or deployment, where a spec changes one of each.
//!
//! These travel as JSON inside the log, so a field with a default can be added.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::batch::NewJob;
use crate::ids::{Key, Name};
use crate::spec::{Settings, Spec};

/// What an API keeps with a thing in order to describe it later. The cluster never reads it.
pub type Annex = serde_json::Value;

/// Percentages that sum to 100, by deployment. An empty split takes no traffic.
pub type TrafficSplit = Vec<(Name, u32)>;

/// What people call a thing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub display_name: String,
    pub description: String,
    pub labels: BTreeMap<String, String>,
}

/// Where an edit has a `revision` or `generation`, it is the one that the edit was worked out
/// from, and any other makes it [`crate::command::Rejection::Outdated`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Edit {
    CreateModel {
        model: Name,
        location: Name,
        about: About,
        version: NewVersion,
    },
    AddVersion {
        model: Name,
        version: NewVersion,
    },
    /// Each alias leaves any other version that has it.
    DescribeVersion {
        model: Name,
        revision: u64,
        number: u32,
        /// What all of its versions share.
        shared: About,
        about: About,
        aliases: Vec<String>,
    },
    DeleteVersion {
        model: Name,
        number: u32,
    },
    DeleteModel {
        model: Name,
    },
    CreateEndpoint {
        endpoint: Name,
        location: Name,
        about: About,
        serving: Serving,
        annex: Annex,
    },
    UpdateEndpoint {
        endpoint: Name,
        revision: u64,
        about: About,
        serving: Serving,
        annex: Annex,
        traffic: TrafficSplit,
    },
    DeleteEndpoint {
        endpoint: Name,
    },
    Deploy(Box<Deploy>),
    /// One at a time, and only once it has deployed.
    Mutate {
        deployment: Name,
        generation: u64,
        settings: Box<Settings>,
    },
    /// Also cancels a deploy. With no split, it must have no traffic or be its endpoint's last.
    Undeploy {
        deployment: Name,
        traffic: Option<TrafficSplit>,
    },
    /// Undoes the deploy or mutation that the operation waits for, unless that has ended.
    Cancel {
        deployment: Name,
        operation: u64,
    },
    CreateJob(Box<NewJob>),
    CancelJob {
        job: Name,
    },
    DeleteJob {
        job: Name,
    },
}

impl Edit {
    /// For the audit record.
    pub fn action(&self, project: &Name) -> String {
        let (verb, name) = match self {
            Self::CreateModel { model, .. } => ("upload model", model),
            Self::AddVersion { model, .. } => ("upload a version of model", model),
            Self::DescribeVersion { model, .. } => ("update model", model),
            Self::DeleteVersion { model, .. } => ("delete a version of model", model),
            Self::DeleteModel { model } => ("delete model", model),
            Self::CreateEndpoint { endpoint, .. } => ("create endpoint", endpoint),
            Self::UpdateEndpoint { endpoint, .. } => ("update endpoint", endpoint),
            Self::DeleteEndpoint { endpoint } => ("delete endpoint", endpoint),
            Self::Deploy(deploy) => ("deploy", &deploy.spec.name),
            Self::Mutate { deployment, .. } => ("mutate", deployment),
            Self::Undeploy { deployment, .. } => ("undeploy", deployment),
            Self::Cancel { deployment, .. } => ("cancel an operation on", deployment),
            Self::CreateJob(job) => ("create batch job", &job.spec.name),
            Self::CancelJob { job } => ("cancel batch job", job),
            Self::DeleteJob { job } => ("delete batch job", job),
        };
        format!("{verb} {}", Key { project: project.clone(), name: name.clone() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewVersion {
    pub about: About,
    pub aliases: Vec<String>,
    /// What to run. It becomes a template only with an endpoint and a size.
    pub annex: Annex,
}

/// What gateways need to know of an endpoint, beside its traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Serving {
    /// Its creator asked for a dedicated endpoint, which outranks any opting out.
    pub dedicated: bool,
    pub inference_timeout: Option<std::time::Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Deploy {
    /// Its name is the deployment's.
    pub spec: Spec,
    pub endpoint: Name,
    pub model: Name,
    pub model_version: u32,
    /// Unique in the endpoint.
    pub id: Name,
    pub display_name: String,
    pub annex: Annex,
    /// In force once the deploy succeeds. With none, only an endpoint's first deployment gets
    /// traffic.
    pub traffic: Option<TrafficSplit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Model,
    ModelVersion,
    Endpoint,
    Deployment,
    MachineType,
    Setting,
    Job,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Model => "model",
            Self::ModelVersion => "model version",
            Self::Endpoint => "endpoint",
            Self::Deployment => "deployment",
            Self::Job => "batch job",
            Self::MachineType => "machine type",
            Self::Setting => "project setting",
        })
    }
}
