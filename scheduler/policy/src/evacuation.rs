//! Which replicas must leave their devices.

use berth_model::command::Change;
use berth_model::hardware::{Claim, Inventory, Part};
use berth_model::ids::ReplicaId;
use berth_model::report::Condition;
use berth_model::state::Replica;

use crate::trial::Trial;
use crate::{View, placement};

/// Each costs a search of the fleet.
const MOVES_TRIED: usize = 8;

/// Why the replica cannot stay: a card of its own is quarantined, or a device has gone.
pub fn lost_device(view: View, replica: &Replica) -> Option<String> {
    let inventory = &view.state.hosts[&replica.host].inventory;
    replica.booking.claims.iter().find_map(|claim| match inventory.gpu(&claim.gpu) {
        Some(gpu) if gpu.quarantined => Some(format!("{} is quarantined", gpu.uuid)),
        _ if !lacks(inventory, claim) => None,
        _ => {
            // What a driver in trouble leaves out of its list may well be there.
            let report = view.host(replica.host).filter(|it| it.usage.driver_fault.is_none())?;
            lacks(&report.inventory, claim).then(|| format!("{claim} has gone"))
        }
    })
}

fn lacks(inventory: &Inventory, claim: &Claim) -> bool {
    match (inventory.gpu(&claim.gpu), &claim.part) {
        (None, _) => true,
        // A card with a fault may be unable to list its partitions.
        (Some(gpu), Part::Partition(uuid)) => gpu.fault.is_none() && gpu.partition(uuid).is_none(),
        (Some(_), _) => false,
    }
}

/// Its agent will not launch it until a device is offered again, which may be never.
pub fn is_stranded(view: View, replica: &Replica) -> bool {
    let inventory = &view.state.hosts[&replica.host].inventory;
    view.report(replica).is_some_and(|it| matches!(it.life.condition, Condition::Waiting(_)))
        && !replica.booking.claims.iter().all(|claim| claim.is_offered(inventory))
}

/// One of `replicas` whose replacement would find room once it had gone.
pub fn movable<'a>(
    view: View,
    replicas: impl IntoIterator<Item = &'a Replica>,
    siblings: &[&Replica],
) -> Option<&'a Replica> {
    replicas.into_iter().take(MOVES_TRIED).find(|replica| {
        let (key, id) = (replica.deployment(), || ReplicaId::clone(&replica.id));
        let mut trial = Trial::from(view);
        let leaving = [
            Change::Stop { replica: id(), reason: String::new() },
            Change::Release { replica: id() },
        ];
        let others: Vec<_> = siblings.iter().copied().filter(|it| it.id != replica.id).collect();
        let has_left = leaving.into_iter().all(|change| trial.apply(key, change).is_ok());
        let view = trial.view();
        has_left && placement::place(view, key, &view.state.deployments[key], &others).is_ok()
    })
}
