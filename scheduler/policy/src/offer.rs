//! What the fleet's GPUs could ever serve, whether or not they are free or well.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::access::MemberRole;
use berth_model::hardware::{Gpu, GpuType, MigProfile, Slicing};
use berth_model::ids::Key;
use berth_model::spec::{GpuAmount, Resources, Spec};
use berth_model::state::State;

use crate::View;
use crate::fit::{could_supply, describe, is_of_type};

/// Refuses a GPU type, MIG profile or machine type that waiting would not bring. It is asked before
/// a spec is proposed, never when an entry is applied, so a change of fleet cannot undo what was
/// accepted.
pub fn check_offered(view: View, key: &Key, spec: &Spec) -> Result<(), String> {
    check_gpus(view, key, spec)?;
    let wanted = &spec.template.resources;
    let mut hosts = view.state.hosts.values();
    if wanted.machine_type.is_none()
        || accepted(view.state, key) == Some(wanted)
        || !is_fleet_known(view)
        || hosts.any(|host| could_supply(&host.inventory, wanted))
    {
        return Ok(());
    }
    Err(format!(
        "resources.machineType: no host is large enough for {}; `berth machine-types --available` \
         lists the types that fit",
        describe(wanted)
    ))
}

fn check_gpus(view: View, key: &Key, spec: &Spec) -> Result<(), String> {
    let Some(request) = &spec.template.resources.gpu else { return Ok(()) };
    let was_accepted = accepted(view.state, key).is_some_and(|it| it.gpu.as_ref() == Some(request));
    if was_accepted || !is_fleet_known(view) {
        return Ok(());
    }
    let cards: Vec<_> = cards(view.state).filter(|gpu| is_of_type(request, gpu)).collect();
    let has = || summary(view.state);
    match (&request.kind, &request.amount) {
        (Some(kind), _) if cards.is_empty() => {
            let has = has();
            Err(match &spec.template.resources.machine_type {
                Some(name) => format!(
                    "resources.machineType: no host has the {kind} GPUs of {name}; the fleet has {has}"
                ),
                None => format!("resources.gpu.type: no host has {kind}; the fleet has {has}"),
            })
        }
        (kind, GpuAmount::Mig(profile)) => {
            let prospects = by_type(cards).into_values().map(|alike| prospect(&alike, profile));
            let on = kind.as_ref().map_or(String::new(), |kind| format!(" on {kind}"));
            let remedy = match prospects.max().unwrap_or(Prospect::Never) {
                Prospect::Possible => return Ok(()),
                Prospect::IfManaged => {
                    ", and berth makes partitions only where the agent runs with `--mig manage`"
                }
                Prospect::Never => "",
            };
            let has = has();
            Err(format!(
                "resources.gpu.mig: no host offers {profile}{on}{remedy}; the fleet has {has}"
            ))
        }
        _ => Ok(()),
    }
}

/// So that a deployment can still be changed while its hardware is away.
fn accepted<'a>(state: &'a State, key: &Key) -> Option<&'a Resources> {
    let running = state.deployments.get(key).filter(|it| it.phase.wants_replicas());
    running.map(|it| &state.template(it.version.template).resources)
}

/// Not so before the first host, nor while one has yet to report or cannot list its cards.
fn is_fleet_known(view: View) -> bool {
    let hosts = &view.state.hosts;
    let mut agents = view.state.members.iter().filter(|(_, it)| it.role == MemberRole::Agent);
    !hosts.is_empty()
        && agents.all(|(id, _)| {
            let is_blind = view.host(*id).is_some_and(|it| it.usage.driver_fault.is_some());
            hosts.get(id).is_some_and(|host| !is_blind || !host.inventory.gpus.is_empty())
        })
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Prospect {
    Never,
    IfManaged,
    Possible,
}

/// For cards of one type. One that berth manages tells what all of them can be cut into.
fn prospect(alike: &[&Gpu], profile: &MigProfile) -> Prospect {
    let is_unread = |gpu: &&Gpu| {
        matches!(gpu.slicing, Slicing::Blocked(_))
            || (!gpu.is_usable() && alike.iter().all(|other| !other.is_usable()))
    };
    if profiles(alike).contains(profile) {
        Prospect::Possible
    } else if alike.iter().any(|gpu| gpu.geometry().is_some()) {
        Prospect::Never
    } else if alike.iter().any(is_unread) {
        Prospect::Possible
    } else if alike.iter().any(|gpu| gpu.slicing == Slicing::NotAllowed) {
        Prospect::IfManaged
    } else {
        Prospect::Never
    }
}

/// Such as `a30 (MIG: 1g.6gb, 2g.12gb), l4`.
pub fn summary(state: &State) -> String {
    let types = by_type(cards(state)).into_iter().map(|(kind, alike)| {
        let profiles: Vec<_> = profiles(&alike).iter().map(ToString::to_string).collect();
        let is_partitioned = |gpu: &&Gpu| gpu.partitions().iter().any(|part| !part.managed);
        let only = if alike.iter().all(is_partitioned) { " only" } else { "" };
        match profiles.is_empty() {
            true => kind.to_string(),
            false => format!("{kind} (MIG{only}: {})", profiles.join(", ")),
        }
    });
    types.reduce(|list, next| format!("{list}, {next}")).unwrap_or_else(|| "no GPU".into())
}

fn cards(state: &State) -> impl Iterator<Item = &Gpu> {
    state.hosts.values().flat_map(|host| &host.inventory.gpus)
}

fn by_type<'a>(cards: impl IntoIterator<Item = &'a Gpu>) -> BTreeMap<&'a GpuType, Vec<&'a Gpu>> {
    let mut types = BTreeMap::<_, Vec<_>>::new();
    cards.into_iter().for_each(|gpu| types.entry(&gpu.kind).or_default().push(gpu));
    types
}

/// Those that exist, and those that berth could make.
fn profiles<'a>(cards: &[&'a Gpu]) -> BTreeSet<&'a MigProfile> {
    let shapes = cards.iter().filter_map(|gpu| gpu.geometry()).flat_map(|it| &it.shapes);
    let partitions = cards.iter().flat_map(|gpu| gpu.partitions());
    shapes.map(|shape| &shape.profile).chain(partitions.map(|part| &part.profile)).collect()
}
