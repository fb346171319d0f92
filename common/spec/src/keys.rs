//! The keys of a spec, and advice about any other.

use crate::problems::key_excerpt;

pub const ARTIFACT: &str = "artifacts.VARIABLE";
pub const METRIC: &str = "scaling.utilization.metrics.NAME";
pub const CHECKS: &str = "a probe has one of http: /health, tcp: true or exec: [PROGRAM, ARGUMENT]";
const PROBE: &[&str] = &["http", "tcp", "exec", "port", "interval", "timeout", "failures"];

/// Each section's dotted path, which is empty for the top level, and its keys.
const SUPPORTED: &[(&str, &[&str])] = &[
    (
        "",
        &[
            "name",
            "image",
            "command",
            "args",
            "env",
            "port",
            "cache",
            "mounts",
            "artifacts",
            "health",
            "probes",
            "logging",
            "concurrencyLimit",
            "resources",
            "spread",
            "deployTimeout",
            "scaling",
        ],
    ),
    ("image", &["name", "credentials"]),
    ("mounts", &["host", "path", "writable"]),
    (ARTIFACT, &["from", "sha256", "credentials", "endpoint", "region"]),
    ("probes", &["start", "ready", "live", "startTimeout", "stall"]),
    ("probes.start", PROBE),
    ("probes.ready", PROBE),
    ("probes.live", PROBE),
    ("resources", &["machineType", "cpu", "memory", "sharedMemory", "gpu"]),
    ("resources.gpu", &["type", "count", "mig", "share"]),
    (
        "scaling",
        &[
            "min",
            "max",
            "required",
            "utilization",
            "concurrency",
            "adaptive",
            "predict",
            "zero",
            "schedules",
        ],
    ),
    (
        "scaling.utilization",
        &["cpu", "gpu", "requestsPerMinute", "metrics", "interval", "window", "predict"],
    ),
    (METRIC, &["target", "replica", "prometheus", "pubsub", "push", "staleAfter"]),
    ("scaling.utilization.metrics.NAME.replica", &["series", "path"]),
    ("scaling.utilization.metrics.NAME.prometheus", &["url", "query", "credentials"]),
    (
        "scaling.utilization.metrics.NAME.pubsub",
        &["project", "subscription", "credentials", "endpoint"],
    ),
    ("scaling.concurrency", &["up", "down", "upDelay", "downDelay", "predict"]),
    ("scaling.adaptive", &["late", "wait"]),
    ("scaling.zero", &["initial", "minUptime", "idle", "cold"]),
    ("scaling.schedules", &["days", "from", "to", "timeZone", "min", "max"]),
];

/// Keys that people bring from other systems, in folded spelling.
const BORROWED: &[(&[&str], &str)] = &[
    (
        &[
            "replicas",
            "replicacount",
            "minreplicas",
            "maxreplicas",
            "minreplicacount",
            "maxreplicacount",
        ],
        "set the number of replicas with scaling: {min: 2, max: 4}",
    ),
    (&["requests", "limits"], "put cpu, memory and gpu directly under resources"),
    (
        &["nvidia.com/gpu", "gpus", "acceleratorcount", "acceleratortype"],
        "write resources: {gpu: {type: l4, count: 1}}",
    ),
    (&["machinespec", "instancetype", "machine"], "write resources: {machineType: g2-standard-8}"),
    (&["gpupartitionsize"], "write resources: {gpu: {mig: 1g.10gb}}"),
    (&["environment"], "did you mean env?"),
    (&["cmd", "entrypoint"], "did you mean command?"),
    (
        &["apiversion", "metadata", "spec"],
        "this is not a Kubernetes manifest: start with name, and image or command",
    ),
    (
        &["imageuri", "containerimage", "containers", "containerspec", "repository", "tag"],
        "write image: REPOSITORY:TAG at the top level",
    ),
    (
        &["imagepullsecrets", "imagepullsecret"],
        "write image: {name: IMAGE, credentials: {secret: NAME}}",
    ),
    (
        &["imagepullpolicy", "pullpolicy"],
        "remove it, and name a new tag or digest to run a new image",
    ),
    (
        &["ports", "containerport", "expose"],
        "write the one port that the server listens on, like port: 8000",
    ),
    (
        &["volumes", "volumemounts", "binds"],
        "write mounts: [{host: /data, path: /data}] for a host's folder, or cache: [/path] for one that berth keeps",
    ),
    (
        &["hostpath", "source", "src", "mountpath", "target", "destination"],
        "a mount is {host: /data, path: /data}, and an artifact is {from: ADDRESS}",
    ),
    (&["readonly", "ro"], "a mount is read-only unless it has writable: true"),
    (&["shmsize", "shm", "ipc", "sharedmemorysizemb"], "write resources: {sharedMemory: 8Gi}"),
    (&["artifacturi", "storageuri", "modeluri"], "write artifacts: s3://bucket/folder/"),
    (&["uri", "url"], "an artifact is {from: ADDRESS}"),
    (
        &["secret", "token", "username", "password", "accesskeyid", "secretaccesskey"],
        "store it with `berth secret set`, and write credentials: {secret: NAME}",
    ),
    (&["startupprobe", "startup"], "write probes: {start: {http: /health}}"),
    (&["readinessprobe", "readiness", "healthprobe"], "write probes: {ready: {http: /health}}"),
    (&["livenessprobe", "liveness"], "write probes: {live: {http: /health}}"),
    (&["healthcheck", "healthroute"], "write health: /health, or use probes"),
    (&["httpget", "tcpsocket", "grpc", "test"], CHECKS),
    (
        &["periodseconds", "timeoutseconds", "failurethreshold", "retries"],
        "write it like interval: 2s, timeout: 5s, failures: 3",
    ),
    (
        &["initialdelayseconds", "startperiod"],
        "remove it, since a server has until probes.startTimeout to become ready",
    ),
    (&["requiredreplicacount"], "write scaling: {min: 4, required: 2}"),
    (
        &["scaletozero", "scaletozerospec", "idlescaledownperiod", "minscaleupperiod"],
        "write scaling: {min: 0, zero: {idle: 1h, minUptime: 1h}}",
    ),
    (&["cron", "start", "end", "tz"], "a schedule is {days, from, to, timeZone, min, max}"),
    (&["disablecontainerlogging"], "write logging: false"),
];

/// The keys in `section`, which is a dotted path, or empty for the top level.
pub fn in_section(section: &str) -> impl Iterator<Item = &'static str> {
    supported().filter(move |(home, _)| *home == section).map(|(_, key)| key)
}

fn supported() -> impl Iterator<Item = (&'static str, &'static str)> {
    SUPPORTED.iter().flat_map(|(home, keys)| keys.iter().map(move |key| (*home, *key)))
}

pub fn listed(section: &str) -> String {
    in_section(section).collect::<Vec<_>>().join(", ")
}

/// Why `key` cannot be in `section`, and the likely fix.
pub fn refusal(section: &str, key: &str) -> String {
    let shown = key_excerpt(key);
    let folded = fold(&shown);
    let is_meant = |path: &str| fold(split(path).1) == folded;
    // Elsewhere `target`, `url` and `replica` are likelier to come from another system.
    let is_near = |home: &str| !home.starts_with(METRIC) || section.starts_with("scaling.util");
    let homes: Vec<_> = supported().filter(|(home, key)| is_meant(key) && is_near(home)).collect();
    let advice = if let Some((_, key)) = homes.iter().find(|(home, _)| *home == section) {
        format!("write it as {key}")
    } else if section.starts_with("probes.") && ["path", "command"].contains(&&*folded) {
        CHECKS.into()
    } else if let Some((_, key)) = homes.first() {
        let places: Vec<_> = homes.iter().map(|(home, _)| place(home)).collect();
        format!("{key} belongs {}", places.join(" or "))
    } else if let Some((_, advice)) = BORROWED.iter().find(|(keys, _)| keys.contains(&&*folded)) {
        (*advice).into()
    } else if key.contains([':', '=']) {
        "write `key: value`, with a space after the colon".into()
    } else if key
        .split_once('.')
        .is_some_and(|(first, _)| in_section(section).any(|key| key == first))
    {
        "nest keys instead of joining them with dots, like scaling: {min: 2}".into()
    } else if let Some(nearest) = nearest(section, &folded) {
        format!("did you mean {nearest}?")
    } else {
        format!("the keys here are {}", listed(section))
    };
    format!("unknown key \"{shown}\" {}: {advice}", place(section))
}

fn nearest(section: &str, folded: &str) -> Option<&'static str> {
    let scored = in_section(section).map(|key| (strsim::jaro_winkler(folded, &fold(key)), key));
    let (likeness, key) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness > 0.8 || strsim::osa_distance(folded, key) == 1).then_some(key)
}

/// Makes `deployTimeout`, `deploy_timeout` and `Deploy-Timeout` alike.
fn fold(key: &str) -> String {
    key.replace(['_', '-', ' '], "").to_lowercase()
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('.').unwrap_or(("", path))
}

fn place(section: &str) -> String {
    if section.is_empty() { "at the top level".into() } else { format!("under {section}") }
}
