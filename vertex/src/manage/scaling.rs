//! The fields of a deployed model's resources that can change, as a deployment's settings. A deploy
//! sets them all, and a mutation those in its mask.

use berth_model::limits::MAX_REPLICAS_PER_DEPLOYMENT;
use berth_model::spec::{Cold, Settings, Zero};

use super::metrics::{self, Means};
use super::values::{count, duration, require, show_duration};
use crate::error::Result;
use crate::pb;
use crate::pb::dedicated_resources::ScaleToZeroSpec;

const ZERO: Zero = Zero { initial: 1, min_uptime: None, idle: None, cold: Cold::Reject };

/// The paths within `dedicated_resources`.
pub const DEDICATED: [&str; 7] = [
    "min_replica_count",
    "max_replica_count",
    "required_replica_count",
    "autoscaling_metric_specs",
    "initial_replica_count",
    "scale_to_zero_spec.min_scaleup_period",
    "scale_to_zero_spec.idle_scaledown_period",
];

/// The paths within `automatic_resources`.
pub const AUTOMATIC: [&str; 2] = ["min_replica_count", "max_replica_count"];

pub fn set_dedicated(
    settings: &mut Settings,
    given: &pb::DedicatedResources,
    is_masked: impl Fn(&str) -> bool,
    means: Means,
) -> Result<()> {
    let [min, max, required, metrics, initial, min_uptime, idle] = DEDICATED.map(is_masked);
    if metrics {
        metrics::set(settings, &given.autoscaling_metric_specs, means)?;
    }
    let scaling = &mut settings.scaling;
    let before = scaling.at_zero();
    if min {
        scaling.min = count("minReplicaCount", given.min_replica_count)?.unwrap_or(0);
    }
    if max {
        let usual = scaling.min.max(1);
        scaling.max = count("maxReplicaCount", given.max_replica_count)?.unwrap_or(usual);
    }
    if required {
        scaling.required = count("requiredReplicaCount", given.required_replica_count)?;
    }

    let timers = given.scale_to_zero_spec.unwrap_or_default();
    let timer = |field, span| duration(&format!("scaleToZeroSpec.{field}"), span, 300..=28_800);
    let mut zero = before.unwrap_or(ZERO);
    if initial {
        zero.initial = count("initialReplicaCount", given.initial_replica_count)?.unwrap_or(1);
    }
    if min_uptime {
        zero.min_uptime = timer("minScaleupPeriod", timers.min_scaleup_period)?;
    }
    if idle {
        zero.idle = timer("idleScaledownPeriod", timers.idle_scaledown_period)?;
    }
    if scaling.at_zero().is_none() {
        let message = "has no effect unless minReplicaCount is 0; remove it";
        require(!initial || given.initial_replica_count == 0, "initialReplicaCount", message)?;
        let has_timer = (min_uptime && zero.min_uptime.is_some()) || (idle && zero.idle.is_some());
        require(!has_timer, "scaleToZeroSpec", message)?;
        scaling.zero = None;
    } else if before != Some(zero) {
        scaling.zero = Some(zero);
    }
    Ok(())
}

pub fn set_automatic(
    settings: &mut Settings,
    given: pb::AutomaticResources,
    is_masked: impl Fn(&str) -> bool,
) -> Result<()> {
    let ([min, max], scaling) = (AUTOMATIC.map(is_masked), &mut settings.scaling);
    if min {
        scaling.min = count("minReplicaCount", given.min_replica_count)?.unwrap_or(1);
    }
    if max {
        let stated = count("maxReplicaCount", given.max_replica_count)?;
        scaling.max = stated.unwrap_or(MAX_REPLICAS_PER_DEPLOYMENT);
    }
    Ok(())
}

/// `fixed` has the fields that never change.
pub fn show_dedicated(
    settings: &Settings,
    fixed: pb::DedicatedResources,
) -> Result<pb::DedicatedResources> {
    let (scaling, zero) = (&settings.scaling, settings.scaling.at_zero());
    let timers = scaling.rest_timers();
    Ok(pb::DedicatedResources {
        min_replica_count: scaling.min as i32,
        max_replica_count: scaling.max as i32,
        required_replica_count: scaling.required.unwrap_or(0) as i32,
        autoscaling_metric_specs: metrics::show(settings)?,
        initial_replica_count: zero.map_or(0, |zero| zero.initial as i32),
        scale_to_zero_spec: zero.map(|_| ScaleToZeroSpec {
            min_scaleup_period: show_duration(Some(timers.min_uptime)),
            idle_scaledown_period: show_duration(Some(timers.idle)),
        }),
        ..fixed
    })
}

pub fn show_automatic(settings: &Settings) -> pb::AutomaticResources {
    let (min, max) = (settings.scaling.min, settings.scaling.max);
    pb::AutomaticResources { min_replica_count: min as i32, max_replica_count: max as i32 }
}
