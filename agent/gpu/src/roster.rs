//! Remembers a host's cards, so that one which stops answering is reported instead of forgotten.

use berth_model::hardware::{DeviceId, Gpu};
use berth_model::units::count_of;

use crate::ledger::Ledger;
use crate::quarantine::Cause;
use crate::survey::{Refusal, Survey};

const NO_ACCESS: &str = "the agent cannot reach this card, which may be sound: check its access to \
     /dev/nvidia*, then restart it";

/// In the order first seen.
#[derive(Debug, Default)]
pub struct Roster(Vec<Gpu>);

impl Roster {
    /// Starts with the cards in quarantine, which may never answer.
    pub fn new(ledger: &Ledger) -> Self {
        let cards = ledger.cards.iter().filter_map(|(uuid, entry)| {
            Some(Gpu::new(uuid.clone(), entry.quarantine.as_ref()?.kind.clone(), None))
        });
        Self(cards.collect())
    }

    pub fn get(&self, uuid: &DeviceId) -> Option<&Gpu> {
        self.0.iter().find(|gpu| gpu.uuid == *uuid)
    }

    pub fn forget(&mut self, uuid: &DeviceId) {
        self.0.retain(|gpu| gpu.uuid != *uuid);
    }

    pub fn update(&mut self, mut gpu: Gpu) {
        let earlier = self.0.iter_mut().find(|earlier| earlier.uuid == gpu.uuid);
        if let Some(earlier) = &earlier {
            fill_gaps(&mut gpu, earlier);
        }
        if let Some(mig) = &mut gpu.mig {
            mig.partitions.sort_by_key(|part| (part.start, part.uuid.clone()));
        }
        match earlier {
            Some(earlier) => *earlier = gpu,
            None => self.0.push(gpu),
        }
    }

    /// Faults the cards that the survey lacks. Returns the trouble that no known card explains.
    pub fn call_roll(&mut self, survey: &Survey, ledger: &mut Ledger) -> Option<String> {
        // Cards fail one at a time. When all go at once, the cause is the host's.
        let all_vanished = survey.cards.is_empty() && survey.unreadable.is_empty();
        let is_hardware = !(all_vanished && self.0.len() > 1)
            && survey.unreadable.iter().all(|refusal| *refusal == Refusal::Lost);
        let mut missing = 0;
        for gpu in &mut self.0 {
            if !survey.cards.iter().any(|card| card.device.uuid == gpu.uuid) {
                missing += 1;
                gpu.fault = Some(NO_ACCESS.into());
                if is_hardware {
                    ledger.entry(&gpu.uuid).condemn(&gpu.kind, Cause::Lost);
                }
            }
        }
        let never_seen = survey.unreadable.len().saturating_sub(missing);
        (never_seen > 0).then(|| {
            format!("the NVIDIA driver lists {} that it cannot read", count_of(never_seen, "GPU"))
        })
    }

    pub fn gpus(&self, ledger: &Ledger) -> Vec<Gpu> {
        let mut gpus = self.0.clone();
        for gpu in &mut gpus {
            let entry = ledger.cards.get(&gpu.uuid);
            if let Some(quarantine) = entry.and_then(|entry| entry.quarantine.as_ref()) {
                (gpu.fault, gpu.quarantined) = (Some(quarantine.to_string()), true);
            }
        }
        gpus
    }
}

/// Sizes, positions and links are fixed, so failing to read one again is no change.
fn fill_gaps(gpu: &mut Gpu, earlier: &Gpu) {
    gpu.memory = gpu.memory.or(earlier.memory);
    for (peer, link) in &earlier.links {
        gpu.links.entry(peer.clone()).or_insert(*link);
    }
    for part in gpu.mig.iter_mut().flat_map(|mig| &mut mig.partitions) {
        let mut before = earlier.partitions().iter();
        if let Some(old) = before.find(|old| old.uuid == part.uuid && old.profile == part.profile) {
            part.start = part.start.or(old.start);
            part.memory = part.memory.or(old.memory);
        }
    }
}
