//! What the agent must remember about its cards, because no driver will tell it again.

use std::collections::BTreeMap;

use berth_model::hardware::{DeviceId, Slice};
use serde::{Deserialize, Serialize};

use crate::quarantine::Quarantine;
use crate::survey::{Change, Compute, Instance, MigState, Place, Profile};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    boot: String,
    pub(crate) cards: BTreeMap<DeviceId, Entry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// As last read, since a driver need not give them while MIG mode is off.
    pub profiles: Vec<Profile>,
    /// berth was the last to set the mode, and no operator has made a partition since.
    pub owns_mode: bool,
    /// The last change of mode took a reset, so the next is not made just to tidy up.
    pub switch_needs_reset: bool,
    pub slices: BTreeMap<Place, Made>,
    pub quarantine: Option<Quarantine>,
    /// The operator's last order to clear it.
    pub cleared: u64,
}

/// Both are unknown between recording the intent and reading the result back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Made {
    id: Option<u32>,
    uuid: Option<DeviceId>,
}

impl Made {
    fn could_be(&self, instance: &Instance) -> bool {
        let same_compute = match &instance.compute {
            Compute::Missing => true,
            Compute::Whole(device) => self.uuid.as_ref().is_none_or(|uuid| *uuid == device.uuid),
            Compute::Split => false,
        };
        same_compute && self.id.is_none_or(|id| id == instance.id)
    }
}

impl Ledger {
    /// No partition outlasts a reboot, so one that is there now is another's, however alike.
    pub(crate) fn enter_boot(&mut self, boot: &str) {
        if self.boot != boot {
            for entry in self.cards.values_mut() {
                entry.slices.clear();
                entry.quarantine.take_if(|quarantine| quarantine.ends_at_reboot());
            }
        }
        self.boot = boot.into();
    }

    pub(crate) fn entry(&mut self, card: &DeviceId) -> &mut Entry {
        self.cards.entry(card.clone()).or_default()
    }
}

impl Entry {
    pub fn place_of(&self, slice: &Slice) -> Option<Place> {
        let profile = self.profiles.iter().find(|profile| profile.shape.allows(slice))?;
        Some(Place { profile_id: profile.id, start: slice.start, size: slice.size })
    }

    pub fn owns(&self, instance: &Instance) -> bool {
        instance.place.is_some_and(|place| self.slices.contains_key(&place))
    }

    /// Brings the entry into line with the card. Returns the places whose device has gone.
    pub fn read_back(&mut self, mig: &MigState) -> Vec<Place> {
        let mut gone = Vec::new();
        if !mig.privileged {
            return gone;
        }
        if !mig.profiles.is_empty() {
            self.profiles.clone_from(&mig.profiles);
        }
        self.slices.retain(|place, made| {
            let mut instances = mig.instances.iter();
            let found = instances.find(|it| it.place == Some(*place) && made.could_be(it));
            let uuid = found.and_then(Instance::device).map(|device| device.uuid.clone());
            gone.extend((made.uuid.is_some() && uuid.is_none()).then_some(*place));
            *made = Made { id: found.map(|instance| instance.id), uuid };
            found.is_some()
        });
        self.owns_mode &= (mig.on || mig.pending) && mig.instances.iter().all(|it| self.owns(it));
        self.switch_needs_reset |= self.owns_mode && mig.on != mig.pending;
        gone
    }

    /// To be on disk before the driver is asked.
    pub fn intend(&mut self, change: Change) {
        match change {
            Change::SetMode(_) => self.owns_mode = true,
            Change::Create(place) => drop(self.slices.insert(place, Made::default())),
            Change::AddCompute(_) | Change::Destroy(_) => {}
        }
    }

    /// `was_on` is the MIG mode before the change.
    pub fn conclude(&mut self, change: Change, succeeded: bool, was_on: bool) {
        match (change, succeeded) {
            // Calling a switch off shows nothing about the next one.
            (Change::SetMode(on), true) if on != was_on => self.switch_needs_reset = false,
            // After a refusal, whatever is in that place is someone else's.
            (Change::Create(place), false) | (Change::Destroy(place), true) => {
                self.slices.remove(&place);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_model::hardware::Shape;
    use berth_model::units::Memory;
    use berth_wire::codec;

    use super::*;
    use crate::quarantine::Cause;

    #[test]
    fn version_1_keeps_its_bytes() {
        let profile = "1g.5gb".parse().unwrap();
        let shape = Shape { profile, memory: Memory(2), size: 3, starts: vec![4], most: 5 };
        let made = Made { id: Some(9), uuid: Some(DeviceId("MIG-1".into())) };
        let mut entry = Entry {
            profiles: vec![Profile { id: 1, shape }],
            owns_mode: true,
            switch_needs_reset: false,
            slices: [(Place { profile_id: 6, start: 7, size: 8 }, made)].into(),
            quarantine: None,
            cleared: 10,
        };
        entry.condemn(&"l4".parse().unwrap(), Cause::ResetXid(11));
        let ledger = Ledger { boot: "b".into(), cards: [(DeviceId("GPU-1".into()), entry)].into() };
        let causes = [Cause::Lost, Cause::Advice, Cause::HardwareXid(12)];
        let stored = b"\x01b\x01\x05GPU-1\x01\x01\x061g.5gb\x02\x03\x01\x04\x05\x01\x00\
            \x01\x06\x07\x08\x01\x09\x01\x05MIG-1\x01\x02l4\x02\x0b\x00\x0a\x00\x01\x03\x0c";
        assert_eq!(codec::encode(&(ledger, causes)), stored);
    }
}
