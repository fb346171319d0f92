//! Decides which replicas to launch and stop. It takes events and the time, and returns effects.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_model::assignment::Assignments;
use berth_model::hardware::{Booking, Inventory};
use berth_model::ids::{ReplicaId, Stamp};
use berth_model::report::{
    Condition, Failure, HostReport, HostUse, Life, ReplicaReport, ReplicaUse,
};
use berth_model::spec::Template;
use berth_model::units::Timestamp;

/// Between launches of one replica, should its supervisor keep dying.
const RELAUNCH_PAUSE: Duration = Duration::from_secs(1);

/// Between tries to prepare one, while no scheduler moves it.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub enum Event {
    /// These are on disk. Ones that are not newer are ignored.
    Assigned(Assignments),
    Inventory(Inventory),
    Status(ReplicaId, Life),
    /// No process of the replica is left. The failure is that of its launch.
    Exited(ReplicaId, Option<Failure>),
    /// Its devices, image or files could not be had, so it was never started.
    Unprepared(ReplicaId, Failure),
    /// Launch nothing more, because the host is going down.
    Closing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Launch(ReplicaId, Booking, Box<Template>),
    Drain(ReplicaId),
    /// Delete its logs and files.
    Forget(ReplicaId),
}

#[derive(Clone, Debug, Default)]
struct Local {
    life: Life,
    presence: Presence,
    next_launch: Timestamp,
    setbacks: u32,
    /// Its latest setback has yet to delay `next_launch`.
    set_back: bool,
    /// Adopted, and its supervisor has yet to say how it is doing.
    unheard: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Presence {
    /// It may have processes, so its booking is in use.
    Running { booking: Booking, draining: bool },
    #[default]
    Absent,
}

#[derive(Clone, Debug)]
pub struct Reconciler {
    inventory: Inventory,
    assigned: Assignments,
    local: BTreeMap<ReplicaId, Local>,
    closing: bool,
}

impl Reconciler {
    /// `launched` are the replicas that an earlier agent recorded. Each counts as running until it
    /// is reported to have exited.
    pub fn new(
        inventory: Inventory,
        assigned: Assignments,
        launched: impl IntoIterator<Item = (ReplicaId, Booking)>,
    ) -> Self {
        let adopt = |(id, booking)| {
            let presence = Presence::Running { booking, draining: false };
            (id, Local { presence, unheard: true, ..Local::default() })
        };
        Self {
            inventory,
            assigned,
            local: launched.into_iter().map(adopt).collect(),
            closing: false,
        }
    }

    pub fn stamp(&self) -> Stamp {
        self.assigned.stamp
    }

    pub fn assigned(&self) -> &Assignments {
        &self.assigned
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    pub fn life(&self, replica: &ReplicaId) -> Option<&Life> {
        self.local.get(replica).filter(|local| !local.unheard).map(|local| &local.life)
    }

    /// The replicas that may have processes.
    pub fn running(&self) -> impl Iterator<Item = (&ReplicaId, &Booking)> {
        self.local.iter().filter_map(|(id, local)| match &local.presence {
            Presence::Running { booking, .. } => Some((id, booking)),
            Presence::Absent => None,
        })
    }

    /// Returns whether the schedulers should hear of it at once.
    pub fn handle(&mut self, event: Event) -> bool {
        match event {
            Event::Assigned(newer) if newer.stamp > self.assigned.stamp => self.assigned = newer,
            Event::Inventory(changed) if changed != self.inventory => self.inventory = changed,
            Event::Status(id, life) => match self.local.get_mut(&id) {
                Some(local) if local.unheard || local.life != life => {
                    (local.life, local.unheard) = (life, false)
                }
                _ => return false,
            },
            Event::Exited(id, failure) => {
                let Some(local) = self.local.get_mut(&id) else { return false };
                (local.presence, local.unheard) = (Presence::Absent, false);
                local.life = Life {
                    condition: if failure.is_some() {
                        Condition::Broken
                    } else {
                        Condition::BackingOff
                    },
                    last_failure: failure,
                    ..Life::default()
                };
            }
            Event::Unprepared(id, failure) => {
                let Some(local) = self.local.get_mut(&id) else { return false };
                (local.presence, local.set_back) = (Presence::Absent, true);
                local.setbacks += 1;
                local.life = Life {
                    condition: Condition::Unprepared,
                    last_failure: Some(failure),
                    ..Life::default()
                };
            }
            Event::Closing => self.closing = true,
            Event::Assigned(_) | Event::Inventory(_) => return false,
        }
        true
    }

    /// Call after events, and once a second.
    pub fn converge(&mut self, now: Timestamp) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.local.retain(|id, local| {
            if !stops(&self.assigned, id) {
                return true;
            }
            let Presence::Running { draining, .. } = &mut local.presence else {
                effects.push(Effect::Forget(id.clone()));
                return false;
            };
            if !std::mem::replace(draining, true) {
                effects.push(Effect::Drain(id.clone()));
            }
            true
        });
        if !self.closing {
            self.launch_what_fits(now, &mut effects);
        }
        effects
    }

    fn launch_what_fits(&mut self, now: Timestamp, effects: &mut Vec<Effect>) {
        let mut in_use = Booking::default();
        self.running().for_each(|(_, booking)| in_use.add(booking));
        for (id, assignment) in &self.assigned.replicas {
            let local = self.local.entry(id.clone()).or_default();
            if std::mem::take(&mut local.set_back) {
                local.next_launch =
                    now + (RELAUNCH_PAUSE * (1 << local.setbacks.min(8))).min(LONGEST_PAUSE);
            }
            if local.presence != Presence::Absent || now < local.next_launch {
                continue;
            }
            let booking = &assignment.booking;
            match (assignment.template(), booking.check_fit(&self.inventory, &in_use)) {
                (Err(unreadable), _) => {
                    local.life.condition = Condition::Broken;
                    local.life.last_failure = Some(Failure::without_log(unreadable));
                }
                (_, Err(shortage)) => {
                    local.life.condition = Condition::Waiting(shortage.to_string())
                }
                (Ok(template), Ok(())) => {
                    in_use.add(booking);
                    local.next_launch = now + RELAUNCH_PAUSE;
                    if local.life.condition != Condition::Broken {
                        local.life.condition = Condition::Starting;
                    }
                    local.presence =
                        Presence::Running { booking: booking.clone(), draining: false };
                    effects.push(Effect::Launch(id.clone(), booking.clone(), template.into()));
                }
            }
        }
    }

    pub fn report(&self, usage: HostUse, use_of: impl Fn(&ReplicaId) -> ReplicaUse) -> HostReport {
        // Calling an unheard replica unready would count its load as zero. One that is to stop is
        // listed all the same, since leaving it out would release its booking.
        let known = self.local.iter().filter(|(id, it)| !it.unheard || stops(&self.assigned, id));
        let replicas = known.map(|(id, local)| {
            let ready = local.life.condition == Condition::Ready;
            let usage = if ready { use_of(id) } else { ReplicaUse::default() };
            (
                id.clone(),
                ReplicaReport { life: local.life.clone(), usage, metrics: BTreeMap::new() },
            )
        });
        HostReport {
            inventory: self.inventory.clone(),
            stamp: self.assigned.stamp,
            usage,
            replicas: replicas.collect(),
            jobs: None,
        }
    }
}

/// An agent that has lost its assignments stops nothing until it hears them again.
fn stops(assigned: &Assignments, id: &ReplicaId) -> bool {
    assigned.stamp != Stamp::default() && !assigned.replicas.contains_key(id)
}

#[cfg(test)]
mod tests;
