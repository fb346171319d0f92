//! A project's credentials, storage roots and kind of endpoint.

use axum::Json;
use axum::extract::{Path, State};
use berth_model::access::{Role, Secret};
use berth_model::api::{AccessStatus, LoginKind, ProjectRequest, ProjectStatus};
use berth_model::command::Command;
use berth_model::control::require_role;
use berth_model::ids::Name;
use berth_model::limits::MAX_SECRET_BYTES;
use berth_model::project::{BucketAccess, BucketLogin, Monitoring, ProjectChange};

use super::{Api, ApiError, ApiResult, Caller, Shared};

pub async fn show(
    State(api): Shared,
    caller: Caller,
    Path(name): Path<Name>,
) -> ApiResult<ProjectStatus> {
    require_role(&caller.name, &caller.grant, Role::Read, &name)?;
    let state = api.node.state();
    let settings = state.project(&name).clone();
    let of_bucket = |BucketAccess { login, endpoint, region }| {
        let login = match login {
            BucketLogin::Anonymous => LoginKind::Anonymous,
            BucketLogin::Key(_) => LoginKind::Key,
            BucketLogin::HostIdentity => LoginKind::VmIdentity,
        };
        AccessStatus { login, endpoint, region }
    };
    Ok(Json(ProjectStatus {
        trusted: api.dev || state.trusted_projects.contains(&name),
        shared_endpoints: settings.shared_endpoints,
        registries: settings.registries.into_keys().collect(),
        buckets: settings.buckets.into_iter().map(|(at, it)| (at, of_bucket(it))).collect(),
        monitoring: settings.monitoring.map(|Monitoring { key, endpoint }| AccessStatus {
            login: key.map_or(LoginKind::Anonymous, |_| LoginKind::Key),
            endpoint,
            region: None,
        }),
        storage_roots: settings.storage_roots.into_iter().collect(),
    }))
}

pub async fn change(
    State(api): Shared,
    caller: Caller,
    Path(name): Path<Name>,
    Json(request): Json<ProjectRequest>,
) -> ApiResult<()> {
    caller.require(Role::Admin)?;
    let change = api.checked_and_sealed(request).map_err(ApiError::bad_request)?;
    let verb = if change.is_removal() { "remove" } else { "set" };
    let action = format!("project {name}: {verb} {}", change.subject());
    api.change(&caller, action, Command::SetProject(name, change)).await
}

impl Api {
    fn checked_and_sealed(&self, request: ProjectRequest) -> Result<ProjectChange, String> {
        let seal = |value: String| match (value.trim().is_empty(), value.len()) {
            (false, ..=MAX_SECRET_BYTES) => Ok(Secret(self.node.cluster_key.seal(value.into()))),
            _ => Err(format!("a credential has 1 to {MAX_SECRET_BYTES} bytes")),
        };
        Ok(match request {
            ProjectRequest::SetRegistry { host, login } => {
                ProjectChange::Registry(host, Some(seal(registry_login(login)?)?))
            }
            ProjectRequest::SetBucket { prefix, key, vm_identity, endpoint, region } => {
                let login = match (key, vm_identity) {
                    (Some(_), true) => return Err("give a key or vmIdentity, not both".into()),
                    (Some(key), false) => BucketLogin::Key(seal(key)?),
                    (None, true) => BucketLogin::HostIdentity,
                    (None, false) => BucketLogin::Anonymous,
                };
                let access = BucketAccess { login, endpoint, region };
                access.check(&prefix)?;
                ProjectChange::Bucket(prefix, Some(access))
            }
            ProjectRequest::SetMonitoring { key, endpoint } => {
                self.metrics.check_monitoring(key.as_deref(), endpoint.as_deref())?;
                let key = key.map(seal).transpose()?;
                ProjectChange::Monitoring(Some(Monitoring { key, endpoint }))
            }
            ProjectRequest::RemoveRegistry(host) => ProjectChange::Registry(host, None),
            ProjectRequest::RemoveBucket(prefix) => ProjectChange::Bucket(prefix, None),
            ProjectRequest::RemoveMonitoring {} => ProjectChange::Monitoring(None),
            ProjectRequest::AddStorageRoot(root) => ProjectChange::StorageRoot(root, true),
            ProjectRequest::RemoveStorageRoot(root) => ProjectChange::StorageRoot(root, false),
            ProjectRequest::SetSharedEndpoints(shared) => ProjectChange::SharedEndpoints(shared),
        })
    }
}

/// Google's registries take a service account's key as the password of a fixed user.
fn registry_login(text: String) -> Result<String, String> {
    match serde_json::from_str::<serde_json::Value>(&text) {
        Ok(key) if key["type"] == "service_account" => Ok(format!("_json_key:{key}")),
        Err(_) if text.contains(':') && !text.trim_start().starts_with('{') => Ok(text),
        _ => Err("give USER:PASSWORD, or a Google service account's JSON key".into()),
    }
}
