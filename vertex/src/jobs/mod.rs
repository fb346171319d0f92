//! Batch prediction jobs.

mod order;
mod request;
mod view;

use berth_model::access::Role;
use berth_model::edit::Edit;
use berth_model::ids::Key;
use berth_model::state::{Job, State, in_project, job_name};
use berth_wire::clock::wall_now;

use crate::call::Call;
use crate::error::Result;
use crate::manage::calls::{commit, read, start};
use crate::manage::listing::{self, Query, Row};
use crate::manage::receipts::Work;
use crate::manage::resources::missing;
use crate::manage::values;
use crate::names::Parent;
use crate::pb;

/// `projects/P/locations/L/batchPredictionJobs/ID`.
struct JobName<'a> {
    parent: Parent,
    text: &'a str,
    id: &'a str,
}

impl<'a> JobName<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let (parent, id) = Parent::of("name", text, "batchPredictionJobs")?;
        Ok(Self { parent, text, id })
    }

    fn find<'s>(&self, state: &'s State) -> Result<(Key, &'s Job)> {
        let found = job_name(self.id).ok().and_then(|name| {
            let key = Key { project: self.parent.project.clone(), name };
            let job =
                state.job(&key).ok().filter(|it| it.label.location == self.parent.location)?;
            Some((key, job))
        });
        found.ok_or_else(|| missing(self.text.escape_debug()))
    }
}

pub async fn create(
    call: &Call,
    request: pb::CreateBatchPredictionJobRequest,
) -> Result<pb::BatchPredictionJob> {
    let parent = Parent::parse("parent", &request.parent)?;
    let given = request.batch_prediction_job.unwrap_or_default();
    let plan = |state: &State| {
        let circumstances = request::Circumstances {
            state,
            parent: &parent,
            is_dev: call.control.is_dev(),
            id: values::random_id(),
            now: wall_now(),
        };
        let job = circumstances.read(&given).map_err(|error| error.under("batchPredictionJob"))?;
        let key = Key { project: parent.project.clone(), name: job.spec.name.clone() };
        Ok((key, Edit::CreateJob(job.into())))
    };
    let committed = commit(call, &parent, plan, |_| None).await;
    let (key, _, state) = committed.map_err(|mut error| {
        // A size that no host has is blamed as if in a deploy.
        error.field = error.field.map(|it| it.replacen("deployedModel", "batchPredictionJob", 1));
        error
    })?;
    view::job(&state, &key, state.job(&key)?)
}

pub async fn get(
    call: &Call,
    request: pb::GetBatchPredictionJobRequest,
) -> Result<pb::BatchPredictionJob> {
    let name = JobName::parse(&request.name)?;
    read(call, Role::Read, &name.parent, |state| {
        name.find(state).and_then(|(key, job)| view::job(state, &key, job))
    })
}

pub async fn list(
    call: &Call,
    request: pb::ListBatchPredictionJobsRequest,
) -> Result<pb::ListBatchPredictionJobsResponse> {
    let pb::ListBatchPredictionJobsRequest { parent, filter, page_size, page_token, read_mask } =
        &request;
    let parent = Parent::parse("parent", parent)?;
    read(call, Role::Read, &parent, |state| {
        let own = in_project(&state.jobs, &parent.project)
            .filter(|(_, job)| job.label.location == parent.location);
        let rows = own.map(|(key, job)| Row {
            id: key.name.to_string(),
            texts: vec![
                job.label.about.display_name.clone(),
                job.label.model_display_name.clone(),
                view::state(state, key, job).as_str_name().into(),
            ],
            labels: job.label.about.labels.clone(),
            created: job.created,
            updated: job.updated,
            item: (key, job),
        });
        let query = Query { filter, order_by: "", page_size: *page_size, page_token };
        let fields = ["display_name", "model_display_name", "state"];
        let (jobs, next_page_token) =
            listing::page(query, &fields, rows, |(key, job)| view::job(state, key, job))?;
        let jobs = listing::masked(jobs, read_mask.as_ref())?;
        Ok(pb::ListBatchPredictionJobsResponse { batch_prediction_jobs: jobs, next_page_token })
    })
}

pub async fn cancel(call: &Call, request: pb::CancelBatchPredictionJobRequest) -> Result<()> {
    let name = JobName::parse(&request.name)?;
    let plan = |state: &State| Ok(((), Edit::CancelJob { job: name.find(state)?.0.name }));
    commit(call, &name.parent, plan, |_| None).await.map(drop)
}

pub async fn delete(
    call: &Call,
    request: pb::DeleteBatchPredictionJobRequest,
) -> Result<pb::Operation> {
    let name = JobName::parse(&request.name)?;
    let plan = |state: &State| {
        let job = name.find(state)?.0.name;
        Ok(((job.clone(), Work::DeleteJob), Edit::DeleteJob { job }))
    };
    start(call, &name.parent, plan).await
}
