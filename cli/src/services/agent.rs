//! `berth agent`.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use berth_agent::{Agent, Config, GpuChoice, Hosting};
use berth_model::ids::{HostName, Name};
use berth_model::units::{Cpu, Memory};
use berth_wire::disk::DataDir;
use clap::Args;
use tracing::level_filters::LevelFilter;

use super::signals::StopSignals;
use super::{LogFlags, NameFlag};

/// All that a model server inherits. The rest of the agent's environment may hold secrets.
const INHERITED: [&str; 5] = ["PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "TZ"];

#[derive(Args)]
pub struct Flags {
    /// Holds its identity, its assignments and its replicas' logs.
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// From `berth token join --role agent`. Ignored once it has joined.
    #[arg(long, value_name = "TOKEN")]
    join: Option<String>,
    /// The failure domain that this host is in.
    #[arg(long)]
    zone: Name,
    #[command(flatten)]
    name: NameFlag,
    /// Where its supervisors listen [default: its address on the route to a scheduler]
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,
    /// The name or address at which gateways reach this host, if that is not --listen.
    #[arg(long, value_name = "HOST")]
    advertise: Option<HostName>,
    #[command(flatten)]
    host: HostFlags,
    #[command(flatten)]
    log: LogFlags,
}

#[derive(Args)]
pub struct HostFlags {
    /// CPUs to offer [default: all under `berth dev`, and otherwise all but one]
    #[arg(long, value_name = "N")]
    pub cpus: Option<Cpu>,
    /// Memory to offer, like 64Gi [default: all]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Memory>,
    /// The TCP ports that supervisors may listen on.
    #[arg(long, value_name = "FROM-TO", default_value = "21000-21999", value_parser = port_range)]
    pub port_range: RangeInclusive<u16>,
    /// The user that model servers run as [default: nobody for a root agent, and otherwise you]
    #[arg(long, value_name = "USER")]
    pub run_as: Option<String>,
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let ends =
        text.split_once('-').and_then(|(from, to)| Some(from.parse().ok()?..=to.parse().ok()?));
    ends.filter(|range| !range.is_empty() && *range.start() > 0).ok_or("write it like 21000-21999")
}

pub async fn run(flags: Flags) -> Result<()> {
    flags.log.start(LevelFilter::INFO);
    let dir = DataDir::open(&flags.data_dir)?;
    let (name, name_was_chosen) = flags.name.resolve();
    let hosting = Hosting {
        run_as: flags.host.run_as.or(nix::unistd::geteuid().is_root().then(|| "nobody".into())),
        environment: std::env::vars_os()
            .filter(|(name, _)| INHERITED.iter().any(|kept| name == kept))
            .collect(),
        allow_exposed: false,
    };
    let config = Config {
        join_token: flags.join,
        name,
        name_was_chosen,
        zone: flags.zone,
        listen: flags.listen,
        advertise: flags.advertise,
        ports: flags.host.port_range,
        cpu: flags.host.cpus,
        memory: flags.host.memory,
        system_cpu: Cpu::cores(1),
        gpus: GpuChoice::Nvml,
        peers: Vec::new(),
        hosting,
    };
    let agent = Agent::start(dir, config).await?;
    let mut signals = StopSignals::catch()?;
    super::systemd::announce_ready();
    let (_, never_ordered) = tokio::sync::mpsc::unbounded_channel();
    tokio::select! {
        () = agent.run(never_ordered) => {}
        () = signals.next() => tracing::info!("stopping; replicas keep running"),
    }
    Ok(())
}
