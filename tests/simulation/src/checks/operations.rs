//! Counts the operations that took effect, as opposed to those that were asked for.

use berth_model::access::MemberRole;
use berth_model::ids::NodeId;
use berth_model::state::{HostMode, State};

use crate::{Happening, Tally};

pub fn count(tally: &mut Tally, before: &State, after: &State, leader: Option<&NodeId>) {
    let mut note = |what| tally.add(what, 1);
    if before.is_paused() != after.is_paused() {
        note(if after.is_paused() { Happening::Pause } else { Happening::Resume });
    }
    for (id, role) in after.removed.iter().filter(|(id, _)| !before.removed.contains_key(*id)) {
        note(match role {
            MemberRole::Scheduler if leader == Some(id) => Happening::LeaderRemoval,
            MemberRole::Scheduler => Happening::FollowerRemoval,
            _ => Happening::HostRemoval,
        });
    }
    for (id, host) in &after.hosts {
        let Some(was) = before.hosts.get(id) else { continue };
        if was.lost != host.lost {
            note(if host.lost { Happening::HostLoss } else { Happening::HostReturn });
        }
        if was.mode != host.mode {
            note(match host.mode {
                HostMode::Open => Happening::Uncordon,
                HostMode::Cordoned => Happening::Cordon,
                HostMode::Draining => Happening::Drain,
            });
        }
    }
}
