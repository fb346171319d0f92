//! `berth gateway`.

use std::path::PathBuf;

use anyhow::Result;
use berth_gateway::Gateway;
use berth_model::access::MemberRole;
use berth_wire::disk::DataDir;
use berth_wire::enrol;
use berth_wire::protocol::Applicant;
use clap::Args;
use tracing::level_filters::LevelFilter;

use super::public_port::{PortFlags, Ports};
use super::signals::StopSignals;
use super::{LogFlags, NameFlag};

#[derive(Args)]
pub struct Flags {
    /// Holds its identity and its last routes.
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// From `berth token join --role gateway`. Ignored once it has joined.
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
    if ports.address.is_none() {
        tracing::warn!("clients on other hosts can verify only the names given by --public-name");
    }
    let ((name, name_was_chosen), names) = (flags.name.resolve(), ports.certificate_names.clone());
    let role = MemberRole::Gateway;
    let applicant =
        Applicant { role, name, name_was_chosen, public_names: names.clone(), address: None };
    let mut identity = enrol::load_or_join(dir.path(), flags.join.as_deref(), applicant).await?;
    enrol::ensure_names(dir.path(), &mut identity, names).await?;
    let gateway = Gateway::start(dir.path(), &identity, Vec::new())?;
    gateway.until_it_has_routes().await;
    let mut signals = StopSignals::catch()?;
    super::systemd::announce_ready();
    ports.serve(&identity, gateway, None)?.until_stopped(&mut signals).await;
    Ok(())
}
