//! Vertex AI's container contract: what a replica of a model version runs.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_model::ids::Name;
use berth_model::spec::{
    Artifact, Check, Container, Model, Resources, Settings, Spec, Template, is_url_path,
};
use berth_model::units::Memory;

use super::environment::{Environment, PROJECT_NUMBER, STORAGE_URI};
use super::machines::Machine;
use super::values::{duration, is_digits, require, stated};
use super::{probes, violations};
use crate::error::{Error, Result};
use crate::pb;

/// As an image, it means that the command runs as a host process.
pub const HOST_PROCESS: &str = "process://local";

/// What a server is told of where it runs.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub project: &'a Name,
    pub endpoint: &'a Name,
    pub deployed_model: &'a Name,
}

pub enum Runnable {
    /// Only its container and its artifact count.
    Uploaded(Box<pb::Model>),
    OfSpec(Box<Template>),
}

impl Runnable {
    /// Refuses what could run on no machine. A field's path starts within the `Model`.
    pub fn check(&self) -> Result<()> {
        let name = &Name::default_project();
        let place = Place { project: name, endpoint: name, deployed_model: name };
        let template = self.template(&Machine::default(), place)?;
        self.deploy_timeout()?;
        violations::check(&Spec { name: name.clone(), template, settings: Settings::default() })
    }

    pub fn deploy_timeout(&self) -> Result<Duration> {
        let given = match self {
            Self::Uploaded(model) => container_spec(model)?.deployment_timeout,
            Self::OfSpec(_) => None,
        };
        let given = duration("containerSpec.deploymentTimeout", given, 1..=7200)?;
        Ok(given.unwrap_or(Settings::default().deploy_timeout))
    }

    pub fn template(&self, machine: &Machine, place: Place) -> Result<Template> {
        let contract = contract(machine, place);
        let own = match self {
            Self::Uploaded(model) => {
                let artifact = stated(&model.artifact_uri);
                let template = uploaded(container_spec(model)?, artifact, contract, place);
                template.map_err(|error| error.under("containerSpec"))?
            }
            Self::OfSpec(template) => of_spec(template, contract),
        };
        let shared_memory = own.resources.shared_memory;
        Ok(Template { resources: Resources { shared_memory, ..machine.resources.clone() }, ..own })
    }
}

fn container_spec(model: &pb::Model) -> Result<&pb::ModelContainerSpec> {
    let message =
        format!("give an image, or {HOST_PROCESS} and a command; berth runs no other models");
    let spec = model.container_spec.as_ref().filter(|spec| !spec.image_uri.is_empty());
    spec.ok_or_else(|| Error::invalid("containerSpec.imageUri", message))
}

fn contract(machine: &Machine, place: Place) -> BTreeMap<String, String> {
    let number = project_number(place.project);
    let all = [
        ("AIP_ENDPOINT_ID", place.endpoint.as_str()),
        ("AIP_MODEL_NAME", place.endpoint.as_str()),
        ("AIP_DEPLOYED_MODEL_ID", place.deployed_model.as_str()),
        ("AIP_VERSION_NAME", place.deployed_model.as_str()),
        (PROJECT_NUMBER, &number),
        ("AIP_MACHINE_TYPE", &machine.spec.machine_type),
        ("AIP_MODE", "PREDICTION"),
        ("AIP_MODE_VERSION", "1.0.0"),
        ("AIP_FRAMEWORK", "CUSTOM_CONTAINER"),
        (STORAGE_URI, ""),
    ];
    let accelerator = machine.accelerator().map(|name| ("AIP_ACCELERATOR_TYPE", name));
    all.into_iter().chain(accelerator).map(|(name, value)| (name.into(), value.into())).collect()
}

/// Servers may parse it. One that is made up has 16 digits, so that it is not a stranger's at Google.
fn project_number(project: &Name) -> String {
    match is_digits(project.as_str(), 1..=18) {
        true => project.to_string(),
        false => {
            (10_u64.pow(15) + u64::from(crc32fast::hash(project.as_str().as_bytes()))).to_string()
        }
    }
}

fn uploaded(
    spec: &pb::ModelContainerSpec,
    artifact: Option<&str>,
    mut contract: BTreeMap<String, String>,
    place: Place,
) -> Result<Template> {
    let port = match spec.ports.first() {
        Some(first) => u16::try_from(first.container_port).ok().filter(|port| *port > 0),
        None => Some(Container::default().port),
    };
    let port = port.ok_or(Error::invalid("ports[0].containerPort", "must be from 1 to 65535"))?;
    let [health_route, predict_route] = routes(spec, place)?;
    let mut probes = probes::probes(spec, port, &health_route)?;
    contract.insert("AIP_HEALTH_ROUTE".into(), health_route);
    contract.insert("AIP_PREDICT_ROUTE".into(), predict_route);
    contract.retain(|name, _| name != STORAGE_URI || artifact.is_none());

    let mut environment = Environment::of(contract, &spec.env, port, artifact.is_some())?;
    let each = [
        ("startupProbe", probes.start.as_mut()),
        ("healthProbe", Some(&mut probes.ready)),
        ("livenessProbe", probes.live.as_mut()),
    ];
    for (field, probe) in each {
        if let Some(Check::Exec(words)) = probe.map(|probe| &mut probe.check) {
            *words = environment.words(field, words)?;
        }
    }
    let image = Some(spec.image_uri.clone()).filter(|image| image != HOST_PROCESS);
    // A host process has all of the host's /dev/shm.
    let shared_memory = shared_memory(spec)?.filter(|_| image.is_some());
    let artifact = artifact.map(|from| Artifact { from: from.into(), ..Artifact::default() });
    let model = Model {
        container: image.map(|image| Container { image, port, ..Container::default() }),
        command: environment.words("command", &spec.command)?,
        args: environment.words("args", &spec.args)?,
        env: environment.variables,
        artifacts: artifact.into_iter().map(|it| (STORAGE_URI.into(), it)).collect(),
        probes,
        ..Model::default()
    };
    let resources = Resources { shared_memory, ..Resources::default() };
    Ok(Template { model, resources, concurrency_limit: None })
}

/// For health, and for predictions.
fn routes(spec: &pb::ModelContainerSpec, place: Place) -> Result<[String; 2]> {
    if let Some(prefix) = stated(&spec.invoke_route_prefix) {
        require(prefix == "/*", "invokeRoutePrefix", "must be /*")?;
        let message = "cannot go with predictRoute; remove one of them";
        require(spec.predict_route.is_empty(), "invokeRoutePrefix", message)?;
    }
    let route = |field, given: &str, verb| {
        let Place { endpoint, deployed_model, .. } = place;
        let usual = || format!("/v1/endpoints/{endpoint}/deployedModels/{deployed_model}{verb}");
        let route = stated(given).map_or_else(usual, String::from);
        require(is_url_path(&route), field, "must be a URL path that starts with /").map(|()| route)
    };
    Ok([
        route("healthRoute", &spec.health_route, "")?,
        route("predictRoute", &spec.predict_route, ":predict")?,
    ])
}

fn shared_memory(spec: &pb::ModelContainerSpec) -> Result<Option<Memory>> {
    const MOST: i64 = 1 << 30;
    let size = spec.shared_memory_size_mb;
    let message = format_args!("must be from 0 to {MOST}");
    require((0..=MOST).contains(&size), "sharedMemorySizeMb", message)?;
    Ok((size > 0).then(|| Memory::mib(size as u64)))
}

/// It runs as its spec says, and gains the variables that the spec leaves open.
fn of_spec(template: &Template, mut contract: BTreeMap<String, String>) -> Template {
    let mut template = template.clone();
    let Model { env, secrets, artifacts, .. } = &mut template.model;
    contract.retain(|name, _| !secrets.contains_key(name) && !artifacts.contains_key(name));
    contract.append(env);
    *env = contract;
    template
}
