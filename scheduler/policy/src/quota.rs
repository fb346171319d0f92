//! How far a deployment can grow within its project's quota.

use berth_model::command::Change;
use berth_model::ids::Key;

use crate::View;
use crate::placement::{self, Placement};
use crate::trial::Trial;

/// The count at which the quota stops growth towards `wanted`, and the limit that does it.
pub fn ceiling(view: View, key: &Key, wanted: u32) -> Option<(u32, String)> {
    view.state.quotas.get(&key.project)?;
    let deployment = &view.state.deployments[key];
    // Growth must not take the room in which an update starts its replacements.
    let kept_free =
        u32::from(view.live(deployment).any(|it| it.template != deployment.version.template));
    let (most, limit) = most_that_fit(view, key, wanted + kept_free)?;
    let ceiling = most.saturating_sub(kept_free).max(deployment.desired.min(most));
    (ceiling < wanted).then_some((ceiling, limit))
}

/// What a replica books depends on its host, so this tries placing them.
fn most_that_fit(view: View, key: &Key, wanted: u32) -> Option<(u32, String)> {
    let mut trial = Trial::from(view);
    loop {
        let view = trial.view();
        let deployment = &view.state.deployments[key];
        let live: Vec<_> = view.live(deployment).collect();
        let count = Some(live.len() as u32).filter(|count| *count < wanted)?;
        let Placement { host, booking, reason } =
            match placement::place(view, key, deployment, &live) {
                Ok(placement) => placement,
                Err(no_room) => return Some((count, no_room.quota?)),
            };
        let place =
            Change::Place { replica: view.state.next_replica_id(key), host, booking, reason };
        trial.apply(key, place).ok()?;
    }
}
