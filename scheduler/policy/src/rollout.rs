//! The next step from the replicas that a deployment has towards those that it should have.

use berth_model::command::Change;
use berth_model::ids::Key;
use berth_model::report::Condition;
use berth_model::state::{Deployment, HostMode, Replica, Stage};

use crate::evacuation::{self, lost_device};
use crate::placement::{self, NoRoom, Placement};
use crate::{Pending, View, back_off, victim};

pub enum Step {
    Change(Change),
    Pending(Pending),
    Nothing,
}

/// A deployment's live replicas.
struct Roll<'a> {
    view: View<'a>,
    deployment: &'a Deployment,
    live: Vec<&'a Replica>,
    current: Vec<&'a Replica>,
    /// With an earlier spec, on a draining host, or displaced.
    outdated: Vec<&'a Replica>,
    /// Those that have lost a device.
    displaced: Vec<&'a Replica>,
}

/// Outdated replicas go one at a time, each after its replacement is ready.
pub fn next_step<'a>(view: View<'a>, key: &Key, deployment: &'a Deployment) -> Step {
    let roll = Roll::of(view, deployment);
    if let Some(change) = roll.drop_useless() {
        return Step::Change(change);
    }
    let (live, desired) = (roll.live.len(), deployment.desired as usize);
    let warming = roll.current.iter().filter(|each| !view.is_ready(each)).count();
    let replacement_starting = !roll.outdated.is_empty() && warming > 0;
    if live > desired + usize::from(replacement_starting) {
        return roll.shrink(live - desired, warming);
    }
    if live < desired || (!roll.outdated.is_empty() && warming == 0 && roll.none_draining()) {
        return roll.grow(key);
    }
    roll.rescue_stranded()
}

/// Whether the deployment still needs room for a replica.
pub fn is_short<'a>(view: View<'a>, deployment: &'a Deployment) -> bool {
    let Roll { current, .. } = Roll::of(view, deployment);
    current.len() < deployment.desired as usize
}

fn stop(replica: &Replica, reason: impl Into<String>) -> Change {
    Change::Stop { replica: replica.id.clone(), reason: reason.into() }
}

impl<'a> Roll<'a> {
    fn of(view: View<'a>, deployment: &'a Deployment) -> Self {
        let live: Vec<_> = view.live(deployment).collect();
        let is_displaced = |replica: &&Replica| lost_device(view, replica).is_some();
        let (current, outdated): (Vec<_>, Vec<_>) = live.iter().copied().partition(|replica| {
            replica.template == deployment.version.template
                && view.state.hosts[&replica.host].mode != HostMode::Draining
                && !is_displaced(replica)
        });
        let displaced = outdated.iter().copied().filter(is_displaced).collect();
        Self { view, deployment, live, current, outdated, displaced }
    }

    fn none_draining(&self) -> bool {
        self.live.len() == self.view.present(self.deployment).count()
    }

    fn condition(&self, replica: &Replica) -> Option<&'a Condition> {
        Some(&self.view.report(replica)?.life.condition)
    }

    /// Those that do not serve and never will need not wait for a replacement.
    fn drop_useless(&self) -> Option<Change> {
        let unprepared = || self.live.iter().find_map(|it| back_off::retreat(self.view, it));
        let down = || {
            let is_down = |it: &&&Replica| {
                it.stage == Stage::Starting
                    || self.condition(it).is_some_and(|condition| *condition != Condition::Ready)
            };
            let replica = self.displaced.iter().find(is_down)?;
            Some(stop(replica, lost_device(self.view, replica)?))
        };
        let superseded = || {
            let replica = self.outdated.iter().find(|it| it.stage == Stage::Starting)?;
            Some(stop(replica, "superseded before it was ready"))
        };
        down().or_else(unprepared).or_else(superseded)
    }

    fn shrink(&self, excess: usize, warming: usize) -> Step {
        let (candidates, reason) = if self.outdated.is_empty() || warming > 1 {
            (&self.current, "more replicas than are needed")
        } else if self.displaced.is_empty() {
            (&self.outdated, "its replacement is ready")
        } else {
            (&self.displaced, "it has lost a GPU, and its replacement is ready")
        };
        let spread = self.deployment.version.settings.spread;
        let victim = victim::choose(self.view, spread, candidates, &self.live, excess);
        victim.map_or(Step::Nothing, |victim| Step::Change(stop(victim, reason)))
    }

    fn grow(&self, key: &Key) -> Step {
        // Spread among current replicas only, since they are the ones that will remain.
        let NoRoom { reason, backing_off, .. } =
            match placement::place(self.view, key, self.deployment, &self.current) {
                Ok(Placement { host, booking, reason }) => {
                    let replica = self.view.state.next_replica_id(key);
                    return Step::Change(Change::Place { replica, host, booking, reason });
                }
                Err(no_room) => no_room,
            };
        if let Some(change) = self.make_room() {
            return Step::Change(change);
        }
        let missing = self.deployment.desired - self.live.len() as u32;
        let lost =
            self.displaced.first().and_then(|it| Some((&it.id, lost_device(self.view, it)?)));
        let reason = match lost {
            _ if missing > 0 => reason,
            Some((id, why)) => format!("replica {id} is to move, since {why}, and {reason}"),
            None if backing_off => reason,
            None => format!(
                "a replacement starts before the old replica stops, and {reason}; \
                 add room, or delete the deployment and apply it again"
            ),
        };
        Step::Pending(Pending { count: missing.max(1), reason, backing_off })
    }

    /// Stops an outdated replica before its replacement has started.
    fn make_room(&self) -> Option<Change> {
        use Condition::{BackingOff, Broken, Unhealthy};

        if !self.none_draining() {
            return None;
        }
        let serves_nothing = |it: &&&Replica| {
            matches!(self.condition(it), Some(Unhealthy | BackingOff | Broken))
                || evacuation::is_stranded(self.view, it)
        };
        if let Some(idle) = self.outdated.iter().find(serves_nothing) {
            return Some(stop(idle, "it serves nothing, and its replacement needs the room"));
        }
        let displaced = evacuation::movable(self.view, self.displaced.clone(), &self.current)?;
        Some(stop(displaced, "it has lost a GPU, and its replacement needs what else it holds"))
    }

    /// A stranded replica keeps its place for as long as there is no other.
    fn rescue_stranded(&self) -> Step {
        let live = self.live.iter().copied();
        let stranded: Vec<_> = live.filter(|it| evacuation::is_stranded(self.view, it)).collect();
        let Some(first) = stranded.first() else { return Step::Nothing };
        match evacuation::movable(self.view, stranded.iter().copied(), &self.current) {
            Some(replica) => Step::Change(stop(
                replica,
                "its device is not on offer, and there is room elsewhere",
            )),
            None => Step::Pending(Pending {
                count: stranded.len() as u32,
                reason: format!(
                    "replica {} waits for a device that is not on offer, and no other is free",
                    first.id
                ),
                backing_off: false,
            }),
        }
    }
}
