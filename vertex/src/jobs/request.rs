//! Reads a new job: its model, its replicas and its name. Fields' paths start within the job.

use std::time::Duration;

use berth_model::batch::{Label, NewJob};
use berth_model::edit::About;
use berth_model::ids::Name;
use berth_model::limits::MAX_REPLICAS_PER_DEPLOYMENT;
use berth_model::machines::fewest_replicas;
use berth_model::spec::{Scaling, Settings, Spec, Spread, Template};
use berth_model::state::{State, job_name};
use berth_model::units::Timestamp;

use crate::error::{Error, Result};
use crate::manage::container::{Place, Runnable};
use crate::manage::machines::{Machine, describe};
use crate::manage::resources::{FoundModel, ModelName};
use crate::manage::values::{self, count, require};
use crate::manage::violations;
use crate::names::Parent;
use crate::pb;

const RESOURCES: &str = "dedicatedResources";
/// How long a job waits for its first replica.
const QUEUE_LIMIT: Duration = Duration::from_secs(24 * 3600);

pub struct Circumstances<'a> {
    pub state: &'a State,
    pub parent: &'a Parent,
    pub is_dev: bool,
    pub id: Name,
    pub now: Timestamp,
}

impl Circumstances<'_> {
    pub fn read(&self, given: &pb::BatchPredictionJob) -> Result<NewJob> {
        values::check_display_name(&given.display_name)?;
        values::check_labels("labels", &given.labels)?;
        let model = ModelName::parse("model", &given.model)?;
        let model = model.within(self.state, self.parent, "model")?.find(self.state)?;
        let stated = given.dedicated_resources.clone().unwrap_or_default();
        let (machine, template) = self.template(&model, stated.machine_spec.as_ref())?;
        let replicas = replicas(&stated, &template).map_err(|error| error.under(RESOURCES))?;
        let settings = Settings {
            // Hosts cost, and a job that loses one only takes longer.
            spread: Spread::None,
            // It starts on the first that is ready.
            scaling: Scaling {
                min: replicas,
                max: replicas,
                required: Some(1),
                ..Scaling::default()
            },
            deploy_timeout: QUEUE_LIMIT,
            logging: !given.disable_container_logging,
            ..Settings::default()
        };
        let name = job_name(self.id.as_str()).map_err(|error| Error::invalid("name", error))?;
        let spec = Spec { name, template, settings };
        violations::check(&spec).map_err(|error| error.under(RESOURCES))?;

        let model_display_name = model.model.about.display_name.clone();
        let order = self.order(given, &model_display_name, replicas)?;
        let kept = pb::BatchPredictionJob {
            input_config: given.input_config.clone(),
            instance_config: given.instance_config.clone(),
            output_config: given.output_config.clone(),
            model_parameters: given.model_parameters.clone(),
            manual_batch_tuning_parameters: given.manual_batch_tuning_parameters,
            disable_container_logging: given.disable_container_logging,
            dedicated_resources: Some(pb::BatchDedicatedResources {
                machine_spec: Some(machine.spec),
                starting_replica_count: replicas as i32,
                ..stated
            }),
            ..Default::default()
        };
        let (display_name, labels) = (given.display_name.clone(), given.labels.clone());
        let label = Label {
            location: self.parent.location.clone(),
            model_version: model.version().number,
            model: model.name.key.name,
            model_display_name,
            about: About { display_name, labels, ..About::default() },
            output: order.output.path.clone(),
            annex: values::annex("inputConfig", &kept)?,
        };
        Ok(NewJob { spec, label, order })
    }

    fn template(
        &self,
        model: &FoundModel,
        stated: Option<&pb::MachineSpec>,
    ) -> Result<(Machine, Template)> {
        let runnable = model.runnable(self.state)?;
        let machine = match (stated.filter(|it| **it != Default::default()), &runnable) {
            (None, Runnable::OfSpec(own)) => {
                Ok(Machine { spec: describe(&own.resources), resources: own.resources.clone() })
            }
            (None, Runnable::Uploaded(_)) => Machine::automatic(self.state, self.parent),
            (stated, _) => Machine::of(self.state, self.parent, stated),
        };
        let machine = machine.map_err(|error| error.under(RESOURCES))?;
        let project = &self.parent.project;
        let place = Place { project, endpoint: &self.id, deployed_model: &self.id };
        let mut template = runnable.template(&machine, place)?;
        if let Some(own) = self.state.deployments.get(&model.name.key).filter(|_| model.is_of_spec)
        {
            // Its scaling may imply one.
            template.concurrency_limit = self.state.concurrency_limit(own, own.version.template);
        }
        Ok((machine, template))
    }
}

/// As in Vertex AI, `maxReplicaCount` has no effect.
fn replicas(stated: &pb::BatchDedicatedResources, template: &Template) -> Result<u32> {
    const FIELD: &str = "startingReplicaCount";
    count("maxReplicaCount", stated.max_replica_count)?;
    let fewest = fewest_replicas(&template.resources).max(1);
    let replicas = count(FIELD, stated.starting_replica_count)?.unwrap_or(fewest);
    let message = format_args!("must be from {fewest} to {MAX_REPLICAS_PER_DEPLOYMENT}");
    require((fewest..=MAX_REPLICAS_PER_DEPLOYMENT).contains(&replicas), FIELD, message)?;
    Ok(replicas)
}
