//! What a standalone gateway knows of an endpoint. The SDK asks before it predicts.

use std::time::{Duration, UNIX_EPOCH};

use berth_model::access::{Grant, Role};
use berth_proxy::inference::{Inference, Refusal};

use super::target::find;
use crate::error::Result;
use crate::names::Parent;
use crate::{dedicated, pb};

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
    let served = || route.splits.iter().filter_map(|it| Some((it.served.as_ref()?, it.percent)));
    let deployed_models = served().map(|(served, _)| pb::DeployedModel {
        id: served.id.to_string(),
        model: format!("{parent}/models/{}", served.model),
        model_version_id: served.model_version.to_string(),
        ..Default::default()
    });
    let created = details.map_or(0, |details| details.created.0);
    let shares = served().filter(|(_, percent)| *percent > 0);
    Ok(pb::Endpoint {
        name: name.into(),
        display_name: details.map_or(id, |details| &details.about.display_name).into(),
        deployed_models: deployed_models.collect(),
        traffic_split: shares
            .map(|(served, percent)| (served.id.to_string(), percent as i32))
            .collect(),
        // Without one, the SDK asks again before every prediction.
        create_time: Some((UNIX_EPOCH + Duration::from_millis(created)).into()),
        dedicated_endpoint_enabled: is_dedicated,
        dedicated_endpoint_dns: if is_dedicated { authority } else { String::new() },
        ..Default::default()
    })
}
