//! What the control loop does to batch jobs: handing out tasks, and recording how they ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Applying, Job, JobEnding, State, Work};
use crate::batch::{Fault, JobAssignment, JobChange, Outcome, Step, Task};
use crate::command::Rejection;
use crate::ids::{Key, NodeId, ReplicaId};
use crate::json_inside::Json;
use crate::limits::{JOB_TROUBLES_KEPT, MAX_SHARDS, SETBACKS_PER_WORKER};

impl Work {
    pub fn has_given_up_on(&self, replica: &ReplicaId) -> bool {
        self.setbacks.get(replica).is_some_and(|(count, _)| *count >= SETBACKS_PER_WORKER)
    }
}

impl Job {
    /// The steps that can be taken now, and that no host has. Lowest shard first.
    pub fn open_steps(&self) -> Vec<Step> {
        let Some(work) = &self.work else { return Vec::new() };
        let mut taken: Vec<_> = work.tasks.values().map(|task| task.step).collect();
        taken.sort();
        let shards = self.survey.iter().flat_map(|survey| 0..survey.shards).map(Step::Predict);
        let all = [Step::Survey, Step::Publish].into_iter().chain(shards);
        all.filter(|step| self.needs(*step) && taken.binary_search(step).is_err()).collect()
    }

    fn needs(&self, step: Step) -> bool {
        match (&self.work, &self.ending, &self.survey, step) {
            (Some(_), Some(_), _, Step::Publish) | (Some(_), None, None, Step::Survey) => true,
            (Some(work), None, Some(survey), Step::Predict(shard)) => {
                shard < survey.shards && !work.parts.contains_key(&shard)
            }
            _ => false,
        }
    }

    fn work_mut(&mut self) -> &mut Work {
        self.work.as_mut().expect("only a job that has not ended is changed")
    }

    fn note(&mut self, fault: Fault, troubles: impl IntoIterator<Item = String>) {
        let room = JOB_TROUBLES_KEPT - self.troubles.len();
        self.troubles.extend(troubles.into_iter().take(room).map(|text| (fault, text)));
    }

    /// Once every shard has a run.
    fn natural_ending(&self) -> JobEnding {
        let first = self.troubles.iter().find(|(fault, _)| *fault == Fault::Input);
        match (self.tally.succeeded, first) {
            (0, Some((_, first))) => {
                JobEnding::Failed(Fault::Input, format!("every instance failed; {first}"))
            }
            (0, None) => JobEnding::Failed(Fault::Input, "the input holds no instance".into()),
            _ => JobEnding::Succeeded,
        }
    }
}

impl State {
    /// In order, up to the first that no longer holds.
    pub(super) fn advance_job(&mut self, key: Key, changes: Vec<JobChange>, entry: &mut Applying) {
        let _ = changes.into_iter().try_for_each(|it| self.apply_job_change(&key, it, entry));
        entry.touched.deployments.insert(key);
    }

    pub fn apply_job_change(
        &mut self,
        key: &Key,
        change: JobChange,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        let job = self.job(key)?;
        let work = job.work.as_ref().ok_or(Rejection::Outdated)?;
        match change {
            JobChange::Hand(task) => {
                let is_taken = work.tasks.values().any(|other| other.step == task.step);
                if is_taken || !job.needs(task.step) || !self.hosts.contains_key(&task.host) {
                    return Err(Rejection::Outdated);
                }
                self.hand(key, task, entry);
            }
            JobChange::Withdraw(number) => drop(self.take_task(key, number, entry)?),
            JobChange::Record(number, outcome) => {
                let task = self.take_task(key, number, entry)?;
                self.record(key, task, outcome, entry);
            }
            JobChange::Fail(cause) => {
                self.settle_job(key, JobEnding::Failed(Fault::Replica, cause), entry)
            }
        }
        Ok(())
    }

    fn job_mut(&mut self, key: &Key, entry: &Applying) -> &mut Job {
        let job = &mut Arc::make_mut(&mut self.jobs[key]).0;
        job.updated = entry.at;
        job
    }

    fn hand(&mut self, key: &Key, task: Task, entry: &mut Applying) {
        self.touch_assignments(task.host, entry);
        let job = self.job_mut(key, entry);
        if let Step::Predict(_) = task.step {
            job.started.get_or_insert(entry.at);
        }
        let work = job.work_mut();
        work.hosts.insert(task.host);
        work.tasks_given += 1;
        work.tasks.insert(work.tasks_given, task);
    }

    fn take_task(
        &mut self,
        key: &Key,
        number: u64,
        entry: &mut Applying,
    ) -> Result<Task, Rejection> {
        let task = self.job_mut(key, entry).work_mut().tasks.remove(&number);
        let task = task.ok_or(Rejection::Outdated)?;
        if self.hosts.contains_key(&task.host) {
            self.touch_assignments(task.host, entry);
        }
        Ok(task)
    }

    fn record(&mut self, key: &Key, task: Task, outcome: Outcome, entry: &mut Applying) {
        let job = self.job_mut(key, entry);
        match (task.step, outcome) {
            (Step::Publish, Outcome::Published) => return job.work = None,
            (Step::Publish, Outcome::Failed(_, cause)) => return job.fail_to_publish(cause),
            (_, Outcome::Failed(Fault::Input, cause)) => {
                return self.settle_job(key, JobEnding::Failed(Fault::Input, cause), entry);
            }
            (_, Outcome::Failed(fault, cause)) => {
                return task.replica.into_iter().for_each(|it| job.set_back(it, fault, &cause));
            }
            (Step::Survey, Outcome::Surveyed(survey)) if survey.shards <= MAX_SHARDS => {
                job.survey = Some(survey)
            }
            (Step::Predict(shard), Outcome::Predicted(part, troubles)) => {
                job.tally += part.tally;
                job.note(Fault::Input, troubles);
                job.work_mut().parts.insert(shard, part);
            }
            // No agent answers one step with another's outcome.
            _ => return,
        }
        let work = job.work_mut();
        task.replica.and_then(|replica| work.setbacks.remove(&replica));
        let done = work.parts.len() as u32;
        if job.survey.as_ref().is_some_and(|survey| survey.shards == done) {
            let ending = job.natural_ending();
            self.settle_job(key, ending, entry);
        }
    }

    /// Releases its replicas, and leaves only publishing to do. The first ending stands.
    pub(super) fn settle_job(&mut self, key: &Key, ending: JobEnding, entry: &mut Applying) {
        if self.jobs[key].ending.is_some() {
            return;
        }
        let job = self.job_mut(key, entry);
        job.ending = Some(ending);
        let work = job.work_mut();
        let (tasks, has_written) = (work.tasks.clone(), !work.hosts.is_empty());
        tasks.into_keys().for_each(|number| drop(self.take_task(key, number, entry)));
        if !has_written {
            self.job_mut(key, entry).work = None;
        }
        self.remove_deployment(key, "its batch job is over", entry);
    }

    pub(super) fn jobs_on(&self, host: NodeId) -> BTreeMap<Key, Json<JobAssignment>> {
        let assign = |(key, job, work): (&Key, &Job, &Work)| {
            let own = work.tasks.iter().filter(|(_, task)| task.host == host);
            let tasks: BTreeMap<_, _> = own.map(|(number, it)| (*number, it.clone())).collect();
            let publishes = tasks.first_key_value()?.1.step == Step::Publish;
            let assignment = JobAssignment {
                order: work.order.clone(),
                project: self.project(&key.project).needed_for(&work.order),
                survey: job.survey.clone(),
                parts: if publishes { work.parts.clone() } else { BTreeMap::new() },
                tasks,
            };
            Some((key.clone(), Json(assignment)))
        };
        self.unfinished_jobs().filter_map(assign).collect()
    }
}

impl Job {
    fn set_back(&mut self, replica: ReplicaId, fault: Fault, cause: &str) {
        let (count, last) = self.work_mut().setbacks.entry(replica.clone()).or_default();
        let was_trusted = *count < SETBACKS_PER_WORKER;
        *count += if fault == Fault::Replica { SETBACKS_PER_WORKER } else { 1 };
        cause.clone_into(last);
        if was_trusted && *count >= SETBACKS_PER_WORKER {
            self.note(fault, [format!("replica {replica} was given no more work: {cause}")]);
        }
    }

    fn fail_to_publish(&mut self, cause: String) {
        let work = self.work_mut();
        work.failed_publishings += 1;
        if work.failed_publishings < SETBACKS_PER_WORKER {
            return;
        }
        let has_output = !work.parts.is_empty();
        let cause = format!("its output could not be put in place: {cause}");
        self.work = None;
        match self.ending {
            Some(JobEnding::Succeeded) => {
                self.ending = Some(JobEnding::Failed(Fault::Storage, cause))
            }
            _ => self.note(Fault::Storage, has_output.then_some(cause)),
        }
    }
}
