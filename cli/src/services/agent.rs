//! `berth agent`.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use anyhow::Result;
use berth_agent::{Agent, Config, GpuChoice};
use berth_gpu::{Rules, XidRule};
use berth_model::ids::{HostName, Name};
use berth_model::units::{Cpu, Memory};
use clap::{Args, ValueEnum};

use super::MemberFlags;
use super::hosting_flags::HostingFlags;
use super::signals::StopSignals;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    member: MemberFlags,
    /// The failure domain that this host is in.
    #[arg(long)]
    zone: Name,
    /// Where its supervisors listen [default: its address on the route to a scheduler]
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,
    /// The name or address at which gateways reach this host, if that is not --listen.
    #[arg(long, value_name = "HOST")]
    advertise: Option<HostName>,
    #[command(flatten)]
    host: Box<HostFlags>,
}

#[derive(Args)]
pub struct HostFlags {
    /// CPUs to offer. A simulated host offers at least its real machine's [default: all under `berth dev`, and otherwise all but one]
    #[arg(long, value_name = "N")]
    pub cpus: Option<Cpu>,
    /// Memory to offer, like 64Gi. A simulated host offers at least its real machine's [default: all]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Memory>,
    /// The TCP ports that supervisors may listen on.
    #[arg(long, value_name = "FROM-TO", default_value = "21000-21999", value_parser = port_range)]
    pub port_range: RangeInclusive<u16>,
    #[command(flatten)]
    pub gpus: GpuFlags,
    #[command(flatten)]
    pub hosting: HostingFlags,
}

#[derive(Args)]
pub struct GpuFlags {
    /// What berth may do with MIG on this host's real GPUs.
    #[arg(long, value_name = "MODE", default_value = "existing")]
    mig: MigMode,
    /// Treat an XID error as ignore, restart, reset or hardware, like 13=ignore. Repeatable.
    #[arg(long, value_name = "CODE=CLASS", value_delimiter = ',')]
    xid: Vec<XidRule>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum MigMode {
    /// Use the partitions that there are, and change nothing.
    Existing,
    /// Also make and destroy partitions, and switch idle cards' MIG mode, as replicas need.
    Manage,
}

impl GpuFlags {
    pub fn rules_for(&self, gpus: &GpuChoice) -> Rules {
        let manage_mig = self.mig == MigMode::Manage || matches!(gpus, GpuChoice::Simulated(_));
        Rules { manage_mig, xids: self.xid.clone() }
    }
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let ends =
        text.split_once('-').and_then(|(from, to)| Some(from.parse().ok()?..=to.parse().ok()?));
    ends.filter(|range| !range.is_empty() && *range.start() > 0).ok_or("write it like 21000-21999")
}

pub async fn run(flags: Flags) -> Result<()> {
    let dir = flags.member.begin()?;
    let (name, name_was_chosen) = flags.member.name.resolve();
    let config = Config {
        join_token: flags.member.join,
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
        gpu_rules: flags.host.gpus.rules_for(&GpuChoice::Nvml),
        peers: flags.member.peer,
        renew_after: flags.member.renew_after,
        hosting: flags.host.hosting.for_agent(),
    };
    let agent = Agent::start(dir, config).await?;
    let mut signals = StopSignals::catch()?;
    super::systemd::announce_ready();
    let (_, never_ordered) = tokio::sync::mpsc::unbounded_channel();
    tokio::select! {
        ended = agent.run(never_ordered) => ended?,
        () = signals.next() => tracing::info!("stopping; replicas keep running"),
    }
    Ok(())
}
