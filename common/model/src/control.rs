//! What a scheduler offers to an API other than its own.

use async_trait::async_trait;

use crate::access::{Grant, Role, TokenHash};
use crate::api::DeploymentStatus;
use crate::command::Rejection;
use crate::edit::{Annex, Edit};
use crate::ids::{Key, Name};
use crate::state::{State, Token};

#[async_trait]
pub trait Control: Send + Sync {
    /// The token, and a state that holds every acknowledged change unless it is marked stale.
    async fn identify(&self, token: TokenHash) -> Result<Session, Denial>;

    /// Needs the `deploy` role. Gives the operation's number if there is a `receipt` to keep with
    /// one, and a state that holds the edit.
    async fn edit(
        &self,
        session: &Session,
        project: &Name,
        edit: Edit,
        receipt: Option<Annex>,
    ) -> Result<(Option<u64>, State), Denial>;

    /// The first state that is newer than `revision`.
    async fn state_after(&self, revision: u64) -> State;

    /// Waits, briefly at most, until the gateways serve the routes of `revision`.
    async fn until_routed(&self, revision: u64);

    fn status(&self, deployment: &Key) -> Option<DeploymentStatus>;

    /// Whether this is `berth dev`, whose callers own its host.
    fn is_dev(&self) -> bool;
}

pub struct Session {
    pub token: Token,
    pub state: State,
    /// No majority could be reached, so the state may lack acknowledged changes.
    pub stale: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("the token is unknown or revoked")]
    UnknownToken,
    #[error("{0}")]
    Forbidden(String),
    /// The spec is sound, but this cluster cannot run it.
    #[error("{0}")]
    Unfit(String),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// Nothing was changed.
    #[error("{0}")]
    Unavailable(String),
    /// The change may yet take effect.
    #[error("{0}")]
    Unconfirmed(String),
}

pub fn require_role(token: &Name, grant: &Grant, role: Role, project: &Name) -> Result<(), Denial> {
    if grant.allows(role, project) {
        return Ok(());
    }
    let scope = if role == Role::Admin { String::new() } else { format!(" in project {project}") };
    let role = role.as_str();
    Err(Denial::Forbidden(format!("that needs the {role} role{scope}, which token {token} lacks")))
}
