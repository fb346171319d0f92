//! `berth cluster`.

use std::io::{IsTerminal, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use berth_model::access::MemberRole;
use berth_model::ids::Name;
use berth_model::state::AuditRecord;
use berth_model::units::{parse_duration, show_duration};
use berth_scheduler::recovery;
use berth_wire::codec::LARGE_FRAME;
use berth_wire::disk::{self, DataDir};
use clap::{Args, Subcommand};
use http::Method;

use super::access::as_typed;
use crate::client::Client;
use crate::services::NameFlag;
use crate::terminal::{print, table};

const SHORTEST_PASSPHRASE: usize = 12;

#[derive(Subcommand)]
pub enum Cluster {
    /// Stop all scaling, placing and replacing. Serving and restarts of crashed servers go on.
    Pause,
    /// End a pause, a restore or a recovery.
    Resume,
    /// Remove a scheduler or a gateway, for good.
    Remove {
        /// scheduler or gateway.
        role: MemberRole,
        name: Name,
    },
    /// Undeploy what has been at zero for this long. It stays listed, and requests no longer wake it.
    UndeployAfter {
        /// Such as 30d, or `off`, which is the default.
        limit: String,
    },
    /// List the latest changes, and the token that made each.
    Audit,
    /// Save the whole cluster, keys and secrets included, in a file sealed with a passphrase.
    Backup {
        file: PathBuf,
        #[command(flatten)]
        passphrase: Passphrase,
    },
    /// Make an empty data directory into the only scheduler of a backed-up cluster.
    Restore {
        file: PathBuf,
        /// The new scheduler's.
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,
        #[command(flatten)]
        name: NameFlag,
        #[command(flatten)]
        passphrase: Passphrase,
    },
    /// Make a stopped scheduler the only one, when a majority is gone for good.
    Recover {
        /// The survivor's.
        #[arg(long, value_name = "DIR")]
        data_dir: PathBuf,
    },
}

impl Cluster {
    /// Restoring and recovering need no running cluster, so the client is made only on demand.
    pub async fn run(self, client: impl Fn() -> Result<Client>) -> Result<()> {
        let done = match self {
            Self::Pause => client()?.change(Method::PUT, "pause").await.map(|()| "paused")?.into(),
            Self::Resume => {
                client()?.change(Method::DELETE, "pause").await.map(|()| "resumed")?.into()
            }
            Self::Remove { role, name } => {
                client()?.change(Method::DELETE, &format!("members/{role}/{name}")).await?;
                format!("{name}: removed")
            }
            Self::UndeployAfter { limit } => {
                let limit = (limit != "off").then(|| parse_duration(&limit)).transpose()?;
                let seconds = limit.map(|limit| limit.as_secs());
                client()?.send::<()>(Method::PUT, "undeploy-after", &seconds).await?;
                let until =
                    limit.map_or("for ever".into(), |it| format!("for {}", show_duration(it)));
                format!("a deployment may stay at zero {until}")
            }
            Self::Audit => {
                let records = client()?.get::<Vec<AuditRecord>>("audit").await?.into_iter();
                table(
                    ["TIME", "BY", "CHANGE"],
                    records.map(|it| [it.at.to_string(), it.by.to_string(), it.action]),
                )
            }
            Self::Backup { file, passphrase } => {
                let (mut client, passphrase) = (client()?, passphrase.read(true)?);
                let exported = client.fetch(Method::GET, "export", Default::default()).await?;
                disk::replace_file(
                    &std::path::absolute(&file)?,
                    &recovery::seal_backup(exported.into(), &passphrase)?,
                )?;
                format!("saved {}", file.display())
            }
            Self::Restore { file, data_dir, name, passphrase } => {
                let backup = read_at_most(&file, LARGE_FRAME)?;
                recovery::restore(
                    &open_as_owner(&data_dir)?,
                    &backup,
                    &passphrase.read(false)?,
                    name.resolve().0,
                )?;
                next_steps(&data_dir)
            }
            Self::Recover { data_dir } => {
                ensure!(data_dir.is_dir(), "{} does not exist", data_dir.display());
                recovery::recover(&open_as_owner(&data_dir)?).await?;
                next_steps(&data_dir)
            }
        };
        print(&done);
        Ok(())
    }
}

/// Files that root made in the service's directory would be unreadable to the service.
fn open_as_owner(dir: &Path) -> Result<DataDir> {
    if let Ok(owner) = dir.metadata().map(|it| it.uid()) {
        let is_ours = owner == nix::unistd::geteuid().as_raw();
        ensure!(
            is_ours,
            "{} belongs to another user; run this with `sudo -u '#{owner}'`",
            dir.display()
        );
    }
    DataDir::open(dir)
}

fn next_steps(dir: &Path) -> String {
    format!(
        "{0} now holds the cluster's only scheduler, in a new epoch, paused. Next:\n  \
         1. Start `berth scheduler` on it. It writes {0}/client.toml.\n  \
         2. If no earlier scheduler had its address, restart agents and gateways with --peer ADDRESS.\n  \
         3. Check `berth status`, repeat any later changes, and run `berth cluster resume`.",
        dir.display()
    )
}

fn read_at_most(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= limit, "{} has more than {limit} bytes", path.display());
    Ok(bytes)
}

#[derive(Args)]
pub struct Passphrase {
    /// A file that holds the passphrase [default: BERTH_PASSPHRASE, or else ask]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

impl Passphrase {
    fn read(&self, is_new: bool) -> Result<String> {
        let passphrase = match (&self.passphrase_file, std::env::var("BERTH_PASSPHRASE")) {
            (Some(file), _) => str::from_utf8(as_typed(&read_at_most(file, 4096)?))
                .context("save the passphrase as UTF-8")?
                .to_owned(),
            (None, Ok(given)) => given,
            (None, Err(_)) if std::io::stdin().is_terminal() => {
                let typed = rpassword::prompt_password("Passphrase: ")?;
                ensure!(
                    !is_new || typed == rpassword::prompt_password("Again: ")?,
                    "the two differ"
                );
                typed
            }
            (None, Err(_)) => {
                bail!("give the passphrase with --passphrase-file or BERTH_PASSPHRASE")
            }
        };
        let is_long = passphrase.chars().count() >= SHORTEST_PASSPHRASE;
        ensure!(is_long, "a passphrase has at least {SHORTEST_PASSPHRASE} characters");
        Ok(passphrase)
    }
}
