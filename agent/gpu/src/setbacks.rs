//! The changes that one card has refused, each held back for a while.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::survey::{Change, MigState, Refusal};

pub const INSTANCE_PAUSE: Duration = Duration::from_secs(5);
/// Each try may reset the card.
pub const MODE_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Setbacks {
    refused: BTreeMap<Change, (Instant, Refusal)>,
    /// Accepted by the driver, but not yet read back.
    unconfirmed: Option<Change>,
    /// The mode has been on since the agent started, so switching it on would teach nothing new.
    pub has_seen_mode_on: bool,
}

impl Setbacks {
    pub fn note(&mut self, change: Change, outcome: Result<(), Refusal>, now: Instant) {
        match outcome {
            Ok(()) => self.unconfirmed = Some(change),
            Err(refusal) => drop(self.refused.insert(change, (now, refusal))),
        }
    }

    /// Forgets the refusals that the card's state has overtaken.
    pub fn read_back(&mut self, mig: &MigState, now: Instant) {
        self.has_seen_mode_on |= mig.on;
        if let Some(change) = self.unconfirmed.take().filter(|change| !is_done(*change, mig)) {
            let refusal = Refusal::Other("the driver accepted that, but nothing changed".into());
            self.refused.insert(change, (now, refusal));
        }
        self.refused.retain(|change, _| !is_done(*change, mig));
    }

    pub fn is_paused(&self, change: Change, now: Instant) -> bool {
        let pause = if matches!(change, Change::SetMode(_)) { MODE_PAUSE } else { INSTANCE_PAUSE };
        self.refused.get(&change).is_some_and(|(at, _)| now < *at + pause)
    }

    /// However long ago.
    pub fn refusal_of(&self, change: Change) -> Option<&Refusal> {
        self.refused.get(&change).map(|(_, refusal)| refusal)
    }

    pub fn lacks_permission(&self) -> bool {
        self.refused.values().any(|(_, refusal)| *refusal == Refusal::NoPermission)
    }

    /// Why the first of `changes` that is being held back failed.
    pub fn explain(&self, changes: &[Change], now: Instant) -> Option<String> {
        let change = changes.iter().find(|change| self.is_paused(**change, now))?;
        self.describe(*change)
    }

    /// Why `change` failed, however long ago.
    pub fn describe(&self, change: Change) -> Option<String> {
        Some(match (change, self.refusal_of(change)?) {
            (Change::SetMode(_), why @ (Refusal::InUse | Refusal::NeedsReset)) => format!(
                "reset needed: cannot {change}: {why}; stop whatever else has the card open, or \
                 set the mode with `nvidia-smi -mig` and reboot"
            ),
            (_, why) => format!("cannot {change}: {why}"),
        })
    }
}

fn is_done(change: Change, mig: &MigState) -> bool {
    let at = |place| mig.instances.iter().find(|instance| instance.place == Some(place));
    match change {
        Change::SetMode(on) => mig.on == on && mig.pending == on,
        Change::Create(place) => at(place).is_some(),
        Change::AddCompute(place) => at(place).is_some_and(|it| it.device().is_some()),
        Change::Destroy(place) => at(place).is_none(),
    }
}
