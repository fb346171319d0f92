//! When a silent host is given up on.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_model::ids::NodeId;
use berth_model::limits::LOST_AFTER;
use berth_model::units::Timestamp;

use crate::View;

/// One host, or one in a hundred if that is more, is marked lost in each such period.
const MARKING_PERIOD: Duration = Duration::from_secs(2);

/// Most hosts going silent together says more about the scheduler's network than about them. One
/// zone going silent while two others report is believed, however large it is.
pub fn is_braked(view: View) -> bool {
    let counted = view.state.hosts.iter().filter(|(_, host)| !host.lost);
    let (heard, silent): (Vec<_>, Vec<_>) = counted.partition(|(id, _)| view.host(**id).is_some());
    let [heard_zones, silent_zones] = [&heard, &silent]
        .map(|hosts| hosts.iter().map(|(_, host)| &host.inventory.zone).collect::<BTreeSet<_>>());
    let one_zone_is_down =
        silent_zones.len() == 1 && heard_zones.difference(&silent_zones).count() >= 2;
    silent.len() > heard.len() && !one_zone_is_down
}

/// A leader's memory of when it may next give up on a host.
pub struct LossWatch {
    /// Silence before this does not count, so hosts get a full grace after an election or a brake.
    counting_since: Timestamp,
    next_marking: Timestamp,
}

impl LossWatch {
    pub fn new(now: Timestamp) -> Self {
        Self { counting_since: now, next_marking: now }
    }

    /// Call once a second. Returns the hosts that are now lost (true) or back (false).
    pub fn review(&mut self, view: View) -> Vec<(NodeId, bool)> {
        let hosts = &view.state.hosts;
        let back = hosts.iter().filter(|(id, host)| host.lost && view.host(**id).is_some());
        let mut changes: Vec<_> = back.map(|(id, _)| (*id, false)).collect();
        if view.state.is_paused() || is_braked(view) {
            self.counting_since = view.now;
        }
        if self.next_marking <= view.now {
            let silent_since =
                |id| view.seen.last_heard(id).unwrap_or_default().max(self.counting_since);
            let overdue = hosts.iter().filter(|(id, host)| {
                !host.lost && view.now.since(silent_since(**id)) >= LOST_AFTER
            });
            changes.extend(overdue.take((hosts.len() / 100).max(1)).map(|(id, _)| (*id, true)));
            if changes.last().is_some_and(|(_, lost)| *lost) {
                self.next_marking = view.now + MARKING_PERIOD;
            }
        }
        changes
    }
}
