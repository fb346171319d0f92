//! `autoscalingMetricSpecs`, as the targets of the utilization policy.

use std::collections::BTreeSet;

use berth_model::spec::{CustomMetric, MetricSource, Scrape, Settings, Utilization};
use berth_model::units::Amount;

use super::values::{annex, count, from_annex, require};
use crate::error::{Error, Result};
use crate::pb::{self, AutoscalingMetricSpec};

pub const CPU: &str = "aiplatform.googleapis.com/prediction/online/cpu/utilization";
pub const DUTY_CYCLE: &str = "aiplatform.googleapis.com/prediction/online/accelerator/duty_cycle";
pub const REQUESTS: &str = "aiplatform.googleapis.com/prediction/online/request_count";
pub const BACKLOG: &str = "pubsub.googleapis.com/subscription/num_undelivered_messages";
pub const DCGM: &str = "prometheus.googleapis.com/vertex_dcgm_fi_dev_gpu_util";
pub const VLLM_CACHE: &str = "prometheus.googleapis.com/vertex_vllm_gpu_cache_usage_perc";
pub const VLLM_WAITING: &str = "prometheus.googleapis.com/vertex_vllm_num_requests_waiting";
pub const ALL: [&str; 7] = [CPU, DUTY_CYCLE, REQUESTS, BACKLOG, DCGM, VLLM_CACHE, VLLM_WAITING];

const FIELD: &str = "autoscalingMetricSpecs";
const USUAL_TARGET: u32 = 60;
const SUBSCRIPTION_LABELS: [&str; 2] = ["project_id", "subscription_id"];

/// What the deployment has to be measured with.
#[derive(Clone, Copy)]
pub struct Means {
    pub has_gpu: bool,
    /// Without that, a backlog is a number that the operator pushes.
    pub reads_monitoring: bool,
}

/// Replaces the targets.
pub fn set(settings: &mut Settings, specs: &[AutoscalingMetricSpec], means: Means) -> Result<()> {
    // Sending back what was read must not drop a spec's metrics that have no name here.
    if settings.annex.is_none() && show(settings)? == specs {
        return Ok(());
    }
    let Utilization { interval, window, .. } = settings.scaling.utilization;
    let mut utilization = Utilization { interval, window, ..Utilization::default() };
    let (mut named, mut kept) = (BTreeSet::new(), pb::DedicatedResources::default());
    for (index, spec) in specs.iter().enumerate() {
        let added = require(named.insert(&spec.metric_name), "metricName", "is named twice")
            .and_then(|()| add(&mut utilization, spec, means));
        let target = added.map_err(|error| error.under(&format!("{FIELD}[{index}]")))? as i32;
        kept.autoscaling_metric_specs.push(AutoscalingMetricSpec { target, ..spec.clone() });
    }
    settings.scaling.utilization = utilization;
    settings.annex = if specs.is_empty() { None } else { Some(annex(FIELD, &kept)?) };
    Ok(())
}

/// Gives the target in force.
fn add(to: &mut Utilization, spec: &AutoscalingMetricSpec, means: Means) -> Result<u32> {
    let (name, target) = (spec.metric_name.as_str(), count("target", spec.target)?);
    let target = target.unwrap_or(USUAL_TARGET);
    let percent = || require(target <= 100, "target", "must be from 1 to 100").map(|()| target);
    let whole = Amount::whole(target.into());
    let mut custom = |name: &str, target, source: MetricSource| {
        let metric = CustomMetric { target, stale_after: source.default_stale_after(), source };
        to.metrics.insert(name.parse().expect("it is a name"), metric);
    };
    match name {
        CPU => to.cpu = Some(percent()?),
        DUTY_CYCLE | DCGM => {
            require(means.has_gpu, "metricName", "the machine has no accelerator to measure")?;
            to.gpu = Some(percent()?.min(to.gpu.unwrap_or(100)));
        }
        REQUESTS => to.requests_per_minute = Some(whole),
        BACKLOG => custom("pubsub", whole, backlog(spec, means)?),
        VLLM_CACHE => {
            let share = Amount::of(f64::from(percent()?) / 100.0);
            custom("vllm-cache", share, scraped("vllm:kv_cache_usage_perc"));
        }
        VLLM_WAITING => custom("vllm-waiting", whole, scraped("vllm:num_requests_waiting")),
        _ => return Err(Error::invalid("metricName", format!("use one of {}", ALL.join(", ")))),
    }
    let is_bare = name == BACKLOG || spec.monitored_resource_labels.is_empty();
    require(is_bare, "monitoredResourceLabels", "only a Pub/Sub backlog takes labels")?;
    Ok(target)
}

fn scraped(series: &str) -> MetricSource {
    MetricSource::Replica(Scrape { path: "/metrics".into(), series: vec![series.into()] })
}

fn backlog(spec: &AutoscalingMetricSpec, means: Means) -> Result<MetricSource> {
    let labels = &spec.monitored_resource_labels;
    let [project, subscription] =
        SUBSCRIPTION_LABELS.map(|key| labels.get(key).cloned().unwrap_or_default());
    require(
        labels.len() == 2 && !project.is_empty() && !subscription.is_empty(),
        "monitoredResourceLabels",
        "give project_id and subscription_id, and no others",
    )?;
    Ok(match means.reads_monitoring {
        true => MetricSource::PubSub { project, subscription, credentials: None, endpoint: None },
        false => MetricSource::Push,
    })
}

pub fn show(settings: &Settings) -> Result<Vec<AutoscalingMetricSpec>> {
    if let Some(kept) = &settings.annex {
        return Ok(from_annex::<pb::DedicatedResources>(kept)?.autoscaling_metric_specs);
    }
    let Utilization { cpu, gpu, requests_per_minute, metrics, .. } = &settings.scaling.utilization;
    let spec = |name: &str, target: f64| AutoscalingMetricSpec {
        metric_name: name.into(),
        target: target.ceil() as i32,
        ..Default::default()
    };
    let built_in = [
        cpu.map(|it| spec(CPU, it.into())),
        gpu.map(|it| spec(DUTY_CYCLE, it.into())),
        requests_per_minute.map(|it| spec(REQUESTS, it.as_f64())),
    ];
    let backlog = metrics.values().find_map(|metric| {
        let MetricSource::PubSub { project, subscription, .. } = &metric.source else {
            return None;
        };
        let labels = SUBSCRIPTION_LABELS.into_iter().zip([project, subscription]);
        Some(AutoscalingMetricSpec {
            monitored_resource_labels: labels.map(|(key, id)| (key.into(), id.clone())).collect(),
            ..spec(BACKLOG, metric.target.as_f64())
        })
    });
    Ok(built_in.into_iter().flatten().chain(backlog).collect())
}
