//! Remembers a host's cards, so that one which stops answering is reported instead of forgotten.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_model::hardware::{DeviceId, Gpu};
use berth_model::units::count_of;

use crate::ledger::Ledger;
use crate::quarantine::Cause;
use crate::survey::{Refusal, Survey};

const NO_ACCESS: &str = "the agent cannot reach this card, which may be sound: check its access to \
     /dev/nvidia*, then restart it";
const SET_ASIDE: &str = "it kept the driver waiting, so it is asked only now and then: look for Xid \
     and NVRM in `dmesg`";
/// For how long a card may give errors that name no cause, while others answer.
pub const ERRING_LIMIT: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Roster {
    /// In the order first seen.
    gpus: Vec<Gpu>,
    absences: BTreeMap<DeviceId, (Instant, Absence)>,
    /// As of the last survey.
    refusals: Vec<Absence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Absence {
    Denied,
    Erring,
    Gone,
}

impl Absence {
    fn of(refusal: &Refusal) -> Self {
        match refusal {
            Refusal::NoPermission => Self::Denied,
            Refusal::Lost | Refusal::NeedsReset => Self::Gone,
            Refusal::InUse | Refusal::NoRoom | Refusal::Other(_) => Self::Erring,
        }
    }

    /// A refusal names no card, so a card is matched with the kind that came when it went.
    fn explain(earlier: Option<Self>, before: &[Self], now: &[Self]) -> Self {
        let count = |kind, among: &[Self]| among.iter().filter(|it| **it == kind).count();
        let lasting = earlier.filter(|kind| *kind != Self::Gone && now.contains(kind));
        let mut kinds = [Self::Denied, Self::Erring].into_iter();
        let new = kinds.find(|kind| count(*kind, now) > count(*kind, before));
        lasting.or(new).unwrap_or(Self::Gone)
    }
}

impl Roster {
    /// Starts with the cards in quarantine, which may never answer.
    pub fn new(ledger: &Ledger) -> Self {
        let cards = ledger.cards.iter().filter_map(|(uuid, entry)| {
            Some(Gpu::new(uuid.clone(), entry.quarantine.as_ref()?.kind.clone(), None))
        });
        Self { gpus: cards.collect(), ..Self::default() }
    }

    pub fn get(&self, uuid: &DeviceId) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.uuid == *uuid)
    }

    pub fn forget(&mut self, uuid: &DeviceId) {
        self.gpus.retain(|gpu| gpu.uuid != *uuid);
    }

    pub fn update(&mut self, mut gpu: Gpu) {
        let earlier = self.gpus.iter_mut().find(|earlier| earlier.uuid == gpu.uuid);
        if let Some(earlier) = &earlier {
            fill_gaps(&mut gpu, earlier);
        }
        if let Some(mig) = &mut gpu.mig {
            mig.partitions.sort_by_key(|part| (part.start, part.uuid.clone()));
        }
        match earlier {
            Some(earlier) => *earlier = gpu,
            None => self.gpus.push(gpu),
        }
    }

    /// Faults the cards that the survey lacks. Returns the trouble that no known card explains.
    pub fn call_roll(
        &mut self,
        survey: &Survey,
        ledger: &mut Ledger,
        now: Instant,
    ) -> Option<String> {
        let Survey { cards, unreadable, skipped, .. } = survey;
        // Cards fail one at a time. When all go at once, the cause is the host's.
        let all_vanished = cards.is_empty() && unreadable.is_empty() && skipped.is_empty();
        let is_hosts_fault = all_vanished && self.gpus.len() > 1;
        let before =
            std::mem::replace(&mut self.refusals, unreadable.iter().map(Absence::of).collect());
        let absences = std::mem::take(&mut self.absences);
        for gpu in &mut self.gpus {
            if skipped.contains(&gpu.uuid) {
                gpu.fault = Some(SET_ASIDE.into());
            } else if !cards.iter().any(|card| card.device.uuid == gpu.uuid) {
                gpu.fault = Some(NO_ACCESS.into());
                let (since, earlier) = absences.get(&gpu.uuid).copied().unzip();
                let absence = Absence::explain(earlier, &before, &self.refusals);
                // An error is the card's own only for as long as others answer.
                let since = since.filter(|_| !cards.is_empty()).unwrap_or(now);
                self.absences.insert(gpu.uuid.clone(), (since, absence));
                let is_lost = match absence {
                    Absence::Denied => false,
                    Absence::Erring => now >= since + ERRING_LIMIT,
                    Absence::Gone => !is_hosts_fault,
                };
                if is_lost {
                    ledger.entry(&gpu.uuid).condemn(&gpu.kind, Cause::Lost);
                }
            }
        }
        let never_seen = unreadable.len().saturating_sub(self.absences.len())
            + skipped.iter().filter(|card| self.get(card).is_none()).count();
        (never_seen > 0).then(|| {
            format!("the NVIDIA driver lists {} that it cannot read", count_of(never_seen, "GPU"))
        })
    }

    pub fn gpus(&self, ledger: &Ledger) -> Vec<Gpu> {
        let mut gpus = self.gpus.clone();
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
