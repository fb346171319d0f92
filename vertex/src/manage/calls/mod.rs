//! The methods: each checks the caller's role, and hands the translation's edit to the scheduler.

pub mod endpoints;
pub mod models;
pub mod operations;

use std::time::Duration;

use berth_model::access::Role;
use berth_model::command::Rejection;
use berth_model::control::Denial;
use berth_model::edit::{Edit, Kind};
use berth_model::ids::{Key, Name};
use berth_model::state::State;

use super::deploys::DEDICATED;
use super::receipts::{Receipt, Work};
use super::violations;
use crate::call::Call;
use crate::error::{Code, Error, Result};
use crate::names::Parent;
use crate::pb;

const ATTEMPTS: u64 = 32;
/// For each attempt so far. Without a pause by chance, the same caller can lose every round.
const PAUSE_MILLIS: u64 = 10;
const CATCH_UP_LIMIT: Duration = Duration::from_secs(2);
/// Long enough for a change that needs no new replica, and far within any client's deadline.
const FIRST_HOLD: Duration = Duration::from_millis(200);

pub(crate) fn read<T>(
    call: &Call,
    role: Role,
    parent: &Parent,
    look: impl FnOnce(&State) -> Result<T>,
) -> Result<T> {
    call.require(role, &parent.project)?;
    look(&call.session.state).map_err(|error| doubt(call, error))
}

/// A scheduler that may be behind cannot tell "gone" from "not here yet".
fn doubt(call: &Call, error: Error) -> Error {
    match call.session.stale && error.code == Code::NotFound {
        true => Error::new(Code::Unavailable, "this scheduler cannot reach a majority; try again"),
        false => error,
    }
}

/// Works the edit out again for as long as another gets in first.
pub(crate) async fn commit<T>(
    call: &Call,
    parent: &Parent,
    plan: impl Fn(&State) -> Result<(T, Edit)>,
    receipt: impl Fn(&T) -> Option<Receipt>,
) -> Result<(T, Option<u64>, State)> {
    call.require(Role::Deploy, &parent.project)?;
    let mut state = call.session.state.clone();
    for attempt in 1..=ATTEMPTS {
        let (planned, edit) = plan(&state).map_err(|error| doubt(call, error))?;
        let receipt = receipt(&planned).map(|receipt| serde_json::json!(receipt));
        match call.control.edit(&call.session, &parent.project, edit, receipt).await {
            Ok((operation, state)) => return Ok((planned, operation, state)),
            Err(Denial::Rejected(Rejection::Outdated)) => {}
            Err(Denial::Unfit(why)) if let Some(error) = violations::reword(&why) => {
                return Err(Error { code: Code::FailedPrecondition, ..error.under(DEDICATED) });
            }
            Err(Denial::Rejected(taken @ Rejection::Exists(kind, _))) => {
                let field = match kind {
                    Kind::Model => "modelId",
                    Kind::Endpoint => "endpointId",
                    _ => "deployedModel.id",
                };
                return Err(Error { field: Some(field.into()), ..taken.into() });
            }
            Err(denial) => return Err(denial.into()),
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..attempt * PAUSE_MILLIS))).await;
        let newer = call.control.state_after(state.stamp.revision);
        let Ok(newer) = tokio::time::timeout(CATCH_UP_LIMIT, newer).await else { break };
        state = newer;
    }
    Err(Error::new(Code::Aborted, "others are changing it at the same time; try again"))
}

/// So that a prediction which follows the answer meets the change.
async fn until_in_force(call: &Call, state: &State, endpoint: &Key) {
    if let Ok(details) = state.endpoint_details(endpoint) {
        call.control.until_routed(details.revision).await;
    }
}

/// `plan` gives the id of the model or endpoint, with what is done to it.
pub(crate) async fn start(
    call: &Call,
    parent: &Parent,
    plan: impl Fn(&State) -> Result<((Name, Work), Edit)>,
) -> Result<pb::Operation> {
    let receipt = |(subject, work): &(Name, Work)| {
        let (version, location) = (call.version, parent.location.clone());
        Some(Receipt { version, location, subject: subject.clone(), work: work.clone() })
    };
    let (_, number, state) = commit(call, parent, plan, receipt).await?;
    let number = number.expect("an edit with a receipt starts an operation");
    operations::once_done(call, state, number, FIRST_HOLD).await
}
