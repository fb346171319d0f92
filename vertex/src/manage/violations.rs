//! Names the Vertex AI field behind a broken rule of a spec.

use berth_model::spec::{Spec, Violation};

use crate::error::{Error, Result};

/// By the start of a violation's path. The first that matches wins.
const FIELDS: &[(&str, &str)] = &[
    ("image", "containerSpec.imageUri"),
    ("port", "containerSpec.ports"),
    ("command", "containerSpec.command"),
    ("args", "containerSpec.args"),
    ("env", "containerSpec.env"),
    ("artifacts", "artifactUri"),
    ("probes.start", "containerSpec.startupProbe"),
    ("probes.ready", "containerSpec.healthProbe"),
    ("probes.live", "containerSpec.livenessProbe"),
    ("resources.machineType", "machineSpec.machineType"),
    ("resources.gpu.type", "machineSpec.acceleratorType"),
    ("resources.gpu.count", "machineSpec.acceleratorCount"),
    ("resources.gpu.mig", "machineSpec.gpuPartitionSize"),
    ("resources", "machineSpec"),
    ("scaling.min", "minReplicaCount"),
    ("scaling.max", "maxReplicaCount"),
    ("scaling.required", "requiredReplicaCount"),
    ("scaling.zero.initial", "initialReplicaCount"),
    ("scaling.zero", "scaleToZeroSpec"),
    ("scaling.schedules", "maxReplicaCount"),
    ("scaling", "autoscalingMetricSpecs"),
];

/// By a violation's last key, within a probe.
const PROBE_FIELDS: &[(&str, &str)] = &[
    ("http", "httpGet.path"),
    ("exec", "exec.command"),
    ("interval", "periodSeconds"),
    ("timeout", "timeoutSeconds"),
    ("failures", "failureThreshold"),
    ("successes", "successThreshold"),
    ("delay", "initialDelaySeconds"),
];

/// The field's path starts within a `Model`, or within a deployment's resources.
pub fn error(Violation { path, message }: Violation) -> Error {
    let starts = |start: &str| start.split('.').eq(path.iter().take(start.split('.').count()));
    let found = FIELDS.iter().find(|(start, _)| starts(start));
    let field = found.map_or("containerSpec", |(_, field)| field);
    match &path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["probes", _, key] => match PROBE_FIELDS.iter().find(|(own, _)| own == key) {
            Some((_, within)) => Error::invalid(format!("{field}.{within}"), message),
            None => Error::invalid(field, format!("{key}: {message}")),
        },
        ["resources", "sharedMemory"] => {
            Error::invalid(field, format!("the model's sharedMemorySizeMb {message}"))
        }
        ["env", name] => Error::invalid(field, format!("{name:?}: {message}")),
        _ => Error::invalid(field, message),
    }
}

pub fn check(spec: &Spec) -> Result<()> {
    spec.violations().into_iter().next().map_or(Ok(()), |violation| Err(error(violation)))
}

/// For a refusal that starts with a deployment's name and a path in its spec.
pub fn reword(text: &str) -> Option<Error> {
    let (path, message) = text.split_once(": ")?.1.split_once(": ")?;
    let path: Vec<_> = path.split('.').map(String::from).collect();
    (path[0] == "resources").then(|| error(Violation { path, message: message.into() }))
}
