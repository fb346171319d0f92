//! Recent arrivals, as ticks, and the service rate that they needed.
//!
//! A request is on time if, over every span that ends with its arrival, the fleet could serve that
//! span's arrivals within the span plus the allowed wait. The least such rate is its *need*. It
//! covers noise, bursts and the backlog that they leave, and does not depend on what the fleet did.

use std::collections::VecDeque;

use crate::mean::Mean;

/// Memories of the moving averages, in ticks.
const MEMORIES: [f64; 6] = [1.0, 3.0, 12.0, 48.0, 192.0, 768.0];
/// Ticks that are kept: more than any forecast looks ahead.
const KEPT: usize = 64;
/// In ticks. The horizon keeps services shorter than this, unless they take hours.
const LONGEST_SERVICE: usize = 9;

/// The spans of time that a need depends on, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Patience {
    pub wait: f64,
    pub service: f64,
}

impl Patience {
    /// Free slots take in a burst at once, so no span counts as shorter than a request.
    fn need(self, requests: f64, span: f64) -> f64 {
        requests / (span + self.wait).max(self.service)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tick {
    /// Requests a second.
    pub rate: f64,
    /// The mean need of its requests, over spans of up to a tick or a service time.
    pub need: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    /// The length of a tick in seconds.
    step: usize,
    patience: Patience,
    /// Running totals of arrivals at the end of each second, newest first.
    totals: VecDeque<f64>,
    seconds_in_tick: usize,
    need_in_tick: f64,
    /// Newest first.
    ticks: VecDeque<Tick>,
    means: [Mean; 6],
}

impl Demand {
    /// Starts ticks of another length. The moving averages carry over.
    pub fn set_step(&mut self, step: usize) {
        *self = Self { step, means: self.means, totals: [0.0].into(), ..Self::default() };
    }

    /// Returns the tick that this second completes.
    pub fn add(&mut self, arrived: f64, patience: Patience) -> Option<Tick> {
        self.patience = patience;
        let longest = (patience.service as usize).clamp(self.step, LONGEST_SERVICE * self.step);
        self.totals.push_front(self.totals[0] + arrived);
        self.totals.truncate(longest + 1);
        let longest = self.totals.len() - 1;
        let spans =
            (0..).map(|power| 1 << power).take_while(|&span| span < longest).chain([longest]);
        let needs =
            spans.map(|span| patience.need(self.totals[0] - self.totals[span], span as f64));
        self.need_in_tick += arrived * needs.fold(0.0, f64::max);
        self.seconds_in_tick += 1;
        (self.seconds_in_tick == self.step).then(|| self.close_tick())
    }

    fn close_tick(&mut self) -> Tick {
        let arrived = self.totals[0] - self.totals[self.step];
        let need = if arrived > 0.0 { self.need_in_tick / arrived } else { 0.0 };
        let tick = Tick { rate: arrived / self.step as f64, need };
        (self.seconds_in_tick, self.need_in_tick) = (0, 0.0);
        self.ticks.push_front(tick);
        self.ticks.truncate(KEPT);
        for (mean, memory) in self.means.iter_mut().zip(MEMORIES) {
            mean.add(tick.rate, memory);
        }
        tick
    }

    /// The newest tick's need if the queue had been empty 1, 2, 3... ticks ago.
    pub fn needs(&self) -> impl Iterator<Item = f64> {
        let step = self.step as f64;
        let newest = self.ticks.front().map_or(0.0, |tick| tick.need);
        self.ticks.iter().zip(1..).scan((0.0, newest), move |(requests, need), (tick, count)| {
            *requests += tick.rate * step;
            *need = need.max(self.patience.need(*requests, f64::from(count) * step));
            Some(*need)
        })
    }

    /// The highest need of the last `ticks`.
    pub fn peak(&self, ticks: usize) -> f64 {
        self.ticks.iter().take(ticks).map(|tick| tick.need).fold(0.0, f64::max)
    }

    /// Moving averages of the rate, quickest first.
    pub fn means(&self) -> [f64; 6] {
        self.means.map(|mean| mean.value)
    }

    /// The rate over the last few ticks.
    pub fn rate(&self) -> f64 {
        self.means[1].value
    }

    /// The rate over about half a lead.
    pub fn level(&self) -> f64 {
        self.means[2].value
    }

    /// Whether it has seen enough ticks to know the level.
    pub fn is_settled(&self) -> bool {
        self.means[2].samples >= MEMORIES[2]
    }
}
