//! What an admin allows: each project's quota, and how long a deployment may stay at zero.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use berth_model::access::Role;
use berth_model::api::{Allotment, QuotaStatus};
use berth_model::command::Command;
use berth_model::ids::Name;
use berth_model::state::Quota;
use berth_model::units::{Amount, Cpu, show_duration};

use super::{ApiResult, Caller, Shared, refuse_unless};

const MOST_GPU_TYPES: usize = 64;

pub async fn set_quota(
    State(api): Shared,
    caller: Caller,
    Path(project): Path<Name>,
    Json(Allotment { cpus, gpus }): Json<Allotment>,
) -> ApiResult<()> {
    caller.require(Role::Admin)?;
    let in_range = cpus.iter().chain(gpus.values()).all(|limit| (0.0..=1e9).contains(limit));
    refuse_unless(in_range, "a quota is a number from 0 to 1000000000")?;
    refuse_unless(gpus.len() <= MOST_GPU_TYPES, format!("it can name {MOST_GPU_TYPES} GPU types"))?;
    let state = api.node.state();
    let cards = state.hosts.values().flat_map(|host| &host.inventory.gpus);
    let offered: BTreeSet<_> = cards.map(|gpu| gpu.kind.as_str()).collect();
    // A misspelt type would leave the one that was meant without a limit.
    if let Some(kind) = gpus.keys().find(|kind| !offered.contains(kind.as_str())) {
        let offered = Vec::from_iter(offered).join(", ");
        let message = format!(
            "no host has a GPU of type {kind} (the fleet has [{offered}]); --force sets it anyway"
        );
        refuse_unless(caller.options.force, message)?;
    }
    let quota = Quota {
        cpu: cpus.map(|cores| Cpu(Amount::of(cores).0)),
        gpus: gpus.into_iter().map(|(kind, count)| (kind, Amount::of(count))).collect(),
    };
    api.change(&caller, format!("quota set {project}"), Command::SetQuota(project, quota)).await
}

pub async fn quotas(State(api): Shared, caller: Caller) -> ApiResult<Vec<QuotaStatus>> {
    caller.require(Role::Read)?;
    let state = api.node.state();
    let readable = state.quotas.iter().filter(|(it, _)| caller.grant.allows(Role::Read, it));
    let all = readable.map(|(project, quota)| {
        let held = state.holding(project);
        QuotaStatus {
            project: project.clone(),
            limit: Allotment {
                cpus: quota.cpu.map(Cpu::as_cores),
                gpus: quota.gpus.iter().map(|(kind, it)| (kind.clone(), it.as_f64())).collect(),
            },
            used: Allotment {
                cpus: Some(held.cpu.as_cores()),
                gpus: held.gpus().map(|(kind, it)| (kind.clone(), it.as_f64())).collect(),
            },
        }
    });
    Ok(Json(all.collect()))
}

/// The body is a number of seconds, or `null` for never.
pub async fn set_undeploy_after(
    State(api): Shared,
    caller: Caller,
    Json(seconds): Json<Option<u32>>,
) -> ApiResult<()> {
    caller.require(Role::Admin)?;
    refuse_unless(seconds != Some(0), "that would undeploy at once; switch it off with `off`")?;
    let limit = seconds.map(|seconds| Duration::from_secs(seconds.into()));
    let action = format!("cluster undeploy-after {}", limit.map_or("off".into(), show_duration));
    api.change(&caller, action, Command::SetUndeployAfter(limit)).await
}
