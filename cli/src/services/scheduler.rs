//! `berth scheduler`, and the scheduler inside `berth dev`.

use std::convert::Infallible;
use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use berth_gateway::Gateway;
use berth_model::ids::{Address, Name};
use berth_scheduler::{Config, Founding, Scheduler};
use berth_wire::disk::DataDir;
use clap::Args;
use tokio_util::task::AbortOnDropHandle;
use tracing::level_filters::LevelFilter;

use super::public_port::{PortFlags, Ports, Serving, listen_error};
use super::signals::StopSignals;
use super::{LogFlags, NameFlag};
use crate::client::ClientConfig;

#[derive(Args)]
pub struct Flags {
    /// Holds its identity and the Raft log.
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Start a new cluster, and write client.toml into the data directory. Ignored on a restart.
    #[arg(long, conflicts_with = "join")]
    init: bool,
    /// From `berth token join --role scheduler`. Ignored once it has joined.
    #[arg(long, value_name = "TOKEN")]
    join: Option<String>,
    #[command(flatten)]
    ports: PortFlags,
    #[command(flatten)]
    name: NameFlag,
    #[command(flatten)]
    log: LogFlags,
}

pub async fn run(flags: Flags) -> Result<()> {
    flags.log.start(LevelFilter::INFO);
    let dir = DataDir::open(&flags.data_dir)?;
    let ports = Ports::bind(flags.ports, "--listen")?;
    let founding = if flags.init { Founding::Init } else { Founding::Join(flags.join) };
    let start = Running::start(&dir, ports, founding, flags.name.resolve(), false);
    let (running, serving, core) = start.await?;
    let mut signals = StopSignals::catch()?;
    super::systemd::announce_ready();
    tokio::select! {
        ended = core => match ended?? {},
        ended = running.keep_client_config(dir.path()) => match ended? {},
        () = serving.until_stopped(&mut signals) => {}
    }
    running.scheduler.close().await;
    Ok(())
}

/// Ends only if the scheduler cannot go on.
pub type CoreTask = AbortOnDropHandle<Result<Infallible>>;

/// A scheduler, with the gateway that serves inference on its port.
pub struct Running {
    pub scheduler: Scheduler,
    pub address: Address,
    gateway: Arc<Gateway>,
}

impl Running {
    pub async fn start(
        dir: &DataDir,
        ports: Ports,
        founding: Founding,
        (name, name_was_chosen): (Name, bool),
        dev: bool,
    ) -> Result<(Self, Serving, CoreTask)> {
        let address = (ports.address.clone()).context(
            "--listen names no single address, so say with --advertise where others reach it",
        )?;
        let (bound, public_names) = (ports.https()?, ports.certificate_names.clone());
        let socket = UdpSocket::bind(bound)
            .map_err(|error| listen_error("UDP", bound, ports.flag, &error))?;
        let config =
            Config { founding, name, name_was_chosen, address: address.clone(), public_names, dev };
        let scheduler = Scheduler::start(dir, socket, config).await?;
        let core = AbortOnDropHandle::new(tokio::spawn(scheduler.run()));
        let gateway = Gateway::start(dir.path(), scheduler.identity(), vec![address.clone()])?;
        let serving = ports.serve(scheduler.identity(), gateway.clone(), Some(scheduler.api()))?;
        Ok((Self { scheduler, address, gateway }, serving, core))
    }

    /// Only the founder has the admin token to write. Returns the other schedulers that it listed.
    pub async fn write_client_config(
        &self,
        dir: &Path,
        unless: Option<&[Address]>,
    ) -> Result<Vec<Address>> {
        let others = self.scheduler.others_unless(unless).await;
        if let Some(token) = self.scheduler.admin_token() {
            self.gateway.until_it_has_routes().await;
            let schedulers = std::iter::once(&self.address).chain(&others);
            ClientConfig::write(dir, schedulers, self.scheduler.identity().ca(), token)?;
        }
        Ok(others)
    }

    async fn keep_client_config(&self, dir: &Path) -> Result<Infallible> {
        let mut listed = self.write_client_config(dir, None).await?;
        loop {
            match self.write_client_config(dir, Some(&listed)).await {
                Ok(others) => listed = others,
                Err(error) => {
                    tracing::warn!("{error:#}");
                    tokio::time::sleep(std::time::Duration::from_secs(10)).await;
                }
            }
        }
    }
}
