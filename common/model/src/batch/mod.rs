//! Batch jobs: what one is asked to do, and what passes between schedulers and hosts about it.
//!
//! One host surveys the input and cuts it into shards. Replicas' hosts predict the shards, each run
//! under a hidden name of its own. The log accepts one run of each shard, and one host publishes
//! those. So a run that was given up on can do no harm, however long it carries on.

mod place;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::place::Place;
use crate::access::Secret;
use crate::edit::{About, Annex};
use crate::ids::{Key, Name, NodeId, ReplicaId};
use crate::project::{BucketLogin, ProjectSettings, StoragePath};
use crate::spec::Spec;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewJob {
    /// For its replicas. Its name is the job's.
    pub spec: Spec,
    pub label: Label,
    pub order: Order,
}

/// What is kept of a job's request after it has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Label {
    pub location: Name,
    pub model: Name,
    pub model_version: u32,
    pub model_display_name: String,
    pub about: About,
    /// Its output folder.
    pub output: StoragePath,
    pub annex: Annex,
}

/// What hosts are to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub inputs: Vec<Place>,
    pub format: Format,
    pub shaping: Shaping,
    /// A folder that is this job's alone.
    pub output: Place,
    /// JSON text, sent beside every batch.
    pub parameters: Option<String>,
    pub batch_size: u32,
    pub replicas: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Format {
    #[default]
    Jsonl,
    Csv,
}

/// How a record becomes an instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shaping {
    /// By default a line is sent as it is, and a row as an array.
    pub shape: Option<Shape>,
    /// Kept from the model, and written in the instance's place.
    pub key: Option<String>,
    pub included: Vec<String>,
    pub excluded: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Shape {
    Object,
    Array,
}

impl Shaping {
    pub fn named_fields(&self) -> impl Iterator<Item = &String> {
        self.key.iter().chain(&self.included).chain(&self.excluded)
    }

    pub fn names_fields(&self) -> bool {
        self.named_fields().next().is_some()
    }
}

impl Order {
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.inputs.iter().chain([&self.output])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub host: NodeId,
    /// Publishing needs none.
    pub replica: Option<ReplicaId>,
    pub step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    Survey,
    Predict(u32),
    Publish,
}

/// The list of files and cuts stays beside the output, so that the log's size does not follow it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    /// Names that list, and shows that nobody has changed it.
    pub sha256: String,
    pub shards: u32,
    pub records: u64,
}

/// One run of one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    /// In its files' names. An agent that restarts runs the same task under another.
    pub run: u64,
    pub tally: Tally,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub succeeded: u64,
    pub failed: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.succeeded += more.succeeded;
        self.failed += more.failed;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Surveyed(Survey),
    /// With the first few records that failed.
    Predicted(Part, Vec<String>),
    Published,
    Failed(Fault, String),
}

/// What a failed task is blamed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    /// No other try would go better.
    Input,
    /// Storage, or this host's way to it.
    Storage,
    /// The replica cannot predict anything.
    Replica,
}

/// One job's work on one host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobAssignment {
    pub order: Arc<Order>,
    /// Only the buckets that it uses.
    pub project: ProjectSettings,
    pub survey: Option<Survey>,
    /// The accepted runs by shard, for a host that is to publish them.
    pub parts: BTreeMap<u32, Part>,
    /// By a number that the job never gives again.
    pub tasks: BTreeMap<u64, Task>,
}

impl JobAssignment {
    /// A scheduler decrypts them as it sends them.
    pub fn keys_mut(&mut self) -> impl Iterator<Item = &mut Secret> {
        self.project.buckets.values_mut().filter_map(|access| match &mut access.login {
            BucketLogin::Key(key) => Some(key),
            BucketLogin::Anonymous | BucketLogin::HostIdentity => None,
        })
    }
}

/// How a host's finished tasks ended, for as long as they are assigned to it.
pub type Outcomes = BTreeMap<Key, BTreeMap<u64, Outcome>>;

/// What the control loop has decided for a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum JobChange {
    Hand(Task),
    Withdraw(u64),
    Record(u64, Outcome),
    Fail(String),
}
