//! `berth status`.

use berth_model::api::{DeploymentStatus, HostStatus, Status};
use berth_model::ids::Key;
use berth_model::state::HostMode;
use berth_model::units::Memory;

use super::{batch, gpus, why};
use crate::terminal::{percent, table, word};

pub fn render(status: &Status) -> String {
    let schedulers = status.schedulers.iter().map(|each| {
        let unreachable = if each.reachable { "" } else { " (unreachable)" };
        [each.name.to_string(), each.address.clone(), word(each.role) + unreachable]
    });
    let gateways = status.gateways.iter().map(|each| [each.name.to_string(), word(each.state)]);
    let hosts =
        ["HOST", "ZONE", "STATE", "CPU USE", "CPU BOOKED", "MEMORY BOOKED", "GPUS", "ENGINE"];
    let deployments = ["DEPLOYMENT", "STATE", "READY", "MIN-MAX", "CPU", "GPU", "ZONES"];
    let tables = [
        table(["SCHEDULER", "ADDRESS", "ROLE"], schedulers),
        table(["GATEWAY", "STATE"], gateways),
        table(hosts, status.hosts.iter().map(host_row)),
        gpus::device_table(&status.hosts),
        table(deployments, status.deployments.iter().map(deployment_row)),
        batch::job_table(&status.jobs),
    ];
    let mut sections: Vec<_> = tables.into_iter().filter(|table| table.contains('\n')).collect();
    sections.push(remarks(status).join("\n"));
    sections.join("\n\n").trim_end().to_owned()
}

fn host_row(host: &HostStatus) -> [String; 8] {
    let gpus = match (host.gpus.len(), host.simulated) {
        (0, _) => "-".into(),
        (count, true) => format!("{count} simulated"),
        (count, false) => count.to_string(),
    };
    [
        host.name.to_string(),
        host.zone.to_string(),
        word(host.state)
            + &if host.mode == HostMode::Open {
                String::new()
            } else {
                format!(", {}", word(host.mode))
            },
        percent(host.cpu_percent),
        format!("{}/{}", host.cpus_booked, host.cpus),
        format!("{}/{}", Memory(host.memory_booked_bytes), Memory(host.memory_bytes)),
        gpus,
        host.engine.clone().unwrap_or_else(|| "-".into()),
    ]
}

fn key(deployment: &DeploymentStatus) -> Key {
    Key { project: deployment.project.clone(), name: deployment.name.clone() }
}

fn deployment_row(deployment: &DeploymentStatus) -> [String; 7] {
    let mut zones: Vec<_> = deployment.replicas.iter().map(|replica| &replica.zone).collect();
    zones.sort();
    let zones = zones.chunk_by(|a, b| a == b).map(|same| format!("{}:{}", same[0], same.len()));
    [
        key(deployment).to_string(),
        word(deployment.state),
        format!("{}/{}", deployment.ready, deployment.desired),
        format!("{}-{}", deployment.min, deployment.max),
        percent(deployment.cpu_percent),
        percent(deployment.gpu_percent),
        zones.collect::<Vec<_>>().join(" "),
    ]
}

fn remarks(status: &Status) -> Vec<String> {
    let mut remarks: Vec<_> =
        status.warnings.iter().map(|warning| format!("warning: {warning}")).collect();
    for host in &status.hosts {
        let unknown = host.unknown_replicas.iter();
        remarks.extend(unknown.map(|id| {
            format!(
                "{}: runs {id}, which the cluster does not know, and stops it on resume",
                host.name
            )
        }));
        remarks.extend(gpus::remarks(host));
    }
    for deployment in &status.deployments {
        let failure =
            deployment.failure.iter().map(|failure| format!("failed: {}", failure.message));
        let pending = deployment
            .pending_reason
            .iter()
            .map(|why| format!("{} pending: {why}", deployment.pending));
        let problem = deployment.replicas.iter().find_map(|replica| {
            Some(format!(
                "replica {}: {}",
                replica.id,
                replica.problem.as_ref().or(replica.progress.as_ref())?
            ))
        });
        let is_untold =
            |cause| !deployment.pending_reason.as_ref().is_some_and(|it| it.contains(cause));
        let latest = deployment.setbacks.iter().min_by_key(|setback| setback.seconds_ago);
        let setback = latest.filter(|it| is_untold(&it.cause)).map(why::setback);
        let all = failure.chain(pending).chain(setback).chain(problem);
        let all = all.chain(deployment.warnings.iter().cloned());
        remarks.extend(all.map(|remark| format!("{}: {remark}", key(deployment))));
    }
    if status.deployments.is_empty() {
        remarks.push("There are no deployments; make one with `berth apply -f FILE`.".into());
    }
    remarks
}
