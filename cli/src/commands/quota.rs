//! `berth quota`.

use anyhow::{Context, Result, ensure};
use berth_model::api::{Allotment, QuotaStatus};
use berth_model::hardware::GpuType;
use berth_model::ids::Name;
use clap::{ArgGroup, Subcommand};
use http::Method;

use crate::client::Client;
use crate::terminal::{print, table};

#[derive(Subcommand)]
pub enum Quota {
    /// Replace a project's limits. Growth stops at them, and running replicas stay.
    #[command(group(ArgGroup::new("limits").required(true).multiple(true)))]
    Set {
        project: Name,
        /// Cores that its replicas may book together.
        #[arg(long, group = "limits", value_parser = number)]
        cpus: Option<f64>,
        /// Such as h100-80gb=8. Repeat it for each type to limit.
        #[arg(long, group = "limits", value_name = "TYPE=COUNT", value_parser = gpu_limit)]
        gpus: Vec<(GpuType, f64)>,
        /// Accept a GPU type that no host has yet.
        #[arg(long)]
        force: bool,
    },
    /// Lift all of a project's limits.
    Clear { project: Name },
    /// Show each limit, and how much of it is in use.
    List,
}

fn number(text: &str) -> Result<f64> {
    let number = text.trim().parse().ok().filter(|it: &f64| it.is_finite());
    number.context("write a number, like 8 or 0.5")
}

fn gpu_limit(text: &str) -> Result<(GpuType, f64)> {
    let (kind, count) = text.split_once('=').context("write it like h100-80gb=8")?;
    Ok((kind.parse()?, number(count)?))
}

impl Quota {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        let (project, limit, force, done) = match self {
            Self::Set { project, cpus, gpus, force } => {
                let limit = Allotment { cpus, gpus: gpus.iter().cloned().collect() };
                ensure!(limit.gpus.len() == gpus.len(), "--gpus names one type twice");
                (project, limit, force, "quota set")
            }
            Self::Clear { project } => (project, Allotment::default(), false, "no quota"),
            Self::List => {
                let all = client.get::<Vec<QuotaStatus>>("quotas").await?;
                print(&table(["PROJECT", "RESOURCE", "USED", "LIMIT"], all.iter().flat_map(rows)));
                return Ok(());
            }
        };
        client.send::<()>(Method::PUT, &format!("quotas/{project}?force={force}"), &limit).await?;
        print(&format!("{project}: {done}"));
        Ok(())
    }
}

fn rows(QuotaStatus { project, limit, used }: &QuotaStatus) -> impl Iterator<Item = [String; 4]> {
    let cpus = limit.cpus.map(|limit| ("cpu", used.cpus, limit));
    let gpus = limit
        .gpus
        .iter()
        .map(|(kind, limit)| (kind.as_str(), used.gpus.get(kind).copied(), *limit));
    cpus.into_iter().chain(gpus).map(move |(resource, used, limit)| {
        [project.to_string(), resource.into(), used.unwrap_or(0.0).to_string(), limit.to_string()]
    })
}
