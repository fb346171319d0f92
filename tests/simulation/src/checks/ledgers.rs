//! Recomputes what the state keeps count of, without the arithmetic that it uses itself.

use std::collections::BTreeSet;

use berth_model::hardware::{Booking, Claim, Gpu, Inventory, Part, Slicing};
use berth_model::state::{Phase, State};

use super::{Verdict, verdict};
use crate::hardware::SHAPES;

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
    let mut cards = total.claims.chunk_by(|a, b| a.gpu == b.gpu);
    let distinct = cards.all(|claims| {
        let gpu = host.gpus.iter().find(|gpu| gpu.uuid == claims[0].gpu);
        gpu.is_some_and(|gpu| can_serve(gpu, claims))
    });
    let fits = distinct && total.cpu <= host.cpu && total.memory <= host.memory;
    verdict!(fits, "{} cannot give {total:?}", host.address).map(|()| total)
}

/// Counts the users of each thousandth and each memory slice of one card.
fn can_serve(gpu: &Gpu, claims: &[Claim]) -> bool {
    let operators: Vec<_> = gpu.partitions().iter().filter(|it| !it.managed).collect();
    let (mut thousandths, mut cells) = (0, [0; 8]);
    let mut occupy = |profile: &str, start: u32| {
        let shape = SHAPES.iter().find(|it| it.0 == profile && it.2.contains(&start));
        shape
            .inspect(|(_, size, _)| (start..start + size).for_each(|at| cells[at as usize] += 1))
            .is_some()
    };
    let all_exist = claims.iter().all(|claim| match &claim.part {
        Part::Whole | Part::Share(_) => {
            thousandths += if let Part::Share(share) = claim.part { share.0 } else { 1000 };
            operators.is_empty()
        }
        Part::Partition(uuid) => (operators.iter().find(|it| it.uuid == *uuid))
            .is_some_and(|it| it.start.is_some_and(|start| occupy(it.profile.as_str(), start))),
        Part::Slice(slice) => {
            matches!(gpu.slicing, Slicing::Managed(_))
                && occupy(slice.profile.as_str(), slice.start)
        }
    });
    let most_users = if thousandths > 0 { 0 } else { 1 };
    all_exist && thousandths <= 1000 && cells.iter().all(|users| *users <= most_users)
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

#[cfg(test)]
mod tests {
    use berth_model::hardware::{Share, Slice};
    use berth_model::ids::NodeId;

    use super::*;
    use crate::hardware::{MIG_PROFILE, SLICE_PROFILE, inventory, parsed};

    #[test]
    fn each_way_to_book_a_card_twice_is_noticed() {
        let gpu = &inventory(NodeId(1), "a").gpus[5];
        let serves = |parts: &[Part]| {
            let claims =
                parts.iter().map(|part| Claim { gpu: gpu.uuid.clone(), part: part.clone() });
            can_serve(gpu, &claims.collect::<Vec<_>>())
        };
        let slice =
            |profile, start, size| Part::Slice(Slice { profile: parsed(profile), start, size });
        let (small, large) = (|at| slice(SLICE_PROFILE, at, 2), |at| slice(MIG_PROFILE, at, 4));
        let share = |thousandths| Part::Share(Share(thousandths));
        assert!(serves(&[small(0), small(2), large(4)]) && serves(&[share(400), share(600)]));
        for parts in [
            [small(2), large(0)],
            [small(1), small(4)],
            [share(400), share(601)],
            [share(1), small(0)],
            [Part::Whole, share(1)],
            [Part::Whole, small(0)],
        ] {
            assert!(!serves(&parts), "{parts:?}");
        }
    }
}
