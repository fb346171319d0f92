//! What an endpoint's route says of it. The SDK asks before it predicts.

use berth_model::access::{Grant, Role};
use berth_model::routes::Route;
use berth_proxy::inference::{Inference, Refusal};

use super::target::find;
use crate::error::Result;
use crate::manage::values::show_time;
use crate::names::Parent;
use crate::{dedicated, pb};

/// For a standalone gateway.
pub fn describe(
    inference: &dyn Inference,
    grant: &Grant,
    name: &str,
    authority: String,
) -> Result<pb::Endpoint> {
    let (parent, id) = Parent::of("name", name, "endpoints")?;
    if !grant.allows(Role::Read, &parent.project) {
        Refusal::unless_it_may_infer(grant, &parent.project)?;
    }
    let endpoint = find(inference, &parent, &parent.key("name", id)?)?;
    let (route, details) = (endpoint.route(), endpoint.route().details.as_ref());
    let is_dedicated = dedicated::is_reported(details, route.shared_endpoints);
    let applied = route.splits.iter().find_map(|it| Some(it.served.as_ref()?.created));
    let described = pb::Endpoint {
        name: name.into(),
        display_name: details.map_or(id, |details| &details.about.display_name).into(),
        // Without one, the SDK asks again before every prediction.
        create_time: show_time(
            details.map_or(applied.unwrap_or_default(), |details| details.created),
        ),
        dedicated_endpoint_enabled: is_dedicated,
        dedicated_endpoint_dns: if is_dedicated { authority } else { String::new() },
        ..Default::default()
    };
    Ok(with_models(described, &parent, route))
}

/// Adds no more than predictions reveal. The SDK's `invoke` looks its deployed model up here.
pub fn with_models(mut endpoint: pb::Endpoint, parent: &Parent, route: &Route) -> pb::Endpoint {
    for split in &route.splits {
        let Some(served) = &*split.served else { continue };
        endpoint.deployed_models.push(pb::DeployedModel {
            id: served.id.to_string(),
            model: format!("{parent}/models/{}", served.model),
            model_version_id: served.model_version.to_string(),
            ..Default::default()
        });
        if split.percent > 0 {
            endpoint.traffic_split.insert(served.id.to_string(), split.percent as i32);
        }
    }
    endpoint
}
