//! `google.longrunning.Operations`.

use std::time::Duration;

use berth_model::access::Role;
use berth_model::edit::Edit;
use berth_model::state::{Operation, State};
use tokio::time::{Instant, timeout_at};

use super::{commit, endpoints, read, until_in_force};
use crate::call::Call;
use crate::error::{Error, Result};
use crate::manage::listing::{self, Query, Row};
use crate::manage::receipts::{Receipt, Viewer, Work};
use crate::manage::resources::missing;
use crate::names::Parent;
use crate::pb;

/// Clients pause for longer and longer between polls, so a poll waits a little for the end.
const POLL_HOLD: Duration = Duration::from_secs(1);
/// A scheduler that is stopping waits for its calls.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// A location, or a model or an endpoint in it.
struct Scope<'a> {
    parent: Parent,
    name: &'a str,
}

impl<'a> Scope<'a> {
    fn parse(name: &'a str) -> Result<Self> {
        let form = || Error::invalid("name", "start it with projects/PROJECT/locations/LOCATION");
        Ok(Self { parent: Parent::split("name", name)?.ok_or_else(form)?.0, name })
    }

    fn receipt(&self, operation: &Operation) -> Option<Receipt> {
        let receipt = Receipt::of(operation).filter(|it| it.parent(operation) == self.parent)?;
        let owners = [self.parent.to_string(), receipt.owner(&self.parent)];
        owners.iter().any(|owner| owner == self.name).then_some(receipt)
    }
}

/// With the operation's number and receipt.
fn find(call: &Call, role: Role, name: &str) -> Result<(Parent, u64, Receipt)> {
    let form = || Error::invalid("name", "end it with /operations/NUMBER");
    let (scope, number) = name.rsplit_once("/operations/").ok_or_else(form)?;
    let scope = Scope::parse(scope)?;
    read(call, role, &scope.parent, |state| {
        let found = number.parse().ok().and_then(|number| {
            Some((scope.parent.clone(), number, scope.receipt(state.operations.get(&number)?)?))
        });
        found.ok_or_else(|| missing(name.escape_debug()))
    })
}

fn show(call: &Call, state: &State, number: u64) -> Result<pb::Operation> {
    let operation = state.operations.get(&number);
    let found = operation.and_then(|operation| Some((operation, Receipt::of(operation)?)));
    let (operation, receipt) = found.ok_or_else(|| missing(format_args!("operation {number}")))?;
    let viewer = Viewer {
        statuses: &|key| call.control.status(key),
        endpoint: &|name| endpoints::show(call, state, name),
    };
    receipt.show(state, number, operation, &viewer)
}

/// Or as it is after `limit`.
pub(super) async fn once_done(
    call: &Call,
    mut state: State,
    number: u64,
    limit: Duration,
) -> Result<pb::Operation> {
    let deadline = Instant::now() + limit;
    while state.operations.get(&number).is_some_and(|it| it.ended.is_none())
        && Instant::now() < deadline
        && let Ok(newer) =
            timeout_at(deadline, call.control.state_after(state.stamp.revision)).await
    {
        state = newer;
    }
    let ended = state.operations.get(&number).filter(|it| it.ended.is_some());
    if let Some(endpoint) = ended.and_then(|it| Receipt::of(it)?.endpoint(it)) {
        until_in_force(call, &state, &endpoint.key).await;
    }
    show(call, &state, number)
}

pub async fn get_operation(call: &Call, request: pb::GetOperationRequest) -> Result<pb::Operation> {
    let (_, number, _) = find(call, Role::Read, &request.name)?;
    once_done(call, call.session.state.clone(), number, POLL_HOLD).await
}

pub async fn wait_operation(
    call: &Call,
    request: pb::WaitOperationRequest,
) -> Result<pb::Operation> {
    let (_, number, _) = find(call, Role::Read, &request.name)?;
    let limit = request.timeout.map_or(Ok(LONGEST_WAIT), Duration::try_from);
    let limit = limit.map_err(|_| Error::invalid("timeout", "cannot be negative"))?;
    once_done(call, call.session.state.clone(), number, limit.min(LONGEST_WAIT)).await
}

pub async fn cancel_operation(call: &Call, request: pb::CancelOperationRequest) -> Result<()> {
    let (parent, operation, receipt) = find(call, Role::Deploy, &request.name)?;
    let (Work::Deploy(it) | Work::Mutate(it)) = receipt.work else { return Ok(()) };
    let edit = Edit::Cancel { deployment: it.deployment, operation };
    commit(call, &parent, |_| Ok(((), edit.clone())), |_| None).await.map(drop)
}

pub async fn list_operations(
    call: &Call,
    request: pb::ListOperationsRequest,
) -> Result<pb::ListOperationsResponse> {
    let pb::ListOperationsRequest { name, filter, page_size, page_token } = &request;
    let scope = Scope::parse(name)?;
    read(call, Role::Read, &scope.parent, |state| {
        let own = state.operations.iter().filter(|(_, it)| scope.receipt(it).is_some());
        let rows = own.map(|(number, it)| Row {
            id: format!("{number:020}"),
            texts: vec![it.ended.is_some().to_string()],
            labels: Default::default(),
            created: it.started,
            updated: it.ended.as_ref().map_or(it.started, |(at, _)| *at),
            item: *number,
        });
        let query = Query { filter, order_by: "", page_size: *page_size, page_token };
        let (operations, next_page_token) =
            listing::page(query, &["done"], rows, |number| show(call, state, *number))?;
        Ok(pb::ListOperationsResponse { operations, next_page_token })
    })
}
