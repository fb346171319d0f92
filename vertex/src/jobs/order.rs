//! Reads what a new job's hosts are to do: its input, its output and its instances.

use std::time::{Duration, UNIX_EPOCH};

use berth_model::batch::{Format, Order, Place, Shape, Shaping};
use berth_model::limits::{MAX_BATCH_SIZE, MAX_URIS_PER_JOB};
use berth_model::project::StoragePath;
use berth_model::spec::Origin;
use prost::Message;

use super::request::Circumstances;
use crate::error::{Code, Error, Result};
use crate::manage::values::{count, require, stated};
use crate::pb::{self, batch_prediction_job::InstanceConfig};
use crate::predict::AsJson;

const USUAL_BATCH_SIZE: u32 = 64;
/// Of the model's name, in that of the output folder.
const NAME_BYTES: usize = 128;

impl Circumstances<'_> {
    pub fn order(
        &self,
        given: &pb::BatchPredictionJob,
        model: &str,
        replicas: u32,
    ) -> Result<Order> {
        let input = given.input_config.clone().unwrap_or_default();
        let format = match &*input.instances_format {
            "jsonl" => Format::Jsonl,
            "csv" => Format::Csv,
            _ => return Err(Error::invalid("inputConfig.instancesFormat", "must be jsonl or csv")),
        };
        let (field, uris) =
            ("inputConfig.gcsSource.uris", input.gcs_source.unwrap_or_default().uris);
        let message = format_args!("give 1 to {MAX_URIS_PER_JOB}; a wildcard can pick many files");
        require((1..=MAX_URIS_PER_JOB).contains(&uris.len()), field, message)?;
        let allow = |(index, uri): (usize, &String)| {
            self.allowed(&format!("{field}[{index}]"), Place::of_files(uri))
        };
        let parameters = given
            .model_parameters
            .as_ref()
            .map(|it| serde_json::to_string(&AsJson::value(&it.encode_to_vec())));
        Ok(Order {
            inputs: uris.iter().enumerate().map(allow).collect::<Result<_>>()?,
            format,
            shaping: shaping(given.instance_config.clone().unwrap_or_default())
                .map_err(|error| error.under("instanceConfig"))?,
            output: self.output(given, model).map_err(|error| error.under("outputConfig"))?,
            parameters: parameters
                .transpose()
                .map_err(|it| Error::invalid("modelParameters", it))?,
            batch_size: batch_size(given.manual_batch_tuning_parameters.unwrap_or_default())?,
            replicas,
        })
    }

    fn output(&self, given: &pb::BatchPredictionJob, model: &str) -> Result<Place> {
        const FIELD: &str = "gcsDestination.outputUriPrefix";
        let output = given.output_config.clone().unwrap_or_default();
        require(output.predictions_format == "jsonl", "predictionsFormat", "must be jsonl")?;
        let prefix = output.gcs_destination.unwrap_or_default().output_uri_prefix;
        let prefix = self.allowed(FIELD, Place::at(&prefix))?;
        let time = UNIX_EPOCH + Duration::from_millis(self.now.0);
        let time = humantime::format_rfc3339_millis(time).to_string().replace(['-', ':', '.'], "_");
        let mut model = model.replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "_");
        model.truncate(model.floor_char_boundary(NAME_BYTES));
        let path = format!("{}/prediction-{model}-{time}", prefix.path).parse();
        Ok(Place { path: path.map_err(|error| Error::invalid(FIELD, error))?, ..prefix })
    }

    fn allowed(&self, field: &str, place: std::result::Result<Place, String>) -> Result<Place> {
        let place = place.map_err(|why| Error::invalid(field, why))?;
        let project = self.state.project(&self.parent.project);
        let is_local = |path: &StoragePath| matches!(path.origin(), Origin::File { .. });
        // Whoever may start a job there may already run any command as the host's owner.
        if self.is_dev && is_local(&place.path) && !project.storage_roots.iter().any(is_local) {
            return Ok(place);
        }
        match project.root_of(&place.path) {
            Ok(root) => Ok(Place { root: Some(root.clone()), ..place }),
            Err(why) => Err(Error { code: Code::PermissionDenied, ..Error::invalid(field, why) }),
        }
    }
}

fn batch_size(given: pb::ManualBatchTuningParameters) -> Result<u32> {
    const FIELD: &str = "manualBatchTuningParameters.batchSize";
    let size = count(FIELD, given.batch_size)?.unwrap_or(USUAL_BATCH_SIZE);
    require(size <= MAX_BATCH_SIZE, FIELD, format_args!("can be {MAX_BATCH_SIZE} at most"))?;
    Ok(size)
}

fn shaping(given: InstanceConfig) -> Result<Shaping> {
    let shape = match &*given.instance_type {
        "" => None,
        "object" => Some(Shape::Object),
        "array" => Some(Shape::Array),
        _ => return Err(Error::invalid("instanceType", "must be object or array")),
    };
    let (included, excluded) = (given.included_fields, given.excluded_fields);
    let message = "cannot go with includedFields; give one of them";
    require(included.is_empty() || excluded.is_empty(), "excludedFields", message)?;
    Ok(Shaping { shape, key: stated(&given.key_field).map(String::from), included, excluded })
}
