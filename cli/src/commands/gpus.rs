//! `berth gpus`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use berth_model::api::{DeviceStatus, GpuStatus, HostStatus, Presence, Status};
use berth_model::ids::{Name, ReplicaId};
use berth_model::units::Memory;
use clap::{Args, Subcommand};
use http::Method;
use serde::Serialize;

use crate::client::Client;
use crate::terminal::{percent, print, print_json, table};

/// How long `clear` waits to hear that the host has lifted a quarantine.
const CLEARING_LIMIT: Duration = Duration::from_secs(10);
const ANOTHER_PROJECT: &str = "(another project)";

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Gpus {
    /// Print everything, as JSON.
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Lift a GPU's quarantine, once it has been reset or repaired.
    Clear {
        #[arg(value_parser = uuid)]
        uuid: String,
    },
}

fn uuid(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    if is_plain { Ok(text.into()) } else { Err("copy a GPU's UUID from `berth gpus`") }
}

#[derive(Serialize)]
struct Listed<'a> {
    host: &'a Name,
    zone: &'a Name,
    #[serde(flatten)]
    gpu: &'a GpuStatus,
}

impl Gpus {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        if let Some(Command::Clear { uuid }) = &self.command {
            return clear(client, uuid).await;
        }
        let Status { hosts, .. } = client.get("status").await?;
        if self.json {
            let listed =
                cards(&hosts).map(|(on, gpu)| Listed { host: &on.name, zone: &on.zone, gpu });
            print_json(&listed.collect::<Vec<_>>());
        } else {
            print(&render(&hosts));
        }
        Ok(())
    }
}

fn cards(hosts: &[HostStatus]) -> impl Iterator<Item = (&HostStatus, &GpuStatus)> {
    hosts.iter().flat_map(|host| host.gpus.iter().map(move |gpu| (host, gpu)))
}

async fn clear(client: &mut Client, uuid: &str) -> Result<()> {
    let find = async |client: &mut Client| {
        let Status { hosts, .. } = client.get("status").await?;
        let found = cards(&hosts).find(|(_, gpu)| *gpu.device.uuid.0 == *uuid);
        anyhow::Ok(found.map(|(_, gpu)| gpu.clone()))
    };
    let was_quarantined = find(client).await?.is_some_and(|gpu| gpu.quarantined);
    client.change(Method::DELETE, &format!("gpus/{uuid}/quarantine")).await?;
    let since = Instant::now();
    loop {
        let gpu = find(client).await?;
        let fault = gpu.as_ref().and_then(|gpu| gpu.fault.as_deref());
        if !gpu.as_ref().is_some_and(|gpu| gpu.quarantined) {
            let done = if was_quarantined { "cleared" } else { "was not quarantined" };
            let rest = fault.map_or(String::new(), |fault| format!(", but is withheld: {fault}"));
            print(&format!("{uuid}: {done}{rest}"));
            return Ok(());
        }
        if since.elapsed() > CLEARING_LIMIT {
            bail!(
                "the order is recorded, but {uuid} is still quarantined ({}): its host is not \
                 reporting, or finds the fault again",
                fault.unwrap_or("no cause given")
            );
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

fn render(hosts: &[HostStatus]) -> String {
    let list = match cards(hosts).next() {
        Some(_) => device_table(hosts),
        None => "No host has reported a GPU.".into(),
    };
    let remarks: Vec<_> = hosts.iter().flat_map(remarks).collect();
    format!("{list}\n\n{}", remarks.join("\n")).trim_end().to_owned()
}

/// Each card, and under it its partitions, its shares and the strangers on it.
pub fn device_table(hosts: &[HostStatus]) -> String {
    let header = ["DEVICE", "HOST", "TYPE", "DUTY", "MEMORY USE", "HEALTH", "HELD BY"];
    table(header, cards(hosts).flat_map(|(host, gpu)| rows(host, gpu)))
}

fn rows(host: &HostStatus, gpu: &GpuStatus) -> Vec<[String; 7]> {
    let health = |fault: &Option<String>| match fault.as_ref().or(gpu.fault.as_ref()) {
        _ if gpu.quarantined => "quarantined",
        _ if host.state != Presence::Ready => "unknown",
        Some(_) => "withheld",
        None => "ok",
    };
    let device_row = |indent: &str, device: &DeviceStatus, kind: String, fault, held: String| {
        [
            format!("{indent}{}", device.uuid),
            host.name.to_string(),
            if host.simulated { format!("{kind} (simulated)") } else { kind },
            percent(device.duty_percent),
            format!("{}/{}", memory(device.memory_used_bytes), memory(device.memory_bytes)),
            health(fault).into(),
            held,
        ]
    };
    let tenant_row = |what: String, used: Option<u64>, who: String| {
        [what, host.name.to_string(), "".into(), "".into(), memory(used), "".into(), who]
    };
    let stranger_rows = |indent: &str, device: &DeviceStatus| -> Vec<_> {
        let rows = device.strangers.iter().map(|it| {
            // A process chooses its own name, which must not pass for more rows.
            let name = it.name.as_ref().map_or(String::new(), |name| format!(" {name:?}"));
            tenant_row(
                format!("{indent}stranger"),
                it.memory_used_bytes,
                format!("pid {}{name}", it.pid),
            )
        });
        rows.collect()
    };

    let held = match &gpu.device {
        _ if !gpu.shares.is_empty() => "(shared)".into(),
        DeviceStatus { replica: None, .. } if gpu.mig => "(MIG)".into(),
        device => holder(device),
    };
    let mut rows = vec![device_row("", &gpu.device, gpu.kind.to_string(), &gpu.fault, held)];
    rows.extend(gpu.shares.iter().map(|it| {
        tenant_row(format!("  share {}", it.share), it.memory_used_bytes, name_of(&it.replica))
    }));
    rows.extend(stranger_rows("  ", &gpu.device));
    for part in &gpu.partitions {
        let start = part.start.map_or(String::new(), |start| format!(" at {start}"));
        let maker = if part.managed { ", on demand" } else { "" };
        let kind = format!("{}{start}{maker}", part.profile);
        rows.push(device_row("  ", &part.device, kind, &part.fault, holder(&part.device)));
        rows.extend(stranger_rows("    ", &part.device));
    }
    rows
}

fn memory(bytes: Option<u64>) -> String {
    bytes.map_or("-".into(), |bytes| Memory(bytes).to_string())
}

fn holder(device: &DeviceStatus) -> String {
    match (&device.replica, device.booked) {
        (Some(replica), _) => replica.to_string(),
        (None, true) => "(booked)".into(),
        (None, false) => "-".into(),
    }
}

fn name_of(replica: &Option<ReplicaId>) -> String {
    replica.as_ref().map_or(ANOTHER_PROJECT.into(), ToString::to_string)
}

/// What is wrong with a host's driver and devices.
pub fn remarks(host: &HostStatus) -> Vec<String> {
    let mut remarks =
        Vec::from_iter(host.driver_fault.iter().map(|it| format!("{}: {it}", host.name)));
    for gpu in &host.gpus {
        let uuid = &gpu.device.uuid;
        let own_fault = gpu.fault.iter().filter(|it| host.driver_fault.as_ref() != Some(it));
        remarks.extend(own_fault.chain(&gpu.slicing_fault).map(|fault| format!("{uuid}: {fault}")));
        if gpu.quarantined && !gpu.fault.as_ref().is_some_and(|it| it.contains("gpus clear")) {
            remarks.push(format!("{uuid}: once it is repaired, run `berth gpus clear {uuid}`"));
        }
        for part in &gpu.partitions {
            remarks.extend(part.fault.iter().map(|fault| format!("{}: {fault}", part.device.uuid)));
        }
    }
    remarks
}
