//! Listing machine types, and changing the list.

use axum::Json;
use axum::extract::{Path, State};
use berth_model::access::Role;
use berth_model::api::{MachineSize, MachineTypeStatus};
use berth_model::command::Command;
use berth_model::ids::Name;
use berth_model::machines::{Gpus, MachineChange, MachineRequest, MachineType};
use berth_policy::could_supply;

use super::{ApiError, ApiResult, Caller, Shared, refuse_unless};

pub async fn list(State(api): Shared, caller: Caller) -> ApiResult<Vec<MachineTypeStatus>> {
    caller.require(Role::Read)?;
    let state = api.node.state();
    let hosts: Vec<_> = state.hosts.values().filter(|host| !host.lost).collect();
    let types = &state.machine_types;
    let status = |machine: &MachineType| MachineTypeStatus {
        name: machine.name.clone(),
        size: MachineSize::of(machine),
        optional_gpus: match &machine.gpus {
            Gpus::Optional(choices) => choices.clone(),
            Gpus::None | Gpus::Fixed(..) => Default::default(),
        },
        added: types.is_added(&machine.name),
        default: types.automatic() == machine.name.as_str(),
        hosts: (types.resources(MachineRequest {
            machine_type: machine.name.as_str(),
            ..Default::default()
        }))
        .map_or(0, |whole| hosts.iter().filter(|it| could_supply(&it.inventory, &whole)).count()),
    };
    Ok(Json(types.all().map(status).collect()))
}

pub async fn add(
    State(api): Shared,
    caller: Caller,
    Path(name): Path<Name>,
    Json(size): Json<MachineSize>,
) -> ApiResult<()> {
    caller.require(Role::Admin)?;
    refuse_unless(
        caller.options.force || api.node.state().machine_types.find(name.as_str()).is_err(),
        format!("there is already a machine type {name}; --force replaces it"),
    )?;
    let action = format!("machine-types add {name}");
    let machine = size.named(name).map_err(ApiError::bad_request)?;
    api.change(&caller, action, Command::SetMachineTypes(MachineChange::Add(machine))).await
}

pub async fn remove(State(api): Shared, caller: Caller, Path(name): Path<Name>) -> ApiResult<()> {
    caller.require(Role::Admin)?;
    let action = format!("machine-types remove {name}");
    api.change(&caller, action, Command::SetMachineTypes(MachineChange::Remove(name))).await
}

pub async fn set_default(
    State(api): Shared,
    caller: Caller,
    Json(name): Json<Name>,
) -> ApiResult<()> {
    caller.require(Role::Admin)?;
    api.node.state().machine_types.find(name.as_str()).map_err(ApiError::bad_request)?;
    let action = format!("machine-types default {name}");
    api.change(&caller, action, Command::SetMachineTypes(MachineChange::SetAutomatic(name))).await
}
