//! `berth batch`. Changes go through the Vertex API, so that a job is checked in one place.

mod submit;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use berth_model::api::{JobStatus, Watched};
use berth_model::ids::{Key, Name};
use berth_model::state::{JobState, job_id, job_name};
use bytes::Bytes;
use clap::Subcommand;
use http::Method;

use super::follow::{self, OUTAGE_LIMIT};
use super::progress::Progress;
use crate::client::{Client, Refusal};
use crate::terminal::{note, print, print_json, table, word};

const POLL: Duration = Duration::from_millis(100);

#[derive(Subcommand)]
pub enum Batch {
    /// Run a model over files, on replicas of its own, and wait until it has finished.
    Submit(Box<submit::Submit>),
    /// Show the project's jobs, newest first.
    List {
        /// Print everything, as JSON.
        #[arg(long)]
        json: bool,
    },
    /// Show a job's progress, its output folder and its first failures.
    Status {
        #[arg(value_parser = job)]
        job: Name,
        /// Print everything, as JSON.
        #[arg(long)]
        json: bool,
    },
    /// Stop a job, and keep the results that it has.
    Cancel {
        #[arg(value_parser = job)]
        job: Name,
        /// Return once the change is committed.
        #[arg(long)]
        detach: bool,
    },
    /// Forget a job that has ended. Its output stays.
    Delete {
        #[arg(value_parser = job)]
        job: Name,
    },
}

/// Its name here, or its id or resource name in the Vertex API.
fn job(text: &str) -> Result<Name> {
    let last: Name = text.rsplit('/').next().unwrap_or(text).parse()?;
    Ok(job_name(job_id(&last))?)
}

impl Batch {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self {
            Self::Submit(submit) => submit.run(client).await?,
            Self::List { json } => match client.get::<Vec<JobStatus>>("jobs").await? {
                jobs if json => print_json(&jobs),
                jobs => print(&job_table(&jobs)),
            },
            Self::Status { job, json } => match find(client, &job).await? {
                job if json => print_json(&job),
                job => print(&describe(&job)),
            },
            Self::Cancel { job, detach } => {
                change(client, Method::POST, &job, ":cancel").await?;
                let job = if detach { find(client, &job).await } else { wait(client, &job).await };
                print(&describe(&job?));
            }
            Self::Delete { job } => {
                change(client, Method::DELETE, &job, "").await?;
                print(&format!("{job}: deleted"));
            }
        }
        Ok(())
    }
}

async fn find(client: &mut Client, name: &Name) -> Result<JobStatus> {
    client.get(&format!("jobs/{name}")).await
}

async fn change(client: &mut Client, method: Method, name: &Name, verb: &str) -> Result<()> {
    let JobStatus { project, location, .. } = find(client, name).await?;
    let id = job_id(name);
    let path =
        format!("/v1/projects/{project}/locations/{location}/batchPredictionJobs/{id}{verb}");
    client.fetch_at(method, &path, Bytes::new()).await.map(drop)
}

/// Until it has ended, with its progress on standard error.
async fn wait(client: &mut Client, name: &Name) -> Result<JobStatus> {
    let (started, mut heard) = (Instant::now(), Instant::now());
    let (mut progress, mut replicas) = (Progress::for_stderr(), Vec::new());
    loop {
        match find(client, name).await {
            Ok(job) if job.ended.is_some() => return Ok(job),
            Ok(job) => {
                heard = Instant::now();
                let mut lines = vec![summary(&job)];
                lines.retain(|line| progress.is_news(line, heard));
                if job.state != JobState::Running
                    && started.elapsed() > follow::UNREMARKABLE
                    && let Ok(Watched { deployment, .. }) =
                        client.get(&format!("deployments/{name}")).await
                {
                    let obstacles = follow::obstacles(&deployment);
                    lines.extend(obstacles.iter().filter(|it| !replicas.contains(*it)).cloned());
                    lines.extend(progress.line(&deployment));
                    replicas = obstacles;
                }
                for line in lines {
                    note(&format!("{name} [{}s] {line}", started.elapsed().as_secs()));
                }
            }
            Err(error) if error.is::<Refusal>() => return Err(error),
            Err(error) if heard.elapsed() > OUTAGE_LIMIT => {
                bail!("{name} carries on, but cannot be followed: {error:#}")
            }
            Err(_) => {}
        }
        tokio::time::sleep(POLL.max(started.elapsed() / 50).min(POLL * 10)).await;
    }
}

fn done(job: &JobStatus) -> String {
    job.total.map_or("-".into(), |total| format!("{}/{total}", job.succeeded + job.failed))
}

fn summary(job: &JobStatus) -> String {
    match job.total {
        Some(_) => format!("{}, {} done, {} failed", word(job.state), done(job), job.failed),
        None => word(job.state),
    }
}

fn describe(job: &JobStatus) -> String {
    let cause = job.error.as_ref().map_or(String::new(), |error| format!(": {error}"));
    let mut lines = vec![format!("{}: {}{cause}", job.name, summary(job))];
    lines.extend((job.succeeded + job.failed > 0).then(|| format!("output: {}", job.output)));
    lines.extend(job.troubles.iter().map(|trouble| format!("  {trouble}")));
    lines.join("\n")
}

pub fn job_table(jobs: &[JobStatus]) -> String {
    let row = |job: &JobStatus| {
        [
            Key { project: job.project.clone(), name: job.name.clone() }.to_string(),
            job.display_name.escape_debug().to_string(),
            job.model.to_string(),
            word(job.state),
            done(job),
            job.failed.to_string(),
        ]
    };
    table(["JOB", "DISPLAY NAME", "MODEL", "STATE", "DONE", "FAILED"], jobs.iter().map(row))
}
