//! Identifying callers and making edits, for the Vertex API.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use berth_model::access::{Role, TokenHash};
use berth_model::api::DeploymentStatus;
use berth_model::command::{Command, Outcome};
use berth_model::control::{Control, Denial, Session, require_role};
use berth_model::edit::{Annex, Edit};
use berth_model::ids::{Key, Name};
use berth_model::state::State;
use berth_wire::clock::steady_now;

use super::Api;
use super::caller::READ_LIMIT;
use crate::consensus::WriteError;
use crate::status;

/// A gateway that has just died lags until it counts as silent.
const ROUTING_LIMIT: Duration = Duration::from_millis(500);

#[async_trait]
impl Control for Api {
    async fn identify(&self, token: TokenHash) -> Result<Session, Denial> {
        // Before the token is looked up, since it may have just been made or revoked.
        let stale = !self.node.confirm(READ_LIMIT).await;
        let state = self.node.state();
        if state.tokens.is_empty() {
            let message = "this scheduler has not caught up with the cluster yet";
            return Err(Denial::Unavailable(message.into()));
        }
        let token = state.tokens.get(&token).ok_or(Denial::UnknownToken)?.clone();
        Ok(Session { token, state, stale })
    }

    async fn edit(
        &self,
        session: &Session,
        project: &Name,
        edit: Edit,
        receipt: Option<Annex>,
    ) -> Result<(Option<u64>, State), Denial> {
        require_role(&session.token.name, &session.token.grant, Role::Deploy, project)?;
        match &edit {
            Edit::Deploy(deploy) => {
                self.check_specs(project, std::slice::from_ref(&deploy.spec))?
            }
            Edit::CreateJob(job) => self.check_specs(project, std::slice::from_ref(&job.spec))?,
            Edit::Mutate { settings, .. } => self.metrics.check(settings).map_err(Denial::Unfit)?,
            _ => {}
        }
        let action = edit.action(project);
        let command = Command::Edit { project: project.clone(), edit: edit.into(), receipt };
        let outcome = self.record(&session.token.name, session.stale, action, command).await?;
        let operation = if let Outcome::Operation(number) = outcome { Some(number) } else { None };
        Ok((operation, self.node.state()))
    }

    async fn state_after(&self, revision: u64) -> State {
        self.node.state_where(|state| state.stamp.revision > revision).await
    }

    async fn until_routed(&self, revision: u64) {
        let any_lags = || {
            let inner = self.node.lock();
            inner.core.view(steady_now()).gateways().any(|(_, it)| it.stamp.revision < revision)
        };
        let began = Instant::now();
        while any_lags() && began.elapsed() < ROUTING_LIMIT {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    fn is_dev(&self) -> bool {
        self.dev
    }

    fn status(&self, key: &Key) -> Option<DeploymentStatus> {
        let inner = self.node.lock();
        let view = inner.core.view(steady_now());
        Some(status::deployment(view, key, view.state.deployments.get(key)?))
    }
}

impl From<WriteError> for Denial {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Rejected(rejection) => rejection.into(),
            WriteError::NoQuorum | WriteError::Disk(_) => Self::Unavailable(error.to_string()),
            WriteError::Unconfirmed | WriteError::Unsaved(_) => {
                Self::Unconfirmed(error.to_string())
            }
        }
    }
}
