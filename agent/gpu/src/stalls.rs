//! The cards that have kept a call waiting. Each is set aside for a while, since asking it again
//! holds up the readings of all the others.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_model::hardware::DeviceId;

/// Short, since a stall of the whole driver is laid on whichever card was being asked.
pub const FIRST_REST: Duration = Duration::from_secs(15);
pub const LONGEST_REST: Duration = Duration::from_secs(3600);
const GROWTH: u32 = 8;

/// When each card's last rest began, and its length.
#[derive(Debug, Default)]
pub struct Stalls(BTreeMap<DeviceId, (Instant, Duration)>);

impl Stalls {
    pub fn note(&mut self, card: DeviceId, now: Instant) {
        let recent = self.0.get(&card).filter(|(since, rest)| now < *since + *rest + LONGEST_REST);
        let rest = recent.map_or(FIRST_REST, |(_, rest)| (*rest * GROWTH).min(LONGEST_REST));
        self.0.insert(card, (now, rest));
    }

    pub fn forgive(&mut self, card: &DeviceId) {
        self.0.remove(card);
    }

    pub fn has_stalled(&self, card: &DeviceId) -> bool {
        self.0.contains_key(card)
    }

    pub fn resting(&self, now: Instant) -> impl Iterator<Item = &DeviceId> {
        self.0.iter().filter(move |(_, (since, rest))| now < *since + *rest).map(|(card, _)| card)
    }
}
