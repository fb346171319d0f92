//! Averages readings between reports, and tells when they have gone stale.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_model::hardware::DeviceId;
use berth_model::units::Load;

use crate::Readings;

/// Once a read has taken this long, the one before it no longer describes the present.
const STALE_AFTER: Duration = Duration::from_secs(2);
/// Longer than a busy driver takes; shorter than one firmware timeout (45 s).
pub const HUNG_AFTER: Duration = Duration::from_secs(10);
/// A change of MIG mode may reset the card.
pub const CHANGE_HUNG_AFTER: Duration = Duration::from_secs(40);
pub const HUNG: &str = "the NVIDIA driver has stopped answering";

#[derive(Debug, Default)]
pub struct Samples {
    latest: Readings,
    duties: BTreeMap<DeviceId, Mean>,
    /// When the driver was asked, and how long it may take.
    call: Option<(Instant, Duration)>,
}

#[derive(Debug, Default)]
struct Mean {
    sum: u64,
    count: u64,
}

impl Samples {
    pub fn begin_call(&mut self, now: Instant, limit: Duration) {
        self.call = Some((now, limit));
    }

    pub fn is_hung(&self, now: Instant) -> bool {
        self.call.is_some_and(|(since, limit)| now >= since + limit)
    }

    pub fn finish_read(&mut self, readings: Readings) {
        for (device, usage) in &readings.usage {
            if let Some(duty) = usage.duty {
                let mean = self.duties.entry(device.clone()).or_default();
                mean.sum += u64::from(duty.0);
                mean.count += 1;
            }
        }
        self.latest = readings;
        self.call = None;
    }

    pub fn latest(&self, now: Instant) -> Readings {
        let mut readings = self.latest.clone();
        if self.is_hung(now) {
            readings.fail_driver(HUNG.into());
        } else if self.call.is_some_and(|(since, _)| now >= since + STALE_AFTER) {
            readings.forget_use();
        }
        readings
    }

    pub fn take(&mut self, now: Instant) -> Readings {
        let mut readings = self.latest(now);
        for (device, mean) in std::mem::take(&mut self.duties) {
            if let Some(usage) = readings.usage.get_mut(&device) {
                usage.duty = Some(Load((mean.sum / mean.count) as u32));
            }
        }
        readings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Steward;
    use crate::sim::{Machine, SimulatedGpus};

    fn at(percent: u32) -> Readings {
        let machine = Machine::of("l4", 1).with_load(0, Load::percent(percent));
        Steward::observing(SimulatedGpus::from(machine)).read()
    }

    #[test]
    fn duty_is_the_mean_since_the_last_take_or_else_the_latest() {
        let mut samples = Samples::default();
        // The last but one is out of range, and counts neither as itself nor as zero.
        for percent in [100, 80, 4000, 0] {
            samples.finish_read(at(percent));
        }
        assert_eq!(samples.take(Instant::now()), at(60));
        assert_eq!(samples.take(Instant::now()), at(0));
    }

    #[test]
    fn a_stuck_read_makes_use_unknown_and_then_faults_every_card() {
        let (mut samples, start) = (Samples::default(), Instant::now());
        samples.finish_read(at(50));
        samples.begin_call(start, HUNG_AFTER);
        assert_eq!(samples.take(start + STALE_AFTER / 2), at(50));
        assert_eq!(samples.take(start + STALE_AFTER), Readings { usage: [].into(), ..at(50) });
        let hung = samples.take(start + HUNG_AFTER);
        assert_eq!(hung.driver_fault.as_deref(), Some(HUNG));
        assert_eq!(hung.gpus[0].fault, hung.driver_fault);
        assert!(!hung.gpus[0].quarantined);
        samples.finish_read(at(20));
        assert_eq!(samples.take(start + HUNG_AFTER * 2), at(20));
    }
}
