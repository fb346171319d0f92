//! `berth doctor`: checks that this host can do its part, and says how to fix what it cannot.

mod cluster;
mod finding;
mod gpu;
mod host;
mod reach;
mod verdicts;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use berth_model::access::MemberRole;
use berth_model::units::count_of;
use clap::Args;

use self::cluster::Known;
use self::finding::{Finding, Verdict};
use crate::client::ClientConfig;
use crate::terminal::print;

/// Where the package's units keep their data.
const DATA_HOME: &str = "/var/lib/berth";

#[derive(Args)]
pub struct Flags {
    /// A service's data directory. Repeatable [default: those in /var/lib/berth]
    #[arg(long, value_name = "DIR")]
    data_dir: Vec<PathBuf>,
    /// The port to try on a host without replicas: any in its agent's --port-range.
    #[arg(long, value_name = "PORT", default_value_t = 21000)]
    supervisor_port: u16,
    /// Instead, try each NVML call that the agent makes, changing nothing. Needs no cluster.
    #[arg(long, conflicts_with_all = ["data_dir", "supervisor_port"])]
    gpu: bool,
}

pub async fn run(flags: Flags) -> Result<()> {
    if flags.gpu {
        return gpu::run();
    }
    let mut failures = 0;
    let mut report = |finding: Finding| {
        failures += usize::from(finding.verdict.is_failure());
        print(&finding.to_string());
    };
    let dirs = if flags.data_dir.is_empty() { packaged_data_dirs() } else { flags.data_dir };
    let mut known = Known::default();
    for dir in &dirs {
        report(host::check_disk(dir));
        if let Err(error) = known.read_data_dir(dir) {
            let fix = "run this as root; if the file is damaged, join again with an empty folder";
            report(Verdict::failed(format!("{error:#}"), fix).on("data"));
        }
    }
    if dirs.is_empty() {
        report(
            Verdict::Noted(format!("not checked: {DATA_HOME} has no data; pass --data-dir"))
                .on("disk"),
        );
    }
    // A host that has not joined may be about to become an agent's.
    if known.roles.is_empty() || known.roles.contains(&MemberRole::Agent) {
        host::check_for_replicas().await?.into_iter().for_each(&mut report);
    }

    report(match client_config(&dirs) {
        None => Verdict::Noted("not checked: set BERTH_CONFIG to a client.toml".into()).on("clock"),
        Some(config) => match async { known.ask(&config?, flags.supervisor_port).await }.await {
            Ok(clock) => clock.on("clock"),
            Err(error) => {
                let fix = "check the client's configuration and this host's clock, and allow TCP to the schedulers' ports";
                Verdict::failed(format!("{error:#}"), fix).on("api")
            }
        },
    });
    let reached =
        tokio::join!(reach::schedulers(&known.schedulers), reach::supervisors(&known.supervisors));
    for (subject, verdicts) in [("schedulers", reached.0), ("supervisors", reached.1)] {
        if verdicts.is_empty() {
            report(Verdict::Noted("not checked: none is known here".into()).on(subject));
        }
        verdicts.into_iter().for_each(|verdict| report(verdict.on(subject)));
    }
    ensure!(failures == 0, "{} failed", count_of(failures, "check"));
    Ok(())
}

fn packaged_data_dirs() -> Vec<PathBuf> {
    let dirs = ["scheduler", "agent", "gateway"].map(|service| Path::new(DATA_HOME).join(service));
    dirs.into_iter().filter(|dir| dir.exists()).collect()
}

/// The one that the environment names, or else one in a data directory.
fn client_config(dirs: &[PathBuf]) -> Option<Result<ClientConfig>> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if is_set("BERTH_CONFIG") || is_set("BERTH_API") {
        return Some(ClientConfig::find());
    }
    let path = dirs.iter().map(|dir| ClientConfig::path_in(dir)).find(|path| path.exists())?;
    Some(ClientConfig::read(&path))
}
