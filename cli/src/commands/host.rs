//! `berth host`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_model::api::{Presence, Status};
use berth_model::ids::Name;
use berth_model::state::HostMode;
use berth_model::units::count_of;
use clap::Subcommand;
use http::Method;

use crate::client::Client;
use crate::terminal::{note, print};

#[derive(Subcommand)]
pub enum Host {
    /// Give it no new replicas.
    Cordon { name: Name },
    /// Cordon it, and wait while each of its replicas is replaced elsewhere and then stopped.
    Drain {
        name: Name,
        /// Return once the change is committed.
        #[arg(long)]
        detach: bool,
    },
    /// End a cordon or a drain.
    Uncordon { name: Name },
    /// Remove a host that is empty or lost, for good.
    Remove {
        name: Name,
        /// Remove it although it has replicas and is not lost. They stop, and are replaced after.
        #[arg(long)]
        force: bool,
    },
}

impl Host {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        let mut set_mode = async |name: &Name, mode| {
            client.send::<()>(Method::PUT, &format!("hosts/{name}/mode"), &mode).await
        };
        let (name, done) = match self {
            Self::Cordon { name } => {
                set_mode(&name, HostMode::Cordoned).await.map(|()| (name, "cordoned"))?
            }
            Self::Uncordon { name } => {
                set_mode(&name, HostMode::Open).await.map(|()| (name, "open"))?
            }
            Self::Drain { name, detach } => {
                set_mode(&name, HostMode::Draining).await?;
                if !detach {
                    until_empty(client, &name).await?;
                }
                (name, if detach { "draining" } else { "drained" })
            }
            Self::Remove { name, force } => {
                client
                    .change(Method::DELETE, &format!("members/agent/{name}?force={force}"))
                    .await?;
                (name, "removed")
            }
        };
        print(&format!("{name}: {done}"));
        Ok(())
    }
}

async fn until_empty(client: &mut Client, name: &Name) -> Result<()> {
    let mut shown = String::new();
    loop {
        let Status { hosts, deployments, stale, .. } = client.get("status").await?;
        let host =
            hosts.iter().find(|host| host.name == *name).context("it was removed meanwhile")?;
        if !stale {
            if host.replicas == 0 {
                return Ok(());
            }
            ensure!(host.mode == HostMode::Draining, "someone else ended the drain");
            ensure!(
                host.state != Presence::Lost,
                "{name} is lost, so it cannot stop its replicas; see `berth host remove`"
            );
        }
        let mut progress = format!("{name}: {} left", count_of(host.replicas as usize, "replica"));
        for each in
            deployments.iter().filter(|it| it.replicas.iter().any(|replica| replica.host == *name))
        {
            progress.extend(
                each.pending_reason.iter().map(|reason| format!("\n  {}: {reason}", each.name)),
            );
        }
        if progress != shown {
            note(&progress);
            shown = progress;
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
