//! Recomputes what the state keeps count of, without the arithmetic that it uses itself.

use std::collections::BTreeSet;

use berth_model::hardware::{Booking, Claim, Inventory, Part};
use berth_model::state::{Phase, State};

use super::{Verdict, verdict};

/// The sum of `bookings`, with its devices sorted, if the host has that much to give.
pub fn total_within<'a>(
    host: &Inventory,
    bookings: impl Iterator<Item = &'a Booking>,
) -> Result<Booking, String> {
    let mut total = Booking::default();
    for booking in bookings {
        total.cpu.0 += booking.cpu.0;
        total.memory.0 += booking.memory.0;
        total.claims.extend_from_slice(&booking.claims);
    }
    total.claims.sort();
    let exists = |claim: &Claim| {
        host.gpus.iter().any(|gpu| match &gpu.mig {
            Some(mig) => mig
                .partitions
                .iter()
                .any(|partition| claim.part == Part::Partition(partition.uuid.clone())),
            None => *claim == Claim::whole(gpu.uuid.clone()),
        })
    };
    let distinct = total.claims.is_sorted_by(|a, b| a < b) && total.claims.iter().all(exists);
    let fits = distinct && total.cpu <= host.cpu && total.memory <= host.memory;
    verdict!(fits, "{} cannot give {total:?}", host.address).map(|()| total)
}

pub fn bookings_add_up(state: &State) -> Verdict {
    let replicas: Vec<_> = state.replicas.values().collect();
    let (mut on_hosts, mut in_deployments) = (0, 0);
    for (id, host) in &state.hosts {
        let own = replicas.iter().filter(|replica| replica.host == *id);
        verdict!(own.clone().map(|it| &it.id).eq(&host.replicas), "{id:?} lists other replicas")?;
        let total = total_within(&host.inventory, own.map(|replica| &replica.booking))?;
        let mut booked = host.booked.clone();
        booked.claims.sort();
        verdict!(booked == total, "{id:?} has {booked:?} booked, and its replicas {total:?}")?;
        on_hosts += host.replicas.len();
    }
    for (key, deployment) in &state.deployments {
        let own = replicas.iter().filter(|replica| replica.deployment() == key);
        verdict!(own.map(|it| &it.id).eq(&deployment.replicas), "{key} lists other replicas")?;
        in_deployments += deployment.replicas.len();
    }
    let all_owned = on_hosts == replicas.len() && in_deployments == replicas.len();
    verdict!(all_owned, "a replica has no host or no deployment")
}

pub fn templates_match(state: &State) -> Verdict {
    let mut used: BTreeSet<_> = state.replicas.values().map(|replica| replica.template).collect();
    for deployment in state.deployments.values() {
        used.insert(deployment.version.template);
        if let Phase::Deploying { fallback: Some(fallback), .. } = &deployment.phase {
            used.insert(fallback.template);
        }
    }
    let stored: BTreeSet<_> = state.templates.keys().copied().collect();
    verdict!(stored == used, "templates {stored:?} are stored, and {used:?} are in use")
}
