//! Sums seconds up into the minutes of a deployment's load history.

use std::collections::VecDeque;

use berth_model::state::{Level, Minute};

use super::{Sample, Subject};

/// So that a new leader can commit what the last one did not.
const MINUTES_KEPT: usize = 15;
/// A minute with fewer known seconds is unknown.
const LEAST_SECONDS: u32 = 20;

#[derive(Clone, Debug, Default)]
pub struct Journal {
    number: u64,
    /// The sum and count of the known seconds, for each field of a [`Minute`].
    open: [(f64, u32); 5],
    closed: VecDeque<(u64, Minute)>,
}

impl Journal {
    pub fn record(&mut self, subject: &Subject, sample: &Sample) {
        let flow = Some(sample.flow).filter(|flow| flow.complete);
        let at_zero = (subject.desired == 0).then_some(0.0);
        let custom = (subject.scaling.utilization.metrics.iter())
            .filter_map(|(name, it)| Some(sample.custom.get(name)?.known()? / it.target.as_f64()));
        let second = [
            flow.map(|flow| flow.arrived),
            flow.map(|flow| flow.running),
            sample.cpu.known().or(at_zero),
            sample.gpu.known().or(at_zero),
            custom.reduce(f64::max).or(at_zero),
        ];
        for ((sum, count), value) in self.open.iter_mut().zip(second) {
            (*sum, *count) = (*sum + value.unwrap_or(0.0), *count + u32::from(value.is_some()));
        }
        // A sample describes the second before it, so it belongs to the minute that it ends.
        let ended = std::mem::replace(&mut self.number, subject.wall.minute());
        if ended != self.number {
            self.close(ended);
        }
    }

    fn close(&mut self, number: u64) {
        let mean =
            |(sum, count)| Level::of((count >= LEAST_SECONDS).then(|| sum / f64::from(count)));
        let [requests, running, cpu, gpu, custom] = std::mem::take(&mut self.open).map(mean);
        let minute = Minute { requests, running, cpu, gpu, custom };
        if minute != Minute::default() {
            self.closed.push_back((number, minute));
        }
        if self.closed.len() > MINUTES_KEPT {
            self.closed.pop_front();
        }
    }

    pub fn closed(&self) -> impl Iterator<Item = (u64, Minute)> {
        self.closed.iter().copied()
    }
}
