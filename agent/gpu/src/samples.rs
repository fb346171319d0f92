//! Averages readings between reports, and tells when they have gone stale.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_model::hardware::DeviceId;
use berth_model::units::Load;

use crate::Readings;

/// Once a read has taken this long, the one before it no longer describes the present.
const STALE_AFTER: Duration = Duration::from_secs(2);
/// Longer than a busy driver takes; shorter than one firmware timeout (45 s).
const HUNG_AFTER: Duration = Duration::from_secs(10);
const HUNG: &str = "the NVIDIA driver has stopped answering";

#[derive(Debug, Default)]
pub struct Samples {
    latest: Option<Readings>,
    duties: BTreeMap<DeviceId, Mean>,
    reading_since: Option<Instant>,
}

#[derive(Debug, Default)]
struct Mean {
    sum: u64,
    count: u64,
}

impl Samples {
    pub fn is_empty(&self) -> bool {
        self.latest.is_none()
    }

    pub fn begin_read(&mut self, now: Instant) {
        self.reading_since = Some(now);
    }

    pub fn finish_read(&mut self, readings: Readings) {
        for (device, usage) in &readings.usage {
            if let Some(duty) = usage.duty {
                let mean = self.duties.entry(device.clone()).or_default();
                mean.sum += u64::from(duty.0);
                mean.count += 1;
            }
        }
        self.latest = Some(readings);
        self.reading_since = None;
    }

    pub fn take(&mut self, now: Instant) -> Readings {
        let mut readings = self.latest.clone().unwrap_or_default();
        for (device, mean) in std::mem::take(&mut self.duties) {
            if let Some(usage) = readings.usage.get_mut(&device) {
                usage.duty = Some(Load((mean.sum / mean.count) as u32));
            }
        }
        let waited = self.reading_since.map_or(Duration::ZERO, |since| now.duration_since(since));
        if waited >= HUNG_AFTER {
            readings.fail_driver(HUNG.into());
        } else if waited >= STALE_AFTER {
            readings.usage.clear();
        }
        readings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::GpuSource;
    use crate::sim::{Machine, SimulatedGpus};

    fn at(percent: u32) -> Readings {
        SimulatedGpus::from(Machine::of("l4", 1).with_load(0, Load::percent(percent))).read()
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
        samples.begin_read(start);
        assert_eq!(samples.take(start + STALE_AFTER / 2), at(50));
        assert_eq!(samples.take(start + STALE_AFTER), Readings { usage: [].into(), ..at(50) });
        let hung = samples.take(start + HUNG_AFTER);
        assert_eq!(hung.driver_fault.as_deref(), Some(HUNG));
        assert_eq!(hung.gpus[0].fault, hung.driver_fault);
        samples.finish_read(at(20));
        assert_eq!(samples.take(start + HUNG_AFTER * 2), at(20));
    }
}
