//! What users ask for, with defaults filled in, and the rules that every API checks it against.

mod artifact;
mod container;
mod image;
mod metric;
mod model;
mod probes;
mod references;
mod scaling;
mod schedule;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::artifact::{Artifact, Origin, check_endpoint};
pub use self::container::{Container, Mount};
pub use self::image::Registry;
pub use self::metric::{CustomMetric, MetricSource, Scrape};
pub use self::model::{Download, Model, RESERVED_ENV};
pub use self::probes::{Check, Probe, Probes, is_url_path};
pub use self::references::expand_references;
pub use self::scaling::{
    Adaptive, Cold, Concurrency, Metric, Policy, RestTimers, Scaling, SecondPolicy, Utilization,
    Zero,
};
pub use self::schedule::{Day, Schedule, TimeOfDay};
use crate::edit::Annex;
use crate::hardware::{Booking, GpuType, MigProfile, Share};
use crate::ids::Name;
use crate::limits::{MAX_CONCURRENCY_LIMIT, MAX_GPUS_PER_HOST};
use crate::machines::fewest_replicas;
use crate::units::{Cpu, Memory, count_of};

/// A model, a deployment of it and an endpoint, under one name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    pub name: Name,
    pub template: Template,
    pub settings: Settings,
}

/// All that a replica is made from. Changing any of it replaces replicas.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Template {
    pub model: Model,
    pub resources: Resources,
    pub concurrency_limit: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Resources {
    /// With one, `cpu` and `memory` are the replica's part of its nominal figures, and a host may
    /// fall a little short of them. Agents are not sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_type: Option<Name>,
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    /// The size of a container's `/dev/shm`. By default, half of its memory.
    pub shared_memory: Option<Memory>,
    pub gpu: Option<GpuRequest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GpuRequest {
    /// Any type will do if none is named.
    pub kind: Option<GpuType>,
    pub amount: GpuAmount,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GpuAmount {
    Whole(u32),
    Mig(MigProfile),
    Share(Share),
}

impl fmt::Display for GpuRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind.as_ref().map_or(String::new(), |kind| format!("{kind} "));
        match &self.amount {
            GpuAmount::Whole(count) => {
                f.write_str(&count_of(*count as usize, &format!("{kind}GPU")))
            }
            GpuAmount::Mig(profile) => write!(f, "one {kind}{profile} partition"),
            GpuAmount::Share(Share::WHOLE) => write!(f, "all of one {kind}GPU"),
            GpuAmount::Share(share) => write!(f, "{share} of one {kind}GPU"),
        }
    }
}

/// The part of a deployment that changes without restarting a replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Settings {
    pub spread: Spread,
    pub scaling: Scaling,
    pub deploy_timeout: Duration,
    /// Whether the servers' output is kept.
    pub logging: bool,
    /// How the Vertex API was told the metrics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annex: Option<Annex>,
    /// Whether gateways log each prediction that comes through the Vertex API, which alone sets it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub access_log: bool,
}

impl Settings {
    /// The secrets that only schedulers see.
    pub fn credentials(&self) -> impl Iterator<Item = &Name> {
        self.scaling.utilization.metrics.values().filter_map(CustomMetric::credentials)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            spread: Spread::default(),
            scaling: Scaling::default(),
            deploy_timeout: Duration::from_secs(2 * 3600),
            logging: true,
            annex: None,
            access_log: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Spread {
    /// Even over the zones that have room.
    #[default]
    Zones,
    /// Even over zones, or pending.
    Strict,
    None,
}

/// A broken rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", path.join("."))]
pub struct Violation {
    /// The keys that lead to the offending value in a spec file.
    pub path: Vec<String>,
    pub message: String,
}

#[derive(Default)]
struct Violations(Vec<Violation>);

impl Violations {
    fn require(&mut self, holds: bool, path: &[&str], message: impl fmt::Display) {
        if !holds {
            let path = path.iter().map(ToString::to_string).collect();
            self.0.push(Violation { path, message: message.to_string() });
        }
    }

    fn require_ok(&mut self, outcome: Result<(), impl fmt::Display>, path: &[&str]) {
        if let Err(message) = outcome {
            self.require(false, path, message);
        }
    }

    fn require_at_most(&mut self, max: usize, count: usize, things: &str, path: &[&str]) {
        self.require(count <= max, path, format_args!("can use {max} {things}"));
    }

    fn require_from_one_to(&mut self, max: u32, value: Option<u32>, path: &[&str]) {
        let holds = value.is_none_or(|value| (1..=max).contains(&value));
        self.require(holds, path, format_args!("must be from 1 to {max}"));
    }
}

fn is_lower_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

impl Spec {
    /// The cluster version from which every scheduler treats it alike.
    pub fn since_version(&self) -> u32 {
        let mut metrics = self.settings.scaling.utilization.metrics.values();
        let Resources { machine_type, gpu, .. } = &self.template.resources;
        let kinds = gpu.iter().flat_map(|gpu| &gpu.kind).map(GpuType::since_version);
        match machine_type.is_some() || metrics.any(CustomMetric::is_left_to_project) {
            true => 3,
            false => kinds.fold(self.settings.scaling.since_version(), u32::max),
        }
    }

    /// Every rule that this spec breaks.
    pub fn violations(&self) -> Vec<Violation> {
        let mut found = Violations::default();
        let Template { model, resources, concurrency_limit } = &self.template;
        model.check(&mut found);
        found.require_from_one_to(MAX_CONCURRENCY_LIMIT, *concurrency_limit, &["concurrencyLimit"]);
        resources.check(model.container.is_some(), &mut found);
        self.settings.scaling.check(resources.gpu.is_some(), &mut found);
        let fewest = fewest_replicas(resources);
        found.require(
            self.settings.scaling.widest_bounds().0 >= fewest,
            &["scaling", "min"],
            format_args!("must be at least {fewest} for this machine type"),
        );
        let timeout = self.settings.deploy_timeout;
        found.require(timeout >= Duration::from_secs(1), &["deployTimeout"], "must be at least 1s");
        found.0
    }
}

impl Resources {
    /// What utilization and quotas count for a replica that has `booking`.
    pub fn cpu_asked(&self, booking: &Booking) -> Cpu {
        self.cpu.unwrap_or(booking.cpu)
    }

    fn check(&self, in_container: bool, found: &mut Violations) {
        let path = |key| ["resources", "gpu", key];
        match self.gpu.as_ref().map(|gpu| &gpu.amount) {
            Some(GpuAmount::Whole(count)) => {
                found.require_from_one_to(MAX_GPUS_PER_HOST, Some(*count), &path("count"));
            }
            Some(GpuAmount::Share(share)) => {
                let holds = (Share(1)..=Share::WHOLE).contains(share);
                found.require(holds, &path("share"), "must be from 0.001 to 1");
            }
            Some(GpuAmount::Mig(_)) | None => {}
        }
        if let Some(shared) = self.shared_memory {
            let path = ["resources", "sharedMemory"];
            let message = "a host process uses the host's /dev/shm: remove it, or add an image";
            found.require(in_container, &path, message);
            // An engine reads zero as its own default.
            found.require(shared.0 > 0, &path, "must be more than 0");
            let fits = self.memory.is_none_or(|memory| shared <= memory);
            let message = match self.machine_type {
                Some(_) => "counts as part of memory: lower it, or choose a larger machine type",
                None => "counts as part of memory: lower it, or raise memory",
            };
            found.require(fits, &path, message);
        }
    }
}
