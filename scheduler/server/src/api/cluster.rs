//! Operating hosts, members and the cluster as a whole.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use berth_model::access::{MemberRole, Role};
use berth_model::command::Command;
use berth_model::hardware::DeviceId;
use berth_model::ids::{Name, NodeId};
use berth_model::state::{AuditRecord, HostMode};
use berth_model::units::count_of;

use super::{Api, ApiError, ApiResult, Caller, Shared, refuse_unless};
use crate::bootstrap::ClusterSeed;
use crate::recovery;

fn member(api: &Api, role: MemberRole, name: &Name) -> Result<NodeId, ApiError> {
    let missing = || format!("there is no {role} named {name}; `berth status` lists them");
    api.node
        .state()
        .member_named(role, name)
        .ok_or_else(|| ApiError(StatusCode::NOT_FOUND, missing()))
}

pub async fn set_host_mode(
    State(api): Shared,
    caller: Caller,
    Path(name): Path<Name>,
    Json(mode): Json<HostMode>,
) -> ApiResult<()> {
    caller.require(Role::Admin)?;
    let verb = match mode {
        HostMode::Open => "uncordon",
        HostMode::Cordoned => "cordon",
        HostMode::Draining => "drain",
    };
    let command = Command::SetHostMode(member(&api, MemberRole::Agent, &name)?, mode);
    api.change(&caller, format!("host {verb} {name}"), command).await
}

pub async fn clear_quarantine(
    State(api): Shared,
    caller: Caller,
    Path(uuid): Path<DeviceId>,
) -> ApiResult<()> {
    caller.require(Role::Admin)?;
    let hosts = api.node.state().hosts;
    // A card that was moved stays in the inventory of a lost host.
    let holders = hosts.iter().filter(|(_, host)| host.inventory.gpu(&uuid).is_some());
    let (host, _) = holders.min_by_key(|(_, host)| host.lost).ok_or_else(|| {
        ApiError(
            StatusCode::NOT_FOUND,
            format!("no host has a GPU {uuid}; `berth gpus` lists them"),
        )
    })?;
    api.change(&caller, format!("gpus clear {uuid}"), Command::ClearQuarantine(*host, uuid)).await
}

pub async fn remove_member(
    State(api): Shared,
    caller: Caller,
    Path((role, name)): Path<(MemberRole, Name)>,
) -> ApiResult<()> {
    caller.require(Role::Admin)?;
    let id = member(&api, role, &name)?;
    check_removal(&api, id, &name, caller.options.force)?;
    api.change(&caller, format!("remove {role} {name}"), Command::RemoveMember(id)).await
}

fn check_removal(api: &Api, id: NodeId, name: &Name, force: bool) -> Result<(), ApiError> {
    let inner = api.node.lock();
    let image = inner.core.consensus().image();
    // That this one scheduler hears nothing from it is no proof that it is gone.
    if let Some(host) = image.state.hosts.get(&id).filter(|host| !host.lost && !force) {
        let replicas = count_of(host.replicas.len(), "replica");
        let message =
            format!("{name} has {replicas}; run `berth host drain {name}` first, or pass --force");
        refuse_unless(host.replicas.is_empty(), message)?;
    }
    let others: Vec<_> = image.voters.iter().copied().filter(|voter| *voter != id.0).collect();
    // The only voter is followed by a learner.
    let successors = if others.is_empty() { &image.learners } else { &others };
    let reachable = successors.iter().filter(|other| inner.peers.reaches(NodeId(**other))).count();
    refuse_unless(
        others.len() == image.voters.len()
            || successors.is_empty()
            || reachable * 2 > successors.len(),
        format!(
            "without {name}, a majority of the schedulers would be unreachable; remove those first"
        ),
    )
}

pub async fn set_paused(State(api): Shared, caller: Caller, method: Method) -> ApiResult<()> {
    caller.require(Role::Admin)?;
    let paused = method == Method::PUT;
    let action = if paused { "cluster pause" } else { "cluster resume" };
    api.change(&caller, action.into(), Command::SetPaused(paused)).await
}

pub async fn audit(State(api): Shared, caller: Caller) -> ApiResult<Vec<AuditRecord>> {
    caller.require(Role::Admin)?;
    Ok(Json(api.node.state().audit.into_iter().collect()))
}

/// All of the cluster, keys included. The CLI seals it with a passphrase that never comes here.
pub async fn export(State(api): Shared, caller: Caller) -> Result<Vec<u8>, ApiError> {
    caller.require(Role::Admin)?;
    // A command that changes nothing puts it on record, and shows that the state is current.
    api.write(&caller, "cluster backup".into(), Command::Decide(Vec::new())).await?;
    let (ca, cluster_key) = (api.node.credentials.ca.clone(), api.node.cluster_key.clone());
    Ok(recovery::export(&ClusterSeed { state: api.node.state(), ca, cluster_key }))
}
