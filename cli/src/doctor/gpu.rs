//! `berth doctor --gpu`: what each NVML call that the agent makes answers on this host.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_gpu::check::{self, Calls, Check, Function, Outcome};
use berth_gpu::survey::{Card, Device, MigState};
use berth_model::units::{Load, count_of};

use super::finding::{Finding, Verdict};
use crate::terminal::print;

const CALL_LIMIT: Duration = Duration::from_secs(10);
const LOOK_IN_DMESG: &str = "check that `nvidia-smi` works, and look for Xid and NVRM in `dmesg`";

pub fn run() -> Result<()> {
    let findings = findings(&check::run(CALL_LIMIT)?);
    findings.iter().for_each(|finding| print(&finding.to_string()));
    let failures = findings.iter().filter(|finding| finding.verdict.is_failure()).count();
    ensure!(failures == 0, "{} failed", count_of(failures, "check"));
    Ok(())
}

fn findings(check: &Check) -> Vec<Finding> {
    let cards = check.survey.iter().flatten().flat_map(|survey| &survey.cards);
    let mut findings = vec![driver(check).on("driver")];
    if !check.hidden_pids.is_empty() {
        let problem = format!(
            "the driver lists pids {:?}, which are not in /proc, so replicas would pass for strangers",
            check.hidden_pids
        );
        let remedy = "run the agent in the host's pid namespace (`--pid host` for a container), \
             and as root if /proc is mounted with hidepid";
        findings.push(Verdict::failed(problem, remedy).on("processes"));
    }
    for (uuid, calls) in &check.calls {
        if let Some(uuid) = uuid {
            let card = cards.clone().find(|card| card.device.uuid == *uuid);
            let verdict = card.map(|card| describe(card, check.duties.get(uuid).copied()));
            findings.push(verdict.unwrap_or(Verdict::Noted(format!("{uuid}: unread"))).on("card"));
        }
        findings.extend(calls.iter().map(|(name, outcomes)| call(name, outcomes).on("  call")));
    }
    let was_called = |name| check.calls.values().any(|calls: &Calls| calls.contains_key(name));
    let uncalled = check.functions.iter().filter(|function| !was_called(function.name));
    findings.extend(uncalled.map(|function| symbol(function).on("not called")));
    findings
}

fn driver(check: &Check) -> Verdict {
    let version = check.driver_version.as_deref().unwrap_or("unknown");
    match &check.survey {
        None => Verdict::failed("a call to the driver did not return", "reboot this host"),
        Some(Err(outage)) => Verdict::failed(
            outage.to_string(),
            "install the NVIDIA driver with libnvidia-ml.so.1, and check that `nvidia-smi` works",
        ),
        Some(Ok(survey)) => match (survey.cards.len(), survey.unreadable.first()) {
            (_, Some(why)) => {
                Verdict::failed(format!("a GPU cannot be read: {why}"), LOOK_IN_DMESG)
            }
            (0, None) => Verdict::failed("NVML finds no GPU", LOOK_IN_DMESG),
            (cards, None) => Verdict::Passed(format!("{version}, with {}", count_of(cards, "GPU"))),
        },
    }
}

fn call(name: &str, outcomes: &BTreeSet<Outcome>) -> Verdict {
    // Calls that try every index are declined for most, which says nothing once one has worked.
    let telling = outcomes.iter().rfind(|it| !matches!(it, Outcome::Declined(_)));
    match telling.or(outcomes.last()) {
        None | Some(Outcome::Succeeded) => Verdict::Passed(name.into()),
        Some(Outcome::Declined(why)) => Verdict::Noted(format!("{name}: {why}")),
        Some(Outcome::Denied) => Verdict::Noted(format!("{name}: no permission; run as root")),
        Some(Outcome::Failed(error)) => Verdict::failed(format!("{name}: {error}"), LOOK_IN_DMESG),
        Some(Outcome::Hung) => Verdict::failed(format!("{name}: no answer"), LOOK_IN_DMESG),
    }
}

fn symbol(&Function { name, changes, is_present }: &Function) -> Verdict {
    match (is_present, changes) {
        (false, _) => Verdict::Noted(format!("{name}: missing from this library")),
        (true, true) => Verdict::Passed(format!("{name}: present; it would change a card")),
        (true, false) => Verdict::Passed(format!("{name}: present; no card here calls for it")),
    }
}

/// What berth made of the answers, to compare with `nvidia-smi`.
fn describe(card: &Card, duty: Option<Load>) -> Verdict {
    let mut lines = vec![format!("{} {}", card.kind, device(&card.device, duty))];
    lines.extend(card.links.iter().map(|(peer, link)| format!("{link:?} to {peer}")));
    lines.extend(card.mig.iter().flat_map(mig));
    let text = lines.join("\n");
    if card.needs_reset == Some(true) {
        Verdict::failed(text + "\nthe driver asks for a reset", "reset the card, or reboot")
    } else if card.fabric_ready == Some(false) {
        Verdict::failed(text + "\nits fabric is not ready", "check nvidia-fabricmanager")
    } else {
        Verdict::Passed(text)
    }
}

fn mig(mig: &MigState) -> Vec<String> {
    let word = |on| if on { "on" } else { "off" };
    let mut lines = vec![format!("MIG {}, and {} after a reset", word(mig.on), word(mig.pending))];
    lines.extend(mig.profiles.iter().map(|profile| {
        let (id, shape) = (profile.id, &profile.shape);
        format!("profile {} (id {id}): {}, starts {:?}", shape.profile, shape.memory, shape.starts)
    }));
    lines.extend(mig.instances.iter().map(|instance| {
        let (profile, start) = (instance.profile.as_ref(), instance.place.map(|it| it.start));
        let used =
            instance.device().map_or("no whole compute instance".into(), |it| device(it, it.duty));
        format!("partition {} at {}: {used}", or_unknown(profile), or_unknown(start))
    }));
    lines
}

fn device(device: &Device, duty: Option<Load>) -> String {
    let [used, capacity] = [device.used, device.capacity].map(or_unknown);
    let pids: Vec<_> = device.processes.iter().map(|process| process.pid).collect();
    format!(
        "{}, duty {}, memory {used} of {capacity}, pids {pids:?}",
        device.uuid,
        or_unknown(duty)
    )
}

fn or_unknown(reading: Option<impl ToString>) -> String {
    reading.map_or("unknown".into(), |reading| reading.to_string())
}
