//! A job, as Vertex AI shows it.

use berth_model::batch::Fault;
use berth_model::ids::Key;
use berth_model::state::{Job, JobEnding, JobState, State, job_id};

use crate::error::{Code, Error, Result};
use crate::manage::resources::ModelName;
use crate::manage::values::{from_annex, show_time};
use crate::names::Parent;
use crate::pb;

/// Never `PARTIALLY_SUCCEEDED`, for which the Python SDK would wait for ever.
pub fn state(state: &State, key: &Key, job: &Job) -> pb::JobState {
    match state.state_of_job(key, job) {
        JobState::Queued => pb::JobState::Queued,
        JobState::Pending => pb::JobState::Pending,
        JobState::Running => pb::JobState::Running,
        JobState::Cancelling => pb::JobState::Cancelling,
        JobState::Succeeded => pb::JobState::Succeeded,
        JobState::Failed => pb::JobState::Failed,
        JobState::Cancelled => pb::JobState::Cancelled,
    }
}

pub fn job(all: &State, key: &Key, job: &Job) -> Result<pb::BatchPredictionJob> {
    let label = &job.label;
    let parent = Parent { project: key.project.clone(), location: label.location.clone() };
    let error = match job.ending.as_ref().filter(|_| job.has_ended()) {
        Some(JobEnding::Failed(fault, cause)) => Some(status(*fault, cause)),
        Some(JobEnding::Cancelled) => {
            Some(Error::new(Code::Cancelled, "it was cancelled").status())
        }
        Some(JobEnding::Succeeded) | None => None,
    };
    let gcs_output_directory = label.output.to_string();
    Ok(pb::BatchPredictionJob {
        name: format!("{parent}/batchPredictionJobs/{}", job_id(&key.name)),
        display_name: label.about.display_name.clone(),
        labels: label.about.labels.clone(),
        model: ModelName::of(&parent, &label.model).to_string(),
        model_version_id: label.model_version.to_string(),
        state: state(all, key, job).into(),
        error,
        partial_failures: job.troubles.iter().map(|(fault, text)| status(*fault, text)).collect(),
        output_info: Some(pb::batch_prediction_job::OutputInfo { gcs_output_directory }),
        completion_stats: Some(pb::CompletionStats {
            successful_count: job.tally.succeeded as i64,
            failed_count: job.tally.failed as i64,
            incomplete_count: job.incomplete().map_or(-1, |count| count as i64),
        }),
        create_time: show_time(job.created),
        start_time: job.started.and_then(show_time),
        end_time: show_time(job.updated).filter(|_| job.has_ended()),
        update_time: show_time(job.updated),
        ..from_annex(&label.annex)?
    })
}

fn status(fault: Fault, message: &str) -> pb::Status {
    let code = if fault == Fault::Input { Code::InvalidArgument } else { Code::FailedPrecondition };
    Error::new(code, message).status()
}
