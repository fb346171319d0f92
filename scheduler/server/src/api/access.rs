//! Tokens, secrets and trusted projects.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::Method;
use berth_model::access::{Grant, Role, Secret};
use berth_model::api::{IssuedToken, JoinTokenRequest, SecretInfo, TokenInfo};
use berth_model::command::Command;
use berth_model::ids::Name;
use berth_model::limits::MAX_SECRET_BYTES;
use berth_model::state::{Token, in_project};
use berth_wire::clock::steady_now;
use berth_wire::token;

use super::{ApiResult, Caller, Shared, refuse_unless};
use crate::enrolment;

pub async fn create_join_token(
    State(api): Shared,
    caller: Caller,
    Json(JoinTokenRequest { role, ttl_seconds, uses }): Json<JoinTokenRequest>,
) -> ApiResult<IssuedToken> {
    caller.require(Role::Admin)?;
    refuse_unless(
        uses > 0 && ttl_seconds > 0,
        "a join token needs at least one use, and a lifetime of at least 1s",
    )?;
    let (command, token) =
        enrolment::join_token(&api.node, role, Duration::from_secs(ttl_seconds), uses);
    api.write(&caller, format!("token join --role {role} --uses {uses}"), command).await?;
    Ok(Json(IssuedToken { token }))
}

pub async fn create_token(
    State(api): Shared,
    caller: Caller,
    Json(TokenInfo { name, role, project, .. }): Json<TokenInfo>,
) -> ApiResult<IssuedToken> {
    caller.require(Role::Admin)?;
    refuse_unless(
        role != Role::Admin || project.is_none(),
        "an admin token cannot be limited to a project",
    )?;
    let scope = project.as_ref().map_or(String::new(), |project| format!(" --project {project}"));
    let action = format!("token create {name} --role {}{scope}", role.as_str());
    let (token, record) = (
        token::new_bearer_token(),
        Token { name, grant: Grant { role, project }, created: steady_now() },
    );
    api.write(&caller, action, Command::CreateToken(token::hash(token.as_bytes()), record)).await?;
    Ok(Json(IssuedToken { token }))
}

pub async fn list_tokens(State(api): Shared, caller: Caller) -> ApiResult<Vec<TokenInfo>> {
    caller.require(Role::Admin)?;
    let info = |Token { name, grant, created }| TokenInfo {
        name,
        role: grant.role,
        project: grant.project,
        created: Some(created),
    };
    let mut tokens: Vec<_> = api.node.state().tokens.values().cloned().map(info).collect();
    tokens.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Json(tokens))
}

pub async fn revoke_token(
    State(api): Shared,
    caller: Caller,
    Path(name): Path<Name>,
) -> ApiResult<()> {
    caller.require(Role::Admin)?;
    api.change(&caller, format!("token revoke {name}"), Command::RevokeToken(name)).await
}

/// The body is the value.
pub async fn set_secret(
    State(api): Shared,
    caller: Caller,
    Path(name): Path<Name>,
    value: Bytes,
) -> ApiResult<()> {
    caller.require(Role::Deploy)?;
    let (key, state) = (caller.key(name), api.node.state());
    let restarted = state.readers_of(&key).map(|(_, it)| state.template(it.version.template));
    api.require_trust(&caller.project, restarted)?;
    let fits_a_variable = (1..=MAX_SECRET_BYTES).contains(&value.len()) && !value.contains(&0);
    refuse_unless(
        fits_a_variable,
        format!("a secret has 1 to {MAX_SECRET_BYTES} bytes, none of them NUL"),
    )?;
    let cipher = &api.node.cluster_key;
    // Sealing the same value again would look like a new one, and replace its replicas.
    let unchanged = state.secrets.get(&key).map(|it| it.sealed.clone());
    let unchanged =
        unchanged.filter(|sealed| cipher.open(&sealed.0).is_some_and(|old| old == value));
    let sealed = unchanged.unwrap_or_else(|| Secret(cipher.seal(value.into())));
    api.change(&caller, format!("secret set {key}"), Command::SetSecret(key, Some(sealed))).await
}

pub async fn delete_secret(
    State(api): Shared,
    caller: Caller,
    Path(name): Path<Name>,
) -> ApiResult<()> {
    caller.require(Role::Deploy)?;
    let key = caller.key(name);
    api.change(&caller, format!("secret delete {key}"), Command::SetSecret(key, None)).await
}

pub async fn list_secrets(State(api): Shared, caller: Caller) -> ApiResult<Vec<SecretInfo>> {
    caller.require(Role::Read)?;
    let secrets = api.node.state().secrets;
    let own = in_project(&secrets, &caller.project);
    Ok(Json(own.map(|(key, it)| SecretInfo { name: key.name.clone(), set: it.set }).collect()))
}

pub async fn trust_project(
    State(api): Shared,
    caller: Caller,
    method: Method,
    Path(name): Path<Name>,
) -> ApiResult<()> {
    caller.require(Role::Admin)?;
    let trusted = method == Method::PUT;
    let action = format!("project {} {name}", if trusted { "trust" } else { "untrust" });
    api.change(&caller, action, Command::TrustProject(name, trusted)).await
}
