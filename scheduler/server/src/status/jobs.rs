//! Builds the native API's view of batch jobs.

use berth_model::api::JobStatus;
use berth_model::ids::Key;
use berth_model::state::{Job, JobEnding, State};

/// Newest first: all that have not ended, and `most_ended` of the rest.
pub fn jobs(state: &State, is_shown: impl Fn(&Key) -> bool, most_ended: usize) -> Vec<JobStatus> {
    let mut all: Vec<_> = state.jobs.iter().filter(|(key, _)| is_shown(key)).collect();
    all.sort_by_key(|(_, job)| std::cmp::Reverse(job.created));
    let mut room = 0..most_ended;
    all.retain(|(_, job)| !job.has_ended() || room.next().is_some());
    all.into_iter().map(|(key, each)| job(state, key, each)).collect()
}

pub fn job(state: &State, key: &Key, job: &Job) -> JobStatus {
    JobStatus {
        name: key.name.clone(),
        project: key.project.clone(),
        location: job.label.location.clone(),
        display_name: job.label.about.display_name.clone(),
        model: job.label.model.clone(),
        state: state.state_of_job(key, job),
        succeeded: job.tally.succeeded,
        failed: job.tally.failed,
        total: job.survey.as_ref().map(|survey| survey.records),
        output: job.label.output.to_string(),
        error: match &job.ending {
            Some(JobEnding::Failed(_, cause)) => Some(cause.clone()),
            _ => None,
        },
        troubles: job.troubles.iter().map(|(_, text)| text.clone()).collect(),
        created: job.created,
        ended: job.has_ended().then_some(job.updated),
    }
}
