//! Changing a deployed model's masked fields, which restarts no replica.

use berth_model::edit::Edit;
use berth_model::spec::Spec;
use berth_model::state::State;

use super::deploys::{self, AUTOMATIC, DEDICATED};
use super::receipts::Deployed;
use super::resources::EndpointName;
use super::values::{self, require};
use super::{scaling, view, violations};
use crate::error::{Error, Result};
use crate::pb;

const ENABLE: &str = "enable_container_logging";
const DISABLE: &str = "disable_container_logging";

/// Whether a mask's `path` names `field`, or a message that holds it.
fn covers(path: &str, field: &str) -> bool {
    field.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub fn mutate(
    state: &State,
    endpoint: &EndpointName,
    request: &pb::MutateDeployedModelRequest,
) -> Result<(Deployed, Edit)> {
    let given = request.deployed_model.clone().unwrap_or_default();
    let (key, deployment) = endpoint.deployed_model(state, "deployedModel.id", &given.id)?;
    let fixed = view::fixed_fields(state, deployment)?.dedicated_resources;
    let (field, prefix, paths) = match fixed {
        Some(_) => (DEDICATED, "dedicated_resources", &scaling::DEDICATED[..]),
        None => (AUTOMATIC, "automatic_resources", &scaling::AUTOMATIC[..]),
    };
    let mutable = paths.iter().map(|path| format!("{prefix}.{path}"));
    let mutable: Vec<_> = mutable.chain([ENABLE, DISABLE].map(String::from)).collect();
    let mask: Vec<_> = values::mask(request.update_mask.as_ref())?.collect();
    if let Some(path) = mask.iter().find(|path| !mutable.iter().any(|it| covers(path, it))) {
        return Err(values::cannot_change(path, &mutable.join(", ")));
    }
    let is_masked = |field: &str| mask.iter().any(|path| covers(path, field));
    let is_masked_within = |path: &str| is_masked(&format!("{prefix}.{path}"));

    let template = state.template(deployment.version.template).clone();
    let mut settings = deployment.version.settings.clone();
    let on =
        [(ENABLE, given.enable_container_logging), (DISABLE, !given.disable_container_logging)];
    match on.map(|(path, is_on)| is_masked(path).then_some(is_on)) {
        [Some(true), Some(false)] => return Err(deploys::contradiction().under("deployedModel")),
        [enabled, not_disabled] => {
            settings.logging = not_disabled.or(enabled).unwrap_or(settings.logging)
        }
    }
    // An absent message would otherwise read as a wish for every default.
    let is_stated = [given.automatic_resources.is_some(), given.dedicated_resources.is_some()];
    let message = "the mask names it whole, so give it; the kind of resources cannot change";
    require(!is_masked(prefix) || is_stated[usize::from(fixed.is_some())], field, message)?;
    let changed = match fixed {
        Some(fixed) => {
            let given = given.dedicated_resources.unwrap_or_default();
            let means = deploys::means(state, endpoint, &template);
            if is_masked(prefix) {
                require_same_machine(&given, &fixed).map_err(|error| error.under(field))?;
            }
            scaling::set_dedicated(&mut settings, &given, is_masked_within, means)
        }
        None => {
            let given = given.automatic_resources.unwrap_or_default();
            scaling::set_automatic(&mut settings, given, is_masked_within)
        }
    };
    let spec = Spec { name: key.name.clone(), template, settings };
    changed.and_then(|()| violations::check(&spec)).map_err(|error: Error| error.under(field))?;
    let generation = deployment.generation;
    let deployed = Deployed { deployment: key.name.clone(), id: deployment.id().clone() };
    Ok((
        deployed,
        Edit::Mutate { deployment: spec.name, generation, settings: spec.settings.into() },
    ))
}

fn require_same_machine(
    given: &pb::DedicatedResources,
    own: &pb::DedicatedResources,
) -> Result<()> {
    let message = "cannot be changed; deploy the model again, and move the traffic";
    require(
        given.machine_spec.is_none() || given.machine_spec == own.machine_spec,
        "machineSpec",
        message,
    )?;
    require(!given.spot || own.spot, "spot", message)
}
