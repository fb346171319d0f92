//! Operating hosts, members and the cluster as a whole.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use berth_model::access::{MemberRole, Role};
use berth_model::command::Command;
use berth_model::ids::{Name, NodeId};
use berth_model::state::{AuditRecord, HostMode};
use berth_model::units::count_of;
use berth_wire::clock::steady_now;

use super::{Api, ApiError, ApiResult, Caller, Shared, refuse_unless};
use crate::bootstrap::ClusterSeed;
use crate::consensus::WriteError;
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

pub async fn remove_member(
    State(api): Shared,
    caller: Caller,
    Path((role, name)): Path<(MemberRole, Name)>,
) -> ApiResult<()> {
    caller.require(Role::Admin)?;
    let id = member(&api, role, &name)?;
    check_removal(&api, id, &name)?;
    api.change(&caller, format!("remove {role} {name}"), Command::RemoveMember(id)).await
}

fn check_removal(api: &Api, id: NodeId, name: &Name) -> Result<(), ApiError> {
    let inner = api.node.lock();
    let view = inner.core.view(steady_now());
    if let Some(host) = view.state.hosts.get(&id).filter(|_| view.host(id).is_some()) {
        let replicas = count_of(host.replicas.len(), "replica");
        refuse_unless(
            host.replicas.is_empty(),
            format!("{name} has {replicas}; run `berth host drain {name}` first"),
        )?;
    }
    let voters = &inner.core.consensus().image().voters;
    let others: Vec<_> =
        voters.iter().map(|voter| NodeId(*voter)).filter(|voter| *voter != id).collect();
    let reachable = others.iter().filter(|other| inner.peers.reaches(**other)).count();
    refuse_unless(
        others.len() == voters.len() || others.is_empty() || reachable * 2 > others.len(),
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
    // An old backup that passes for a new one is worse than none.
    if caller.stale {
        return Err(WriteError::NoQuorum.into());
    }
    let (ca, cluster_key) = (api.node.credentials.ca.clone(), api.node.cluster_key.clone());
    Ok(recovery::export(&ClusterSeed { state: api.node.state(), ca, cluster_key }))
}
