//! `berth gateway`.

use anyhow::Result;
use berth_gateway::Gateway;
use berth_model::access::MemberRole;
use berth_wire::credentials::Credentials;
use berth_wire::enrol;
use berth_wire::protocol::Applicant;
use clap::Args;

use super::MemberFlags;
use super::public_port::{PortFlags, Ports};
use super::signals::StopSignals;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    member: MemberFlags,
    #[command(flatten)]
    ports: PortFlags,
}

pub async fn run(Flags { member, ports }: Flags) -> Result<()> {
    let dir = member.begin()?;
    let ports = Ports::bind(ports, "--listen")?;
    let ((name, name_was_chosen), names) = (member.name.resolve(), ports.certificate_names.clone());
    let role = MemberRole::Gateway;
    let applicant =
        Applicant { role, name, name_was_chosen, public_names: names.clone(), scheduler: None };
    let identity = enrol::load_or_join(dir.path(), member.join.as_deref(), applicant).await?;
    let credentials = Credentials::new(dir.path(), identity, names, member.renew_after)?;
    let gateway = Gateway::start(&credentials, member.peer)?;
    let serve = async {
        gateway.until_it_has_routes().await;
        let mut signals = StopSignals::catch()?;
        let mut serving = ports.serve(&credentials, gateway.clone(), None)?;
        super::systemd::announce_ready();
        signals.next().await;
        serving.finish(&mut signals).await;
        Ok(())
    };
    tokio::select! {
        ended = serve => ended,
        removed = gateway.removal() => Err(removed),
    }
}
