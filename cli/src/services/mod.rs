//! The long-running commands, each composed from the library crates.

mod agent;
mod dev;
mod dev_hosts;
mod gateway;
mod hosting_flags;
mod operator_certificate;
mod public_port;
mod scheduler;
mod signals;
mod systemd;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_model::ids::{Address, Name};
use berth_model::units::parse_duration;
use berth_wire::disk::DataDir;
use clap::{Args, Subcommand};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub use self::dev_hosts::SimulatedHost;

#[derive(Subcommand)]
pub enum Service {
    /// Run a whole cluster in one process, on this machine.
    Dev(dev::Flags),
    /// Run a member of the group that holds the cluster's state and makes its decisions.
    Scheduler(scheduler::Flags),
    /// Offer this host's CPU, memory and GPUs to the cluster.
    Agent(agent::Flags),
    /// Serve inference requests.
    Gateway(gateway::Flags),
}

impl Service {
    pub async fn run(self) -> Result<()> {
        // Every connection takes a descriptor, and the usual soft limit is 1,024.
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        match self {
            Self::Dev(flags) => dev::run(flags).await,
            Self::Scheduler(flags) => scheduler::run(flags).await,
            Self::Agent(flags) => agent::run(flags).await,
            Self::Gateway(flags) => gateway::run(flags).await,
        }
    }
}

/// The port that a --peer has if it names none.
const USUAL_PORT: u16 = 7443;
const USUAL_RENEWAL: Duration = Duration::from_secs(30 * 24 * 3600);

/// What schedulers, agents and gateways all take.
#[derive(Args)]
struct MemberFlags {
    /// Holds its identity and all that it must remember.
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// From `berth token join`, for this service's role. Ignored once it has joined.
    #[arg(long, value_name = "TOKEN")]
    join: Option<String>,
    #[command(flatten)]
    name: NameFlag,
    /// Where a scheduler is now, if they have moved since it last ran. Repeatable.
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| Address::parse(text, USUAL_PORT))]
    peer: Vec<Address>,
    /// How old its certificate gets before it is renewed. Each lasts a year.
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = renewal_age)]
    renew_after: Duration,
    #[command(flatten)]
    log: LogFlags,
}

fn renewal_age(text: &str) -> Result<Duration> {
    let age = parse_duration(text)?;
    ensure!((Duration::from_secs(1)..=USUAL_RENEWAL).contains(&age), "it must be from 1s to 30d");
    Ok(age)
}

impl MemberFlags {
    fn begin(&self) -> Result<DataDir> {
        self.log.start(LevelFilter::INFO);
        let dir = DataDir::open(&self.data_dir)?;
        ensure!(
            !dev_hosts::folder_in(&dir).exists(),
            "{} belongs to `berth dev`; use another",
            self.data_dir.display()
        );
        Ok(dir)
    }
}

#[derive(Args)]
struct LogFlags {
    /// error, warn, info or debug [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
}

impl LogFlags {
    fn start(&self, default: LevelFilter) {
        let level = self.log_level.unwrap_or(default);
        // Libraries are chatty at `info`, so they stay one step quieter.
        let libraries =
            if level > LevelFilter::INFO { LevelFilter::INFO } else { LevelFilter::ERROR };
        let format = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal())
            .with_target(false)
            .log_internal_errors(false);
        let filter = Targets::new().with_default(libraries.min(level)).with_target("berth", level);
        tracing_subscriber::registry().with(format).with(filter).init();
    }
}

#[derive(Args)]
pub struct NameFlag {
    /// How `berth status` shows it [default: the host's name]
    #[arg(long)]
    name: Option<Name>,
}

impl NameFlag {
    /// The name, and whether the operator chose it.
    pub fn resolve(self) -> (Name, bool) {
        let chosen = self.name.is_some();
        let host = || nix::unistd::gethostname().ok()?.to_str()?.split('.').next()?.parse().ok();
        (self.name.or_else(host).unwrap_or_else(|| name("host")), chosen)
    }
}

/// For names that berth makes up itself.
fn name(text: &str) -> Name {
    text.parse().expect("berth's own names are valid")
}
