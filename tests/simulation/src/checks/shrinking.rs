//! Holds each decision to shrink against the true load, which no fault hides from the checker.

use std::collections::BTreeMap;

use berth_model::command::{Change, Decision};
use berth_model::hardware::Part;
use berth_model::ids::ReplicaId;
use berth_model::limits::SUSPECT_AFTER;
use berth_model::state::Deployment;
use berth_model::units::Load;

use super::{Check, Checks, verdict};
use crate::Happening;
use crate::clock::Millis;
use crate::workload::{SHARE_INTERVAL, TARGET_PERCENT, WINDOW};

/// A reading counts as current for a while, so the window rests on ones a little older than it.
const OLDEST_READING: Millis = (WINDOW.as_millis() + SUSPECT_AFTER.as_millis()) as Millis;

/// What each serving replica carried, from each time on. Those on lost hosts do not count.
pub type Loads = BTreeMap<Millis, BTreeMap<ReplicaId, Load>>;

impl Checks {
    pub fn load_shared(&mut self, now: Millis, loads: BTreeMap<ReplicaId, Load>) {
        self.loads.insert(now, loads);
    }

    /// Call before the decisions are applied.
    pub(super) fn decided(&mut self, at: Millis, decisions: &[Decision]) {
        for Decision { deployment: key, generation, changes } in decisions {
            let current = self.state().deployments.get(key).cloned();
            let Some(deployment) = current.filter(|it| it.generation == *generation) else {
                continue;
            };
            for change in changes {
                let happening = match change {
                    Change::Scale { desired, reason } if *desired < deployment.desired => {
                        let needed = self.surely_needed(&deployment, at);
                        let allowed = verdict!(
                            *desired >= needed,
                            "{key} shrank to {desired} while it needed {needed}: {reason}"
                        );
                        self.note(Check::Shrinking, allowed);
                        if *desired == 0 { Happening::ScaleToZero } else { Happening::ScaleDown }
                    }
                    Change::Scale { .. } if deployment.desired == 0 => Happening::Wake,
                    Change::Scale { .. } => Happening::ScaleUp,
                    Change::Place { .. } if self.has_lost_replica(&deployment) => {
                        Happening::Replacement
                    }
                    Change::Place { booking, .. } => {
                        match booking.claims.first().map(|it| &it.part) {
                            Some(Part::Share(_)) => Happening::SharePlaced,
                            Some(Part::Slice(_)) => Happening::SlicePlaced,
                            _ => continue,
                        }
                    }
                    Change::SetBack { .. } => Happening::Setback,
                    Change::Stop { replica, .. } if self.is_on_quarantined_card(replica) => {
                        Happening::Evacuation
                    }
                    Change::Release { .. } => Happening::Release,
                    Change::Fail(_) => Happening::FailedDeploy,
                    _ => continue,
                };
                self.tally.add(happening, 1);
            }
        }
    }

    fn is_on_quarantined_card(&self, id: &ReplicaId) -> bool {
        self.state().replicas.get(id).is_some_and(|replica| {
            let host = &self.state().hosts[&replica.host].inventory;
            replica
                .booking
                .claims
                .iter()
                .any(|it| host.gpu(&it.gpu).is_some_and(|gpu| gpu.quarantined))
        })
    }

    fn has_lost_replica(&self, deployment: &Deployment) -> bool {
        let state = self.state();
        state.replicas_of(deployment).any(|replica| state.hosts[&replica.host].lost)
    }

    /// Takes each replica at its lowest, so a sum below this must have left one out.
    fn surely_needed(&self, deployment: &Deployment, at: Millis) -> u32 {
        let rounds = self.loads.range(at.saturating_sub(OLDEST_READING + SHARE_INTERVAL)..=at);
        let lowest = |id| rounds.clone().map(|(_, loads)| loads.get(id)).min().flatten();
        let total: u32 = deployment.replicas.iter().filter_map(lowest).map(|load| load.0).sum();
        total.div_ceil(Load::percent(TARGET_PERCENT).0)
    }
}
