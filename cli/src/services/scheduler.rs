//! `berth scheduler`, and the scheduler inside `berth dev`.

use std::convert::Infallible;
use std::net::UdpSocket;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_gateway::Gateway;
use berth_model::ids::Address;
use berth_scheduler::{Config, Founding, Scheduler};
use berth_wire::disk::DataDir;
use clap::Args;
use tokio_util::task::AbortOnDropHandle;

use super::MemberFlags;
use super::hosting_flags::host_and_port;
use super::public_port::{PortFlags, Ports, Serving};
use super::signals::StopSignals;
use crate::client::ClientConfig;

#[derive(Args)]
pub struct Flags {
    /// Start a new cluster, and write client.toml into the data directory. Ignored on a restart.
    #[arg(long, conflicts_with = "join")]
    init: bool,
    /// A server that custom metrics may be read from without TLS.
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    allow_http: Vec<String>,
    #[command(flatten)]
    member: MemberFlags,
    #[command(flatten)]
    ports: PortFlags,
}

pub async fn run(Flags { init, allow_http, member, ports }: Flags) -> Result<()> {
    let dir = member.begin()?;
    let (ports, socket) = Ports::bind_with_udp(ports, "--listen")?;
    let (name, name_was_chosen) = member.name.resolve();
    let config = Config {
        founding: if init { Founding::Init } else { Founding::Join(member.join) },
        name,
        name_was_chosen,
        peers: member.peer,
        renew_after: member.renew_after,
        plain_http: allow_http,
        dev: false,
        ..config_at(&ports)?
    };
    let (running, mut serving, core) = Running::start(&dir, ports, socket, config).await?;
    let mut signals = StopSignals::catch()?;
    let stop = async {
        signals.next().await;
        running.scheduler.hand_over().await;
        serving.finish(&mut signals).await;
    };
    let ended = tokio::select! {
        ended = core => ended?.map(drop),
        never = running.keep_client_config(dir.path()) => never,
        removed = running.gateway.removal() => Err(removed),
        () = stop => Ok(()),
    };
    // The call that removed this scheduler may still be waiting for its answer.
    let _ = tokio::time::timeout(Duration::from_millis(500), serving.finish(&mut signals)).await;
    running.scheduler.close().await;
    ended
}

/// The scheduler of `berth dev`, on these ports.
pub fn config_at(ports: &Ports) -> Result<Config> {
    let address = ports.address.clone();
    Ok(Config {
        founding: Founding::Init,
        name: super::name("dev"),
        name_was_chosen: false,
        address: address.context(
            "--listen names no single address, so say with --advertise where others reach it",
        )?,
        public_names: ports.certificate_names.clone(),
        peers: Vec::new(),
        renew_after: super::USUAL_RENEWAL,
        plain_http: Vec::new(),
        dev: true,
    })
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
        socket: UdpSocket,
        config: Config,
    ) -> Result<(Self, Serving, CoreTask)> {
        let address = config.address.clone();
        let scheduler = Scheduler::start(dir, socket, config).await?;
        let core = AbortOnDropHandle::new(tokio::spawn(scheduler.run()));
        let gateway = Gateway::start(scheduler.credentials(), vec![address.clone()])?;
        let serving = ports.serve(scheduler.credentials(), gateway.clone(), Some(&scheduler))?;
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
            ClientConfig::write(dir, schedulers, &self.scheduler.credentials().ca, token)?;
        }
        Ok(others)
    }

    /// Tells systemd that the service is ready, once the CLI can find it.
    async fn keep_client_config(&self, dir: &Path) -> ! {
        let mut listed = None;
        // Writing it takes a quorum, which only a new cluster is sure to have.
        let mut is_awaited = !ClientConfig::path_in(dir).exists()
            && self.scheduler.others_unless(None).await.is_empty()
            && self.scheduler.admin_token().is_some();
        if !is_awaited {
            super::systemd::announce_ready();
        }
        loop {
            let written = self.write_client_config(dir, listed.as_deref()).await;
            if std::mem::take(&mut is_awaited) {
                super::systemd::announce_ready();
            }
            match written {
                Ok(others) => listed = Some(others),
                Err(error) => {
                    tracing::warn!("{error:#}");
                    tokio::time::sleep(Duration::from_secs(10)).await;
                }
            }
        }
    }
}
