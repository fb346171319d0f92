//! `berth apply`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use berth_model::api::{DeploymentState, DeploymentStatus, ReplicaState};
use berth_model::command::{Applied, ApplyEffect};
use berth_model::limits::{FAILED_STARTS_PER_DEPLOY, MAX_SPEC_FILE_BYTES, SETBACKS_PER_DEPLOY};
use berth_model::machines::MachineTypes;
use berth_model::spec::Spec;
use berth_model::units::count_of;
use http::Method;

use super::follow::Follower;
use super::{machine_types, why};
use crate::client::Client;
use crate::terminal::{note, print};

/// A failed deploy's replicas get this long to exit before `apply` stops waiting for them.
const RELEASE_LIMIT: Duration = Duration::from_secs(45);

pub struct SpecFile {
    pub text: Vec<u8>,
    pub folder: PathBuf,
    /// For errors.
    pub name: String,
}

impl SpecFile {
    /// Checks it here, so that errors name the file. Only its machine types need the cluster.
    pub async fn read_for(path: &Path, client: impl FnOnce() -> Result<Client>) -> Result<Self> {
        let file = Self::read(path)?;
        let parse = |types| file.specs(&types, "applied");
        match parse(MachineTypes::default()) {
            Err(refusal) if refusal.to_string().contains("resources.") => {
                let fetched = async { machine_types::of_cluster(&mut client()?).await };
                parse(fetched.await.unwrap_or_default())?
            }
            parsed => parsed?,
        };
        Ok(file)
    }

    /// `done` is what a bad file keeps from happening.
    pub fn read_specs(path: &Path, done: &str) -> Result<(Self, Vec<Spec>)> {
        let file = Self::read(path)?;
        file.specs(&MachineTypes::default(), done).map(|specs| (file, specs))
    }

    fn specs(&self, types: &MachineTypes, done: &str) -> Result<Vec<Spec>> {
        berth_spec::parse_with(&self.text, types)
            .map_err(|problems| anyhow!("nothing was {done}\n{}", problems.in_file(&self.name)))
    }

    fn read(path: &Path) -> Result<Self> {
        let from_stdin = path == Path::new("-");
        let name = if from_stdin { "stdin".into() } else { path.display().to_string() };
        let read = || {
            let source: Box<dyn Read> = if from_stdin {
                Box::new(std::io::stdin())
            } else {
                Box::new(std::fs::File::open(path)?)
            };
            let mut text = Vec::new();
            source.take(MAX_SPEC_FILE_BYTES as u64 + 1).read_to_end(&mut text)?;
            // A pipe has no folder of its own.
            let beside =
                path.parent().filter(|parent| path.is_file() && !parent.starts_with("/dev"));
            let folder = Path::new(".").join(beside.unwrap_or(Path::new(""))).canonicalize()?;
            std::io::Result::Ok(Self { text, folder, name })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}

pub async fn submit(client: &mut Client, file: SpecFile) -> Result<Vec<Applied>> {
    let folder =
        file.folder.to_str().context("the spec file's folder has a name that is not UTF-8")?;
    let query =
        form_urlencoded::Serializer::new(String::new()).append_pair("folder", folder).finish();
    client.call(Method::POST, &format!("apply?{query}"), file.text.into()).await
}

pub async fn apply(client: &mut Client, file: SpecFile, detach: bool) -> Result<()> {
    let applied = submit(client, file).await?;
    for Applied { name, effect, .. } in &applied {
        let effect = match effect {
            ApplyEffect::Created => "created",
            ApplyEffect::Replacing => "changed; its replicas are replaced one at a time",
            ApplyEffect::Adjusted => "changed; no replica restarts",
            ApplyEffect::Unchanged => "unchanged",
        };
        print(&format!("{name}: {effect}"));
    }
    if detach {
        return Ok(());
    }
    let mut failed = Vec::new();
    for each in &applied {
        match wait(client, each).await? {
            Ok(ready) => print(&format!(
                "{}: {} ready at {}/e/{0}/",
                each.name,
                count_of(ready as usize, "replica"),
                client.project.as_ref().map_or(String::new(), |project| format!("/p/{project}"))
            )),
            Err(failure) => {
                note(&format!("{}: {failure}", each.name));
                failed.push(each.name.as_str());
            }
        }
    }
    if failed.is_empty() { Ok(()) } else { Err(anyhow!("{} did not deploy", failed.join(", "))) }
}

/// Gives the number of ready replicas, or what went wrong.
async fn wait(client: &mut Client, applied: &Applied) -> Result<Result<u32, String>> {
    let mut follower = Follower::new(client, &applied.name, applied.generation);
    let mut failed_at = None;
    loop {
        let Some(deployment) =
            follower.next().await?.filter(|it| it.generation == applied.generation)
        else {
            return Ok(Err("someone else changed or deleted it meanwhile".into()));
        };
        if let Some(failure) = why::failure(&deployment) {
            let is_left_over = |outdated| outdated || deployment.state == DeploymentState::Failed;
            let holding = deployment.replicas.iter().any(|replica| is_left_over(replica.outdated));
            if !holding || failed_at.get_or_insert_with(Instant::now).elapsed() > RELEASE_LIMIT {
                return Ok(Err(failure));
            }
        } else if let Some(outcome) = outcome_if_deployed(&deployment) {
            return Ok(outcome);
        } else {
            follower.show(&deployment);
        }
    }
}

/// What deployed once may be down now, and applying it again must not call that ready.
fn outcome_if_deployed(deployment: &DeploymentStatus) -> Option<Result<u32, String>> {
    if deployment.state != DeploymentState::Deployed {
        return None;
    }
    if deployment.ready >= deployment.required.unwrap_or(deployment.min) {
        return Some(Ok(deployment.ready));
    }
    let attempts: u64 = deployment.setbacks.iter().map(|it| u64::from(it.count)).sum();
    if let Some(reason) = &deployment.pending_reason
        && attempts >= SETBACKS_PER_DEPLOY.into()
    {
        return Some(Err(format!("its replicas cannot be prepared: {reason}")));
    }
    let crashing = deployment.replicas.iter().find(|replica| {
        replica.state == ReplicaState::Unhealthy
            || (replica.state == ReplicaState::Crashed
                && replica.restarts >= FAILED_STARTS_PER_DEPLOY)
    })?;
    let (problem, name) = (crashing.problem.as_deref().unwrap_or_default(), &deployment.name);
    Some(Err(format!("replica {} keeps failing: {problem}; see `berth logs {name}`", crashing.id)))
}
