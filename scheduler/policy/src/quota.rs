//! How far a deployment can grow within its project's quota.

use berth_model::command::Change;
use berth_model::ids::Key;
use berth_model::state::{Applying, Touched};

use crate::View;
use crate::placement::{self, Placement};

/// The count at which the quota stops growth towards `wanted`, and the limit that does it. What a
/// replica books depends on its host, so this tries placing them.
pub fn ceiling(view: View, key: &Key, wanted: u32) -> Option<(u32, String)> {
    view.state.quotas.get(&key.project)?;
    let mut state = view.state.clone();
    let mut entry = Applying { index: 0, at: view.now, touched: Touched::default() };
    loop {
        let (view, deployment) = (View { state: &state, ..view }, &state.deployments[key]);
        let live: Vec<_> = view.live(deployment).collect();
        let count = Some(live.len() as u32).filter(|count| *count < wanted)?;
        let Placement { host, booking, reason } =
            match placement::place(view, key, deployment, &live) {
                Ok(placement) => placement,
                Err(no_room) => return Some((count, no_room.quota?)),
            };
        let place = Change::Place { replica: state.next_replica_id(key), host, booking, reason };
        state.apply_change(key, place, &mut entry).ok()?;
    }
}
