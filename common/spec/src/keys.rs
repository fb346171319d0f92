//! The keys of a spec, and advice about any other.

use crate::problems::key_excerpt;

const SUPPORTED: [&str; 23] = [
    "name",
    "command",
    "args",
    "env",
    "health",
    "concurrencyLimit",
    "resources",
    "resources.cpu",
    "resources.memory",
    "resources.gpu",
    "resources.gpu.type",
    "resources.gpu.count",
    "resources.gpu.mig",
    "spread",
    "deployTimeout",
    "scaling",
    "scaling.min",
    "scaling.max",
    "scaling.utilization",
    "scaling.utilization.cpu",
    "scaling.utilization.gpu",
    "scaling.utilization.interval",
    "scaling.utilization.window",
];

/// Keys that this version cannot act on, and what to do instead.
const UNSUPPORTED: [(&str, &str); 9] = [
    ("image", "install the server on the hosts, and start it with command"),
    ("port", "have the server listen on $(PORT), which berth chooses"),
    ("cache", "remove it, since a host process keeps its files on the host"),
    ("resources.gpu.share", "ask for a MIG partition (mig: 1g.10gb) or a whole GPU (count: 1)"),
    ("scaling.concurrency", "use scaling.utilization, and concurrencyLimit to cap each replica"),
    ("scaling.adaptive", "use scaling.utilization"),
    ("scaling.zero", "remove it, and keep scaling.min at 1 or more"),
    ("scaling.schedules", "apply the spec with another scaling.min at those times"),
    ("scaling.utilization.requestsPerMinute", "use a cpu or gpu target"),
];

/// Keys that people bring from other systems, in folded spelling.
const BORROWED: [(&[&str], &str); 6] = [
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
    (&["nvidia.com/gpu"], "write resources: {gpu: 1}"),
    (&["environment"], "did you mean env?"),
    (&["cmd", "entrypoint"], "did you mean command?"),
    (
        &["apiversion", "metadata", "spec"],
        "this is not a Kubernetes manifest: start with name and command",
    ),
];

/// The keys in `section`, which is a dotted path, or empty for the top level.
pub fn in_section(section: &str) -> impl Iterator<Item = &'static str> {
    SUPPORTED.into_iter().map(split).filter(move |(home, _)| *home == section).map(|(_, key)| key)
}

pub fn listed(section: &str) -> String {
    in_section(section).collect::<Vec<_>>().join(", ")
}

/// Why `key` cannot be in `section`, and the likely fix.
pub fn refusal(section: &str, key: &str) -> String {
    let shown = key_excerpt(key);
    let folded = fold(&shown);
    let is_meant = |path: &str| fold(split(path).1) == folded;
    if let Some((path, instead)) = UNSUPPORTED.iter().find(|(path, _)| is_meant(path)) {
        return format!("this version of berth does not support {path}: {instead}");
    }
    let homes: Vec<_> = SUPPORTED.into_iter().filter(|path| is_meant(path)).map(split).collect();
    let advice = if let Some((_, key)) = homes.iter().find(|(home, _)| *home == section) {
        format!("write it as {key}")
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
