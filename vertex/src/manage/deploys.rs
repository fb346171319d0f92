//! Deploying and undeploying a model.

use berth_model::edit::{Deploy, Edit};
use berth_model::ids::Name;
use berth_model::spec::{Settings, Spec, Template};
use berth_model::state::State;

use super::container::Place;
use super::machines::Machine;
use super::metrics::Means;
use super::resources::{EndpointName, ModelName};
use super::values::{self, require, stated};
use super::{endpoints, scaling, violations};
use crate::error::{Error, Result};
use crate::schema::Version;
use crate::{names, pb};

pub const DEDICATED: &str = "deployedModel.dedicatedResources";
pub const AUTOMATIC: &str = "deployedModel.automaticResources";
const SLUG_BYTES: usize = 40;
const ID_DIGITS_SHOWN: usize = 4;

pub fn deploy(
    state: &State,
    endpoint: &EndpointName,
    request: &pb::DeployModelRequest,
    version: Version,
    random_id: &Name,
) -> Result<Deploy> {
    endpoint.find(state)?;
    let (parent, given) = (&endpoint.parent, request.deployed_model.clone().unwrap_or_default());
    let field = "deployedModel.model";
    let model = ModelName::parse(field, &given.model)?.within(state, parent, field)?.find(state)?;
    let (display_name, runnable) = (&model.model.about.display_name, model.runnable(state)?);
    let display_name = stated(&given.display_name).unwrap_or(display_name).to_owned();
    let agrees =
        stated(&given.model_version_id).is_none_or(|it| it.parse() == Ok(model.version().number));
    let message = "name the version in model, like models/ID@2";
    require(agrees, "deployedModel.modelVersionId", message)?;
    let (id, logging) = values::check_display_name(&display_name)
        .and_then(|()| values::check_labels("systemLabels", &given.system_labels))
        .and_then(|()| Ok((id(&given, random_id)?, logging(&given, version)?)))
        .map_err(|error| error.under("deployedModel"))?;

    let name = free_name(state, endpoint, &display_name, &id, random_id);
    let place =
        Place { project: &parent.project, endpoint: &endpoint.key.name, deployed_model: &id };
    let mut settings = Settings {
        logging,
        access_log: given.enable_access_logging,
        deploy_timeout: runnable.deploy_timeout()?,
        ..Settings::default()
    };
    let mut kept = pb::DeployedModel {
        system_labels: given.system_labels,
        disable_explanations: given.disable_explanations,
        faster_deployment_config: given.faster_deployment_config,
        ..Default::default()
    };
    let (field, template) = match (given.dedicated_resources, given.automatic_resources) {
        (Some(given), None) => {
            let under = |error: Error| error.under(DEDICATED);
            let machine = Machine::of(state, parent, given.machine_spec.as_ref()).map_err(under)?;
            let template = runnable.template(&machine, place)?;
            let means = means(state, endpoint, &template);
            scaling::set_dedicated(&mut settings, &given, |_| true, means).map_err(under)?;
            let (machine_spec, spot) = (Some(machine.spec), given.spot);
            let fixed = pb::DedicatedResources { machine_spec, spot, ..Default::default() };
            kept.dedicated_resources = Some(fixed);
            (DEDICATED, template)
        }
        (None, Some(given)) => {
            let under = |error: Error| error.under(AUTOMATIC);
            scaling::set_automatic(&mut settings, given, |_| true).map_err(under)?;
            kept.automatic_resources = Some(Default::default());
            (
                AUTOMATIC,
                runnable.template(&Machine::automatic(state, parent).map_err(under)?, place)?,
            )
        }
        _ => return Err(Error::invalid(DEDICATED, "give either this or automaticResources")),
    };
    let spec = Spec { name, template, settings };
    violations::check(&spec).map_err(|error| error.under(field))?;
    Ok(Deploy {
        traffic: endpoints::split(
            state,
            endpoint,
            &request.traffic_split,
            Some((&id, &spec.name)),
        )?,
        spec,
        endpoint: endpoint.key.name.clone(),
        model_version: model.version().number,
        model: model.name.key.name,
        id,
        display_name,
        annex: values::annex("deployedModel", &kept)?,
    })
}

pub fn means(state: &State, endpoint: &EndpointName, template: &Template) -> Means {
    let reads_monitoring = state.project(&endpoint.parent.project).monitoring.is_some();
    Means { has_gpu: template.resources.gpu.is_some(), reads_monitoring }
}

fn id(given: &pb::DeployedModel, random_id: &Name) -> Result<Name> {
    let Some(id) = stated(&given.id) else { return Ok(random_id.clone()) };
    let message = "must be 1 to 10 digits, and not 0, which a traffic split uses for a new model";
    require(values::is_digits(id, 1..=10) && id != "0", "id", message)?;
    names::name("id", id)
}

/// v1 keeps a server's output unless told not to, and v1beta1 only if told to.
fn logging(given: &pb::DeployedModel, version: Version) -> Result<bool> {
    match (given.enable_container_logging, given.disable_container_logging) {
        (true, true) => Err(contradiction()),
        (enabled, disabled) => Ok(enabled || (!disabled && version == Version::V1)),
    }
}

pub fn contradiction() -> Error {
    Error::invalid("enableContainerLogging", "contradicts disableContainerLogging; give one")
}

/// What `berth status` calls the deployment, such as `fraud-model-4821`.
fn free_name(state: &State, at: &EndpointName, display: &str, id: &Name, random: &Name) -> Name {
    let words = display.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let mut slug = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    slug.truncate(SLUG_BYTES);
    let slug = stated(slug.trim_end_matches('-')).unwrap_or("model");
    let named =
        |end: &str| format!("{slug}-{end}").parse().expect("both parts are plain and short");
    let short: Name = named(&id.as_str()[id.as_str().len().saturating_sub(ID_DIGITS_SHOWN)..]);
    match state.deployments.contains_key(&at.key.sibling(&short)) {
        true => named(random.as_str()),
        false => short,
    }
}

pub fn undeploy(
    state: &State,
    endpoint: &EndpointName,
    request: &pb::UndeployModelRequest,
) -> Result<Edit> {
    let (key, _) = endpoint.deployed_model(state, "deployedModelId", &request.deployed_model_id)?;
    let traffic = endpoints::split(state, endpoint, &request.traffic_split, None)?;
    Ok(Edit::Undeploy { deployment: key.name.clone(), traffic })
}
