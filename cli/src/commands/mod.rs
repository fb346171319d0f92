//! The commands that call a cluster.

pub mod apply;
mod follow;
mod status;
mod why;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_model::access::MemberRole;
use berth_model::api::{IssuedToken, JoinTokenRequest, ReplicaLog, Status, Watched};
use berth_model::ids::{Name, ReplicaId};
use berth_model::units::parse_duration;
use clap::Subcommand;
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
    },
    /// Drain and stop a deployment's replicas, and remove its endpoint.
    Delete {
        name: Name,
        /// Return once the change is committed.
        #[arg(long)]
        detach: bool,
    },
    /// Show schedulers, hosts, GPUs and deployments.
    Status {
        /// Print everything, as JSON.
        #[arg(long)]
        json: bool,
    },
    /// Explain a deployment's replica count, and where each replica is or why it is not.
    Why {
        name: Name,
        /// Print everything, as JSON.
        #[arg(long)]
        json: bool,
    },
    /// Print the latest output of a deployment's replicas.
    Logs {
        name: Name,
        /// Lines from each replica.
        #[arg(short = 'n', long, default_value_t = 100)]
        tail: u32,
        /// Only this replica.
        #[arg(long)]
        replica: Option<ReplicaId>,
    },
    /// Make tokens.
    #[command(subcommand)]
    Token(Token),
    /// Print shell exports of BERTH_API, BERTH_CA_FILE and BERTH_TOKEN.
    Env,
}

#[derive(Subcommand)]
pub enum Token {
    /// Print a token with which a new member can join.
    Join {
        /// scheduler, agent or gateway.
        #[arg(long)]
        role: MemberRole,
        /// How long it stays valid.
        #[arg(long, default_value = "1h", value_parser = parse_duration)]
        ttl: Duration,
        /// How many members may join with it.
        #[arg(long, default_value_t = 1)]
        uses: u32,
    },
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let client = || Client::new(&ClientConfig::find()?);
        match self {
            Self::Apply { file, detach } => {
                let file = apply::SpecFile::read(&file)?;
                apply::apply(&mut client()?, file, detach).await?;
            }
            Self::Delete { name, detach } => delete(&mut client()?, &name, detach).await?,
            Self::Status { json } => match client()?.get::<Status>("status").await? {
                status if json => print_json(&status),
                status => print(&status::render(&status)),
            },
            Self::Why { name, json } => {
                match client()?.get::<Watched>(&format!("deployments/{name}")).await? {
                    watched if json => print_json(&watched),
                    watched => print(&why::render(&watched)),
                }
            }
            Self::Logs { name, tail, replica } => {
                logs(&mut client()?, &name, tail, replica).await?
            }
            Self::Token(Token::Join { role, ttl, uses }) => {
                let request = JoinTokenRequest { role, ttl_seconds: ttl.as_secs(), uses };
                let body = serde_json::to_vec(&request)?.into();
                print(
                    &client()?.call::<IssuedToken>(Method::POST, "join-tokens", body).await?.token,
                );
            }
            Self::Env => env().await?,
        }
        Ok(())
    }
}

async fn delete(client: &mut Client, name: &Name, detach: bool) -> Result<()> {
    client.call::<()>(Method::DELETE, &format!("deployments/{name}"), Default::default()).await?;
    if detach {
        print(&format!("{name}: deleting"));
        return Ok(());
    }
    let mut follower = Follower::new(client, name, 0);
    while let Some(deployment) = follower.next().await?
        && deployment.state == berth_model::api::DeploymentState::Deleting
    {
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

/// Prefers the file to the variables, since its job is to set them.
async fn env() -> Result<()> {
    let config = ClientConfig::from_file().or_else(|_| ClientConfig::find())?;
    let api = Client::new(&config)?.reachable_url().await.unwrap_or_else(|| config.api[0].clone());
    let ca_file = config.ca_file.display().to_string();
    for (name, value) in
        [("BERTH_API", api), ("BERTH_CA_FILE", ca_file), ("BERTH_TOKEN", config.token)]
    {
        print(&format!("export {name}={}", shell_word(&value)));
    }
    Ok(())
}

pub fn shell_word(text: &str) -> String {
    if text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_./:".contains(&b)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
