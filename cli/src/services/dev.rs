//! `berth dev`: the ordinary scheduler, agents and gateway, in one process.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;
use berth_agent::Order;
use berth_wire::disk::DataDir;
use clap::Args;
use tracing::level_filters::LevelFilter;

use super::LogFlags;
use super::agent::HostFlags;
use super::dev_hosts::{self, Hosts, SimulatedHost};
use super::public_port::{PortFlags, Ports};
use super::scheduler::{Running, config_at};
use super::signals::StopSignals;
use crate::client::{ClientConfig, default_dev_dir};
use crate::commands::shell_word;
use crate::demo;
use crate::terminal::note;

#[derive(Args)]
pub struct Flags {
    /// Holds the cluster between runs [default: ~/.local/share/berth/dev]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Plain HTTP on 127.0.0.1.
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    http_port: u16,
    /// HTTPS on 127.0.0.1. The same UDP port carries the cluster's own traffic.
    #[arg(long, value_name = "PORT", default_value_t = 8443)]
    https_port: u16,
    /// Add a host with simulated GPUs, like a:h100-80gb:8. Repeatable.
    #[arg(long, value_name = "ZONE:GPU_TYPE:COUNT", value_delimiter = ',')]
    simulate: Vec<SimulatedHost>,
    /// Deploy a sample model on simulated GPUs, send it a wave of requests, and show it scaling.
    #[arg(long)]
    demo: bool,
    #[command(flatten)]
    host: Box<HostFlags>,
    #[command(flatten)]
    log: LogFlags,
}

pub async fn run(mut flags: Flags) -> Result<()> {
    flags.log.start(if flags.demo { LevelFilter::WARN } else { LevelFilter::INFO });
    let dir = DataDir::open(&flags.data_dir.clone().map_or_else(default_dev_dir, Ok)?)?;
    dev_hosts::claim(&dir)?;
    let ports = PortFlags {
        listen: (Ipv4Addr::LOCALHOST, flags.https_port).into(),
        advertise: None,
        public_name: Vec::new(),
        http_port: Some(flags.http_port),
        certificate: Default::default(),
    };
    let (ports, socket) = Ports::bind_with_udp(ports, "--https-port")?;
    let http = ports.http().expect("just bound");
    if flags.demo && flags.simulate.is_empty() {
        flags.simulate = demo::hosts();
    }
    // Its return tells scripts that this run is serving.
    let _ = std::fs::remove_file(ClientConfig::path_in(dir.path()));
    let mut signals = StopSignals::catch()?;
    let config = config_at(&ports)?;
    let (running, serving, core) = Running::start(&dir, ports, socket, config).await?;

    let (mut hosts, is_demo) = (Hosts::default(), flags.demo);
    let ended = tokio::select! {
        ended = core => ended.unwrap_or_else(|error| Err(error.into())).map(drop),
        ended = async {
            let serve = serve(flags, &dir, http, &running, &mut hosts);
            let ended = tokio::select! {
                ended = serve => ended.map(drop),
                () = signals.next() => Ok(()),
            };
            if is_demo {
                demo::clean_up(dir.path()).await;
            }
            ended
        } => ended,
    };
    note("stopping replicas; press Ctrl-C again to kill them");
    serving.stop_accepting();
    tokio::select! {
        () = hosts.stop(Order::Hurry) => {}
        () = signals.next() => hosts.stop(Order::Kill).await,
    }
    ended
}

async fn serve(
    flags: Flags,
    dir: &DataDir,
    http: SocketAddr,
    running: &Running,
    hosts: &mut Hosts,
) -> Result<Infallible> {
    hosts.start(dir, running, &flags.simulate, *flags.host).await?;
    running.write_client_config(dir.path(), None).await?;
    let config = ClientConfig::path_in(dir.path());
    if flags.demo {
        return demo::run(&config, http).await;
    }
    let export = match flags.data_dir {
        Some(_) => format!("\n  export BERTH_CONFIG={}", shell_word(&config.display().to_string())),
        None => String::new(),
    };
    note(&format!(
        "berth is serving on http://{http} and https://{}. In another terminal:{export}\n  \
         berth apply -f FILE\n  \
         eval \"$(berth env)\"\n  \
         curl -H \"Authorization: Bearer $BERTH_TOKEN\" http://{http}/e/NAME/",
        running.address
    ));
    std::future::pending().await
}
