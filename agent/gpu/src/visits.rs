//! The processes that are no replica's, followed from one survey to the next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_model::hardware::DeviceId;

use crate::occupancy::{Census, GRACE};

/// A process that raises an XID is often gone by the time that the XID is read.
pub const SUSPECT_FOR: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Visits {
    /// By device and pid: when it came.
    arrivals: BTreeMap<DeviceId, BTreeMap<u32, Instant>>,
    /// When each device last had one. A card's include those on its partitions.
    latest: BTreeMap<DeviceId, Instant>,
}

impl Visits {
    pub fn observe(&mut self, card: &DeviceId, census: &Census, now: Instant) {
        let device = &census.device.uuid;
        let earlier = self.arrivals.remove(device).unwrap_or_default();
        if census.unowned.is_empty() {
            return;
        }
        let arrivals = census.unowned.iter().filter_map(|process| {
            let since = earlier.get(&process.pid).copied().unwrap_or(now);
            // One that may yet turn out to be a replica's has not begun to count.
            (census.is_sure() || now >= since + GRACE).then_some((process.pid, since))
        });
        self.arrivals.insert(device.clone(), arrivals.collect());
        self.latest.extend([card, device].map(|uuid| (uuid.clone(), now)));
    }

    /// For longer than a replica's own process takes to leave.
    pub fn has_stayed(&self, device: &DeviceId, pid: u32, now: Instant) -> bool {
        let since = self.arrivals.get(device).and_then(|pids| pids.get(&pid));
        since.is_some_and(|since| now >= *since + GRACE)
    }

    pub fn was_visited(&self, device: &DeviceId) -> bool {
        self.latest.contains_key(device)
    }

    /// Last in a survey, so that the next one knows of this one's visitors however late it comes.
    pub fn expire(&mut self, now: Instant) {
        self.latest.retain(|_, at| now < *at + SUSPECT_FOR);
        self.arrivals.retain(|device, _| self.latest.contains_key(device));
    }
}
