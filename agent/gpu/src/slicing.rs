//! Decides how a card's partitions are to change next. No I/O.

use std::time::Instant;

use berth_model::hardware::{Geometry, Gpu, Part, Slice, Slicing};

use crate::demand::{Demand, Stage};
use crate::ledger::Entry;
use crate::setbacks::Setbacks;
use crate::survey::{Card, Change, Compute, Instance, MigState, Place};

const NEEDS_ROOT: &str = "managing MIG needs an agent that runs as root";
const RESET_NEEDED: &str = "reset needed: a change of MIG mode is pending; stop whatever else \
     has the card open, then reset it or reboot";

/// All that is known about one card that has MIG.
pub struct Situation<'a> {
    pub card: &'a Card,
    pub mig: &'a MigState,
    pub entry: &'a Entry,
    pub setbacks: &'a Setbacks,
    pub demand: &'a Demand,
    pub now: Instant,
}

impl Situation<'_> {
    pub fn slicing(&self) -> Slicing {
        let shapes: Vec<_> = self.entry.profiles.iter().map(|it| it.shape.clone()).collect();
        let compute_slices = shapes.iter().map(|shape| shape.profile.compute_slices()).max();
        let MigState { on, pending, .. } = *self.mig;
        let switch_on = (!on).then_some(Change::SetMode(true));
        Slicing::Blocked(if !self.mig.privileged || self.setbacks.lacks_permission() {
            NEEDS_ROOT.into()
        } else if on != pending && !(on && self.entry.owns_mode) {
            // A slice would call off berth's own switch to whole, so that one blocks nothing.
            RESET_NEEDED.into()
        } else if let Some(why) = self.refused_probe() {
            format!("{why} (restart the agent to try again)")
        } else if let Some(why) = self.setbacks.explain(switch_on.as_slice(), self.now) {
            why
        } else if !self.knows_every_place() {
            "it has a partition of a kind that berth does not know".into()
        } else if let Some(compute_slices) = compute_slices {
            return Slicing::Managed(Geometry { compute_slices, shapes });
        } else {
            "its MIG profiles cannot be read until it is idle".into()
        })
    }

    /// One at a time, since each is read back before the next. `gpu` is the card as offered.
    pub fn next_change(&self, gpu: &Gpu) -> Option<Change> {
        if !self.mig.privileged || self.setbacks.lacks_permission() || !self.knows_every_place() {
            return None;
        }
        let unused = self.mig.instances.iter().filter(|it| self.may_destroy(it));
        let mut changes: Vec<_> = unused.filter_map(|it| it.place).map(Change::Destroy).collect();
        changes.extend(self.mode_change(gpu));
        if gpu.fault.is_none() {
            changes.extend(self.slices_needed().filter_map(|slice| self.step_towards(slice)));
        }
        changes.into_iter().find(|change| !self.setbacks.is_paused(*change, self.now))
    }

    /// By a replica that is running, or only assigned.
    pub fn is_claimed(&self, place: Place) -> bool {
        let is_here = |slice| self.entry.place_of(slice) == Some(place);
        self.claims().any(|(_, part)| matches!(part, Part::Slice(slice) if is_here(slice)))
    }

    fn knows_every_place(&self) -> bool {
        self.mig.instances.iter().all(|instance| instance.place.is_some())
    }

    fn claims(&self) -> impl Iterator<Item = (Stage, &Part)> {
        self.demand.claims_on(&self.card.device.uuid).map(|(_, stage, part)| (stage, part))
    }

    fn needed(&self) -> impl Iterator<Item = &Part> {
        self.claims().filter(|(stage, _)| *stage != Stage::Assigned).map(|(_, part)| part)
    }

    fn slices_needed(&self) -> impl Iterator<Item = &Slice> {
        self.needed().filter_map(|part| match part {
            Part::Slice(slice) => Some(slice),
            _ => None,
        })
    }

    fn may_destroy(&self, instance: &Instance) -> bool {
        let is_free = instance.device().is_none_or(|device| device.processes.is_empty());
        let is_unclaimed = instance.place.is_some_and(|place| !self.is_claimed(place));
        self.entry.owns(instance) && is_free && is_unclaimed
    }

    /// Why the mode could not be turned on to learn the profiles. No replica needs that, so it is
    /// not tried again.
    fn refused_probe(&self) -> Option<String> {
        self.setbacks.describe(Change::SetMode(true)).filter(|_| self.entry.profiles.is_empty())
    }

    fn mode_wanted(&self) -> Option<bool> {
        let (MigState { on, pending, .. }, entry) = (self.mig, self.entry);
        if self.slices_needed().next().is_some() {
            Some(true)
        } else if self.needed().any(|part| matches!(part, Part::Whole | Part::Share(_))) {
            Some(false)
        } else if on != pending {
            // Left pending, it would take effect at some later reboot.
            let needs_mig = |part: &Part| matches!(part, Part::Slice(_) | Part::Partition(_));
            let is_wanted = self.claims().any(|(_, part)| needs_mig(part) == *pending);
            Some(if is_wanted { *pending } else { *on })
        } else if self.claims().next().is_some() {
            None
        } else if entry.profiles.is_empty() && !self.setbacks.has_seen_mode_on {
            // Only to learn them.
            self.refused_probe().is_none().then_some(true)
        } else {
            (entry.owns_mode && !entry.switch_needs_reset).then_some(false)
        }
    }

    fn mode_change(&self, gpu: &Gpu) -> Option<Change> {
        let MigState { on, pending, instances, .. } = self.mig;
        if on != pending && !self.entry.owns_mode {
            // An operator is in the middle of something.
            return None;
        }
        let wanted = self.mode_wanted()?;
        let is_idle =
            instances.is_empty() && self.card.device.processes.is_empty() && gpu.fault.is_none();
        let calls_off_a_switch = *on == wanted && *pending != wanted;
        (calls_off_a_switch || (*on != wanted && is_idle)).then_some(Change::SetMode(wanted))
    }

    fn step_towards(&self, slice: &Slice) -> Option<Change> {
        let place = self.entry.place_of(slice).filter(|_| self.mig.on)?;
        let overlaps = |it: &&Instance| it.place.is_some_and(|it| slice.overlaps(it.span()));
        let Some(there) = self.mig.instances.iter().find(overlaps) else {
            return Some(Change::Create(place));
        };
        let is_unfinished = there.place == Some(place) && there.compute == Compute::Missing;
        (is_unfinished && self.entry.owns(there)).then_some(Change::AddCompute(place))
    }
}
