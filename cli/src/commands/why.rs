//! `berth why`.

use std::time::Duration;

use berth_model::api::{
    DeployedModelStatus, DeploymentState, DeploymentStatus, ReplicaState, ReplicaStatus,
    SetbackStatus, StartupStatus, Watched,
};
use berth_model::units::{Memory, count_of, show_duration};

use crate::terminal::{percent, word};

/// Such as `wants 6: 4 ready, 1 starting, 1 pending`.
pub fn tally(deployment: &DeploymentStatus) -> String {
    use ReplicaState::{Crashed, Lost, Starting, Stopping, Unhealthy, Unknown};

    let count = |state| deployment.replicas.iter().filter(|replica| replica.state == state).count();
    let others = [Starting, Unhealthy, Crashed, Stopping, Unknown, Lost]
        .map(|state| (count(state), word(state)));
    let others = others.into_iter().chain([(deployment.pending as usize, "pending".into())]);
    let mut text = format!("wants {}: {} ready", deployment.desired, deployment.ready);
    for (count, state) in others.filter(|(count, _)| *count > 0) {
        text += &format!(", {count} {state}");
    }
    match deployment.replicas.iter().filter(|replica| replica.outdated).count() {
        0 => text,
        outdated => format!("{text} ({outdated} with an earlier spec)"),
    }
}

/// How the last deploy failed, with the server's last lines.
pub fn failure(deployment: &DeploymentStatus) -> Option<String> {
    let failure = deployment.failure.as_ref()?;
    let outcome = match deployment.state {
        DeploymentState::RolledBack => "the update failed, and the version before it stays",
        _ => "the deploy failed",
    };
    let log: String = failure.log.iter().map(|line| format!("\n  | {line}")).collect();
    Some(format!("{outcome}: {}{log}", failure.message))
}

pub fn setback(SetbackStatus { host, count, cause, .. }: &SetbackStatus) -> String {
    format!("{} failed on {host}: {cause}", count_of(*count as usize, "attempt"))
}

fn deployed_model(it: &DeployedModelStatus) -> String {
    let DeployedModelStatus { endpoint, id, model, model_version, traffic_percent } = it;
    format!(
        "{traffic_percent}% of endpoint {endpoint}, with model {model}@{model_version} and id {id}"
    )
}

pub fn render(Watched { deployment, .. }: &Watched) -> String {
    let width = deployment.name.as_str().len().max("prediction".len());
    let mut lines = Vec::new();
    let mut line = |label: &str, text: &str| lines.push(format!("{label:width$}  {text}"));
    line(deployment.name.as_str(), &tally(deployment));
    deployment.deployed_model.iter().for_each(|it| line("serves", &deployed_model(it)));
    traffic(deployment).iter().for_each(|traffic| line("traffic", traffic));
    deployment.steps.iter().for_each(|step| line(&word(step.factor), &step.text));
    if deployment.steps.is_empty() {
        line("demand", &deployment.reason);
    }
    deployment.pending_reason.iter().for_each(|reason| line("pending", reason));
    failure(deployment).iter().for_each(|failure| line("failure", failure));
    deployment.warnings.iter().for_each(|warning| line("warning", warning));
    for each in &deployment.setbacks {
        let retry = match each.retry_seconds {
            0 => String::new(),
            wait => format!(", next in {}", seconds(wait)),
        };
        line("setback", &format!("{} ({} ago{retry})", setback(each), seconds(each.seconds_ago)));
    }
    for resize in deployment.resizes.iter().rev() {
        let ago = seconds(resize.seconds_ago);
        line("resized", &format!("{} -> {}, {ago} ago: {}", resize.from, resize.to, resize.reason));
    }
    for replica in &deployment.replicas {
        line("replica", &describe(replica));
        let startup = replica.startup.map(phases);
        let details = [&replica.progress, &replica.problem, &startup].into_iter().flatten();
        details.chain([&replica.reason]).for_each(|detail| line("", &format!("  {detail}")));
    }
    lines.join("\n")
}

/// Such as `12.5 requests a second, 48 running, 3 waiting; a start takes 1m12s`.
fn traffic(deployment: &DeploymentStatus) -> Option<String> {
    let DeploymentStatus { requests_per_second, running, waiting, startup_seconds, .. } =
        *deployment;
    let (rate, running, waiting) = (requests_per_second?, running?, waiting?);
    let mut text = format!("{rate:.1} requests a second, {running:.1} running, {waiting} waiting");
    text.extend(startup_seconds.map(|took| format!("; a start takes {}", span(took))));
    Some(text)
}

fn describe(replica: &ReplicaStatus) -> String {
    let ReplicaStatus { id, host, zone, .. } = replica;
    let (state, age) = (word(replica.state), seconds(replica.age_seconds));
    let mut text = format!("{id} {state} on {host} in zone {zone}, {age} old");
    if replica.state == ReplicaState::Ready {
        text += &format!(", CPU {}", percent(replica.cpu_percent));
        if !replica.devices.is_empty() {
            text += &format!(", GPU {}", percent(replica.gpu_percent));
        }
        text.extend(replica.gpu_memory_bytes.map(|bytes| format!(" with {}", Memory(bytes))));
    }
    if replica.restarts > 0 {
        text += &format!(", {}", count_of(replica.restarts as usize, "restart"));
    }
    text
}

/// Such as `start-up: pull 1m12s, load 8.4s`.
fn phases(took: StartupStatus) -> String {
    let before = [("pull", took.pull_seconds), ("fetch", took.fetch_seconds)];
    let phases =
        before.into_iter().filter(|(_, span)| *span >= 0.05).chain([("load", took.load_seconds)]);
    let shown = phases.map(|(phase, took)| format!("{phase} {}", span(took)));
    format!("start-up: {}", shown.collect::<Vec<_>>().join(", "))
}

fn span(took: f64) -> String {
    if took < 60.0 { format!("{took:.1}s") } else { seconds(took as u64) }
}

fn seconds(count: u64) -> String {
    show_duration(Duration::from_secs(count))
}
