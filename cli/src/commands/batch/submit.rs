//! `berth batch submit`.

use anyhow::{Context, Result, ensure};
use berth_model::api::Whereabouts;
use berth_model::hardware::GpuType;
use berth_model::ids::Name;
use berth_model::state::JobState;
use clap::Args;
use http::Method;
use serde_json::{Value, json};

use crate::client::Client;
use crate::terminal::{print, print_json};

/// For a spec's model. Google's SDK lists jobs only in a region that exists.
const USUAL_LOCATION: &str = "us-central1";

#[derive(Args)]
pub struct Submit {
    /// A deployment that a spec made, or the id of an uploaded model, with any @VERSION.
    model: String,
    /// Files to read: paths, or gs://, s3:// or file:// addresses. Quote a wildcard.
    #[arg(short, long, required = true, num_args = 1.., value_name = "URI", value_parser = uri)]
    input: Vec<String>,
    /// Where the job makes its output folder.
    #[arg(short, long, value_name = "URI", value_parser = uri)]
    output: String,
    /// [default: csv if every input ends in .csv, and otherwise jsonl]
    #[arg(long, value_parser = ["jsonl", "csv"])]
    format: Option<String>,
    /// How many replicas do the work [default: 1]
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..))]
    replicas: Option<i32>,
    /// The size of each replica [default: a spec's own resources, or the automatic size]
    #[arg(long, value_name = "TYPE")]
    machine_type: Option<String>,
    /// The GPUs of each replica, like nvidia-tesla-t4=1.
    #[arg(long, value_name = "TYPE=COUNT", requires = "machine_type", value_parser = accelerator)]
    gpus: Option<(String, u32)>,
    /// Give each replica one MIG partition, like 1g.10gb.
    #[arg(long, value_name = "PROFILE", requires = "machine_type")]
    mig: Option<String>,
    /// Instances in each request [default: 64]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    batch_size: Option<i32>,
    /// Sent as `parameters` in each request.
    #[arg(long, value_name = "JSON", value_parser = |text: &str| text.parse::<Value>())]
    parameters: Option<Value>,
    /// A field to keep from the model, and to write in place of the instance.
    #[arg(long, value_name = "FIELD")]
    key_field: Option<String>,
    /// Send only these fields, in this order.
    #[arg(long, value_name = "FIELD", value_delimiter = ',', conflicts_with = "exclude")]
    include: Vec<String>,
    /// Send all fields but these.
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    exclude: Vec<String>,
    /// What to make of each record [default: a line as it is, and a row as an array]
    #[arg(long, value_parser = ["object", "array"])]
    instance_type: Option<String>,
    /// What lists call the job [default: the model's name]
    #[arg(long, value_name = "TEXT")]
    display_name: Option<String>,
    /// Print the job's name once it is committed, and return.
    #[arg(long)]
    detach: bool,
    /// Print how the job ended as JSON.
    #[arg(long, conflicts_with = "detach")]
    json: bool,
}

/// A relative path is taken from the working folder.
fn uri(text: &str) -> Result<String> {
    if text.contains("://") {
        return Ok(text.into());
    }
    let path = std::path::absolute(text)?;
    // The API takes no `..`, and only the file system knows where one leads.
    let path = match path.ancestors().find(|part| part.ends_with("..")) {
        Some(up) => up.canonicalize()?.join(path.strip_prefix(up)?),
        None => path,
    };
    Ok(path.to_str().context("the path is not UTF-8")?.into())
}

/// With the name that the Vertex API has for the type.
fn accelerator(text: &str) -> Result<(String, u32)> {
    let (kind, count) = text.split_once('=').context("write it like nvidia-tesla-t4=1")?;
    let name = berth_vertex::manage::machines::accelerator_of(&kind.parse::<GpuType>()?);
    let name =
        name.with_context(|| format!("no machine type has {kind}; see `berth machine-types`"));
    Ok((name?.as_str_name().into(), count.parse().context("write a whole number after =")?))
}

impl Submit {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        let model: Name = self.model.split('@').next().unwrap_or_default().parse()?;
        let Whereabouts { project, location } = client.get(&format!("models/{model}")).await?;
        let location = location.as_ref().map_or(USUAL_LOCATION, Name::as_str);
        let parent = format!("projects/{project}/locations/{location}");
        let (path, body) = (format!("/v1/{parent}/batchPredictionJobs"), self.request(&parent));
        let made = client.fetch_at(Method::POST, &path, body.to_string().into()).await?;
        let name =
            super::job(serde_json::from_slice::<Value>(&made)?["name"].as_str().unwrap_or(""))?;
        if self.detach {
            print(name.as_str());
            return Ok(());
        }
        let job = super::wait(client, &name).await?;
        if self.json {
            print_json(&job);
        }
        ensure!(job.state == JobState::Succeeded, super::describe(&job));
        if !self.json {
            print(&super::describe(&job));
        }
        Ok(())
    }

    /// A null is a field that is not given.
    fn request(&self, parent: &str) -> Value {
        let is_csv = self.input.iter().all(|uri| uri.to_ascii_lowercase().ends_with(".csv"));
        let (accelerator, count) = self.gpus.clone().unzip();
        let mut job = json!({
            "displayName": self.display_name.as_ref().unwrap_or(&self.model),
            "model": format!("{parent}/models/{}", self.model),
            "inputConfig": {
                "instancesFormat": self.format.as_deref().unwrap_or(if is_csv { "csv" } else { "jsonl" }),
                "gcsSource": { "uris": self.input },
            },
            "outputConfig": {
                "predictionsFormat": "jsonl",
                "gcsDestination": { "outputUriPrefix": self.output },
            },
            "instanceConfig": {
                "instanceType": self.instance_type,
                "keyField": self.key_field,
                "includedFields": self.include,
                "excludedFields": self.exclude,
            },
            "dedicatedResources": {
                "startingReplicaCount": self.replicas,
                "machineSpec": {
                    "machineType": self.machine_type,
                    "acceleratorType": accelerator,
                    "acceleratorCount": count,
                    "gpuPartitionSize": self.mig,
                },
            },
            "manualBatchTuningParameters": { "batchSize": self.batch_size },
        });
        if let Some(parameters) = &self.parameters {
            job["modelParameters"] = parameters.clone();
        }
        job
    }
}
