//! Batch jobs, and what users do to them. A job's replicas are those of a deployment with its key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::edits::require_room;
use super::{Applying, Origin, State};
use crate::batch::{Fault, Label, NewJob, Order, Part, Survey, Tally, Task};
use crate::command::Rejection;
use crate::edit::Kind;
use crate::ids::{Key, Name, NodeId, ParseError, ReplicaId};
use crate::json_inside::Json;
use crate::limits::{JOBS_KEPT, MAX_UNFINISHED_JOBS};
use crate::units::Timestamp;

const NAME_PREFIX: &str = "batch-";

/// What berth calls the job that the Vertex API knows by `id`.
pub fn job_name(id: &str) -> Result<Name, ParseError> {
    format!("{NAME_PREFIX}{id}").parse()
}

pub fn job_id(name: &Name) -> &str {
    name.as_str().strip_prefix(NAME_PREFIX).unwrap_or(name.as_str())
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub label: Arc<Label>,
    pub created: Timestamp,
    /// When a replica was first given a shard.
    pub started: Option<Timestamp>,
    /// Once it has ended, when it did.
    pub updated: Timestamp,
    pub survey: Option<Survey>,
    pub tally: Tally,
    /// The first few things that went wrong without ending it.
    pub troubles: Vec<(Fault, String)>,
    /// Settled before its output is published.
    pub ending: Option<JobEnding>,
    /// Until it has ended.
    pub work: Option<Work>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum JobEnding {
    Succeeded,
    Failed(Fault, String),
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    pub order: Arc<Order>,
    /// The accepted run of each shard that has one.
    pub parts: BTreeMap<u32, Part>,
    pub tasks: BTreeMap<u64, Task>,
    pub tasks_given: u64,
    /// Tasks that each replica has failed in a row, and the last one's cause.
    pub setbacks: BTreeMap<ReplicaId, (u32, String)>,
    pub failed_publishings: u32,
    /// Those that may have written something.
    pub hosts: BTreeSet<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum JobState {
    /// No host has room for a replica yet.
    Queued,
    Pending,
    Running,
    Cancelling,
    Succeeded,
    Failed,
    Cancelled,
}

impl Job {
    pub fn has_ended(&self) -> bool {
        self.work.is_none()
    }

    /// Records that are in neither results nor errors. Unknown before the survey.
    pub fn incomplete(&self) -> Option<u64> {
        let records = self.survey.as_ref()?.records;
        Some(records.saturating_sub(self.tally.succeeded + self.tally.failed))
    }
}

impl State {
    pub fn job(&self, key: &Key) -> Result<&Job, Rejection> {
        let found = self.jobs.get(key).map(|job| &job.0);
        found.ok_or_else(|| Rejection::Missing(Kind::Job, key.to_string()))
    }

    pub fn unfinished_jobs(&self) -> impl Iterator<Item = (&Key, &Job, &Work)> {
        self.jobs.iter().filter_map(|(key, job)| Some((key, &job.0, job.work.as_ref()?)))
    }

    pub fn state_of_job(&self, key: &Key, job: &Job) -> JobState {
        let is_unplaced = || self.deployments.get(key).is_some_and(|it| it.replicas.is_empty());
        match (&job.ending, job.has_ended()) {
            (Some(JobEnding::Succeeded), true) => JobState::Succeeded,
            (Some(JobEnding::Failed(..)), true) => JobState::Failed,
            (Some(JobEnding::Cancelled), true) => JobState::Cancelled,
            (Some(JobEnding::Cancelled), false) => JobState::Cancelling,
            _ if job.started.is_some() => JobState::Running,
            _ if is_unplaced() => JobState::Queued,
            _ => JobState::Pending,
        }
    }

    pub(super) fn create_job(
        &mut self,
        project: &Name,
        NewJob { spec, label, order }: NewJob,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        let key = Key { project: project.clone(), name: spec.name.clone() };
        self.require_version(&key.sibling(&label.model), label.model_version)?;
        let shares_output = self.jobs.values().any(|other| other.label.output == label.output);
        if shares_output || self.jobs.contains_key(&key) || self.deployments.contains_key(&key) {
            // The caller chose names that were free.
            return Err(Rejection::Outdated);
        }
        require_room(Kind::Job, self.unfinished_jobs().count(), MAX_UNFINISHED_JOBS)?;
        self.check_spec(project, &spec)?;
        self.require_quota(project, &spec.template.resources, order.replicas)?;

        self.set_version(&key, spec, entry);
        let deployment = self.deployment_mut(&key);
        (deployment.model, deployment.origin) = (label.model.clone(), Json(Origin::Job));
        let job = Job {
            label: label.into(),
            created: entry.at,
            started: None,
            updated: entry.at,
            survey: None,
            tally: Tally::default(),
            troubles: Vec::new(),
            ending: None,
            work: Some(Work {
                order: order.into(),
                parts: BTreeMap::new(),
                tasks: BTreeMap::new(),
                tasks_given: 0,
                setbacks: BTreeMap::new(),
                failed_publishings: 0,
                hosts: BTreeSet::new(),
            }),
        };
        self.jobs.insert(key, Arc::new(Json(job)));
        self.prune_jobs();
        Ok(())
    }

    /// It comes too late for a job that is only publishing.
    pub(super) fn cancel_job(&mut self, key: &Key, entry: &mut Applying) -> Result<(), Rejection> {
        if self.job(key)?.has_ended() {
            return Err(Rejection::Conflict(format!("batch job {key} has already ended")));
        }
        self.settle_job(key, JobEnding::Cancelled, entry);
        Ok(())
    }

    /// Its output stays.
    pub(super) fn delete_job(&mut self, key: &Key) -> Result<(), Rejection> {
        if !self.job(key)?.has_ended() {
            let message = format!("batch job {key} has not ended; cancel it first");
            return Err(Rejection::Conflict(message));
        }
        self.jobs.remove(key);
        Ok(())
    }

    /// Those that ended first go first.
    fn prune_jobs(&mut self) {
        let ended = self.jobs.iter().filter(|(_, job)| job.has_ended());
        let mut ended: Vec<_> = ended.map(|(key, job)| (job.updated, key.clone())).collect();
        ended.sort();
        for (_, key) in &ended[..ended.len().saturating_sub(JOBS_KEPT)] {
            self.jobs.remove(key);
        }
    }
}
