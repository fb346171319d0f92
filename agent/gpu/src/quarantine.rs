//! When a card is itself at fault, and what shows that it no longer is.

use std::fmt;

use berth_model::hardware::GpuType;
use serde::{Deserialize, Serialize};

use crate::ledger::Entry;
use crate::survey::Card;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quarantine {
    /// For listing a card that has not answered since the agent started.
    pub kind: GpuType,
    cause: Cause,
    /// The driver has asked for a reset, so its ceasing to ask shows that there was one.
    advised: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Lost,
    Advice,
    ResetXid(u64),
    HardwareXid(u64),
}

impl Cause {
    /// A graver cause takes more to clear.
    fn gravity(self) -> u8 {
        match self {
            Self::Lost => 0,
            Self::Advice => 1,
            Self::ResetXid(_) => 2,
            Self::HardwareXid(_) => 3,
        }
    }
}

impl Quarantine {
    pub fn xid(&self) -> Option<u64> {
        match self.cause {
            Cause::ResetXid(code) | Cause::HardwareXid(code) => Some(code),
            Cause::Lost | Cause::Advice => None,
        }
    }

    pub fn ends_at_reboot(&self) -> bool {
        matches!(self.cause, Cause::Advice | Cause::ResetXid(_))
    }
}

impl fmt::Display for Quarantine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const CLEAR: &str = "then run `berth gpus clear` with its UUID";
        match self.cause {
            Cause::Lost => f.write_str("the NVIDIA driver no longer answers for this card"),
            Cause::Advice => f.write_str("the NVIDIA driver asks for a reset of this card"),
            Cause::ResetXid(code) => write!(f, "XID {code}: reboot, or reset the card and {CLEAR}"),
            Cause::HardwareXid(code) => write!(f, "XID {code}: check the hardware, {CLEAR}"),
        }
    }
}

impl Entry {
    /// One failure brings a burst of errors, of which the first says most.
    pub fn condemn(&mut self, kind: &GpuType, cause: Cause) {
        if self.quarantine.as_ref().is_none_or(|held| held.cause.gravity() < cause.gravity()) {
            self.quarantine = Some(Quarantine { kind: kind.clone(), cause, advised: false });
        }
    }

    /// Returns whether the order is new.
    pub fn obey_clearing(&mut self, order: u64) -> bool {
        let is_new = std::mem::replace(&mut self.cleared, order) != order;
        self.quarantine.take_if(|_| is_new);
        is_new
    }

    /// Weighs what a card that answers says of itself.
    pub fn examine(&mut self, card: &Card) {
        self.quarantine.take_if(|held| {
            let was_reset = held.advised && card.needs_reset == Some(false);
            held.cause == Cause::Lost || (was_reset && held.ends_at_reboot())
        });
        if card.needs_reset == Some(true) {
            self.condemn(&card.kind, Cause::Advice);
            self.quarantine.iter_mut().for_each(|held| held.advised = true);
        }
    }
}
