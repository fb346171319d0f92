//! Following one deployment as it changes.

use std::time::{Duration, Instant};

use anyhow::Result;
use berth_model::api::{DeploymentStatus, Watched};
use berth_model::ids::Name;
use http::StatusCode;

use super::progress::Progress;
use super::why;
use crate::client::{Client, Refusal};
use crate::terminal::note;

/// How long the schedulers may be away, as in a restart, before following gives up.
pub const OUTAGE_LIMIT: Duration = Duration::from_secs(60);
/// Most placements and reconnections take less than this, and are not worth a line.
pub const UNREMARKABLE: Duration = Duration::from_millis(400);

pub struct Follower<'a> {
    client: &'a mut Client,
    name: &'a Name,
    /// The revision that a scheduler must have passed for its answer to be news.
    after: u64,
    started: Instant,
    shown: Vec<String>,
    progress: Progress,
}

impl<'a> Follower<'a> {
    pub fn new(client: &'a mut Client, name: &'a Name, from_revision: u64) -> Self {
        let after = from_revision.saturating_sub(1);
        Self {
            client,
            name,
            after,
            started: Instant::now(),
            shown: Vec::new(),
            progress: Progress::for_stderr(),
        }
    }

    /// The deployment after its next change or a short wait, or `None` if it is gone.
    pub async fn next(&mut self) -> Result<Option<DeploymentStatus>> {
        let since = Instant::now();
        loop {
            let path = format!("deployments/{}?after={}", self.name, self.after);
            let trouble = match self.client.get::<Watched>(&path).await {
                Ok(watched) if !watched.stale => {
                    self.after = watched.revision;
                    return Ok(Some(watched.deployment));
                }
                Ok(_) => anyhow::anyhow!("a majority of the schedulers cannot be reached"),
                Err(error) => match error.downcast_ref() {
                    Some(Refusal(StatusCode::NOT_FOUND, _)) => return Ok(None),
                    Some(_) => return Err(error),
                    None => error,
                },
            };
            if since.elapsed() > OUTAGE_LIMIT {
                return Err(trouble.context("the change is committed, but cannot be followed"));
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Prints what has not been printed already.
    pub fn show(&mut self, deployment: &DeploymentStatus) {
        if self.started.elapsed() < UNREMARKABLE {
            return;
        }
        let lines = [vec![why::tally(deployment)], obstacles(deployment)].concat();
        let progress = self.progress.line(deployment);
        for line in lines.iter().filter(|line| !self.shown.contains(line)).chain(&progress) {
            note(&format!("{} [{}s] {line}", self.name, self.started.elapsed().as_secs()));
        }
        self.shown = lines;
    }
}

/// What keeps its replicas from being ready.
pub fn obstacles(deployment: &DeploymentStatus) -> Vec<String> {
    let problems = deployment
        .replicas
        .iter()
        .filter_map(|replica| Some(format!("{}: {}", replica.id, replica.problem.as_ref()?)));
    let pending = deployment.pending_reason.iter().map(|reason| format!("pending: {reason}"));
    // Each attempt passes through several states that all repeat its cause.
    let is_news = |line: &String| !deployment.setbacks.iter().any(|it| line.contains(&it.cause));
    let setbacks = deployment.setbacks.iter().map(why::setback);
    pending.chain(problems).filter(is_news).chain(setbacks).collect()
}
