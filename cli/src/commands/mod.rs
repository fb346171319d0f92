//! The commands that call a cluster.

mod access;
pub mod apply;
mod batch;
mod cluster;
mod env;
mod follow;
mod gpus;
mod host;
mod machine_types;
mod metric;
mod progress;
mod project;
mod quota;
mod recommend;
mod status;
mod why;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use berth_model::api::{ReplicaLog, ReplicaState, Status, Watched};
use berth_model::ids::{Name, ReplicaId};
use clap::{Args, Subcommand};
use http::Method;

use self::follow::Follower;
use crate::client::{Client, ClientConfig};
use crate::terminal::{note, print, print_json};

#[derive(Subcommand)]
pub enum Command {
    /// Create or change the deployments in a spec file, and wait until they are ready.
    Apply {
        /// A YAML or JSON spec file, or - for standard input.
        #[arg(short, long)]
        file: PathBuf,
        /// Return once the change is committed.
        #[arg(long)]
        detach: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Drain and stop a deployment's replicas, and remove its endpoint.
    Delete {
        name: Name,
        /// Return once the change is committed.
        #[arg(long)]
        detach: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Show schedulers, hosts, GPUs and deployments.
    Status {
        /// Print everything, as JSON.
        #[arg(long)]
        json: bool,
    },
    /// Show each GPU and slice, with its holder, duty cycle, memory and health.
    Gpus(gpus::Gpus),
    /// Explain a deployment's replica count, and where each replica is or why it is not.
    Why {
        name: Name,
        /// Print everything, as JSON.
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Replay a deployment's history, and say which scaling settings would have cost least.
    Recommend(recommend::Recommend),
    /// Print the latest output of a deployment's replicas.
    Logs {
        name: Name,
        /// Lines from each replica.
        #[arg(short = 'n', long, default_value_t = 100)]
        tail: u32,
        /// Only this replica.
        #[arg(long)]
        replica: Option<ReplicaId>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Run a model over files.
    Batch {
        #[command(subcommand)]
        command: batch::Batch,
        #[command(flatten)]
        scope: Scope,
    },
    /// Push the values of custom metrics.
    Metric {
        #[command(subcommand)]
        command: metric::Metric,
        #[command(flatten)]
        scope: Scope,
    },
    /// Make, list and revoke tokens.
    #[command(subcommand)]
    Token(access::Token),
    /// Keep values that specs name in `env` or as credentials, and that berth never shows.
    Secret {
        #[command(subcommand)]
        command: access::Secret,
        #[command(flatten)]
        scope: Scope,
    },
    /// Set a project's credentials, storage roots and trust.
    #[command(subcommand)]
    Project(project::Project),
    /// List the sizes that deployments can name, and add your own.
    MachineTypes(machine_types::Command),
    /// Limit the CPUs and GPUs that a project's replicas hold.
    #[command(subcommand)]
    Quota(quota::Quota),
    /// Take hosts out of use.
    #[command(subcommand)]
    Host(host::Host),
    /// Pause, back up and repair the cluster.
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    /// Print shell exports of BERTH_API, BERTH_CA_FILE and BERTH_TOKEN.
    Env(env::Env),
}

#[derive(Args, Clone)]
pub struct Scope {
    /// [default: the token's project, or else `default`]
    #[arg(long, global = true, env = "BERTH_PROJECT")]
    project: Option<Name>,
}

fn client() -> Result<Client> {
    Client::new(&ClientConfig::find()?)
}

impl Scope {
    fn client(self) -> Result<Client> {
        let mut client = client()?;
        client.project = self.project;
        Ok(client)
    }
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Apply { file, detach, scope } => {
                let file = apply::SpecFile::read_for(&file, || scope.clone().client()).await?;
                apply::apply(&mut scope.client()?, file, detach).await?;
            }
            Self::Delete { name, detach, scope } => {
                delete(&mut scope.client()?, &name, detach).await?
            }
            Self::Status { json } => match client()?.get::<Status>("status").await? {
                status if json => print_json(&status),
                status => print(&status::render(&status)),
            },
            Self::Why { name, json, scope } => {
                match scope.client()?.get::<Watched>(&format!("deployments/{name}")).await? {
                    watched if json => print_json(&watched),
                    watched => print(&why::render(&watched)),
                }
            }
            Self::Logs { name, tail, replica, scope } => {
                logs(&mut scope.client()?, &name, tail, replica).await?
            }
            Self::Recommend(command) => command.run().await?,
            Self::Gpus(command) => command.run(&mut client()?).await?,
            Self::Batch { command, scope } => command.run(&mut scope.client()?).await?,
            Self::Metric { command, scope } => command.run(&mut scope.client()?).await?,
            Self::Token(command) => command.run(&mut client()?).await?,
            Self::Secret { command, scope } => command.run(&mut scope.client()?).await?,
            Self::Project(command) => command.run(&mut client()?).await?,
            Self::MachineTypes(command) => command.run(&mut client()?).await?,
            Self::Quota(command) => command.run(&mut client()?).await?,
            Self::Host(command) => command.run(&mut client()?).await?,
            Self::Cluster(command) => command.run(client).await?,
            Self::Env(command) => command.run().await?,
        }
        Ok(())
    }
}

async fn delete(client: &mut Client, name: &Name, detach: bool) -> Result<()> {
    client.change(Method::DELETE, &format!("deployments/{name}")).await?;
    if detach {
        print(&format!("{name}: deleting"));
        return Ok(());
    }
    let mut follower = Follower::new(client, name, 0);
    while let Some(deployment) = follower.next().await?
        && deployment.state == berth_model::api::DeploymentState::Deleting
    {
        if deployment.replicas.iter().all(|replica| replica.state == ReplicaState::Lost) {
            note(&format!("{name} stays listed until its lost hosts return or are removed"));
            break;
        }
        follower.show(&deployment);
    }
    print(&format!("{name}: deleted"));
    Ok(())
}

async fn logs(
    client: &mut Client,
    name: &Name,
    tail: u32,
    replica: Option<ReplicaId>,
) -> Result<()> {
    let only = replica.map_or(String::new(), |replica| format!("&replica={replica}"));
    let logs: Vec<ReplicaLog> =
        client.get(&format!("deployments/{name}/logs?lines={tail}{only}")).await?;
    if logs.is_empty() {
        note(&format!("{name} has no replicas; see `berth why {name}`"));
    }
    for log in &logs {
        let source = log.replica.as_ref().map_or("failed deploy", ReplicaId::as_str);
        log.lines.iter().for_each(|line| print(&format!("{source} | {line}")));
        log.error.iter().for_each(|error| note(&format!("{source}: {error}")));
    }
    ensure!(logs.iter().all(|log| log.error.is_none()), "some logs could not be fetched");
    Ok(())
}

pub fn shell_word(text: &str) -> String {
    if text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_./:".contains(&b)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
