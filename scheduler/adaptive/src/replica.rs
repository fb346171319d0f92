//! One replica as a queueing model sees it.

use std::f64::consts::TAU;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Replica {
    /// Requests that it works on at once.
    pub slots: f64,
    /// Requests a second that it finishes with every slot in use.
    pub capacity: f64,
    /// The number in flight from which more are known to wait inside it. Infinite if none is known.
    pub full: f64,
}

impl Replica {
    /// Seconds that a request takes with every slot in use.
    pub fn service(self) -> f64 {
        self.slots / self.capacity
    }

    /// The share of requests that wait over `wait` seconds inside a replica that holds `crowd` when they come.
    pub fn late_share_inside(self, crowd: f64, wait: f64) -> f64 {
        if crowd < self.full {
            return 0.0;
        }
        let mean_wait = (crowd - self.full + 1.0) / self.capacity;
        (-wait / mean_wait).exp()
    }

    /// The share of steady random arrivals that wait over `wait` seconds at `count` replicas (Erlang C).
    /// This is the queueing that counts of arrivals cannot show: within a second, and from uneven service times.
    pub fn late_share(self, count: f64, rate: f64, wait: f64) -> f64 {
        let spare = count * self.capacity - rate;
        if spare <= 0.0 {
            return 1.0;
        }
        if rate <= 0.0 || spare * wait > 20.0 {
            return 0.0;
        }
        let (slots, busy) = (count * self.slots, rate * self.service());
        // Poisson's terms by Stirling's formula and their sum by a logistic curve, so a large fleet costs no more.
        let exactly_full =
            (slots - busy + slots * (busy / slots).ln()).exp() / (TAU * slots + 1.0).sqrt();
        let blocked = exactly_full * (1.0 + (-1.7 * (slots + 0.5 - busy) / busy.sqrt()).exp());
        let queued = blocked / (1.0 - busy / slots * (1.0 - blocked));
        queued.min(1.0) * (-spare * wait).exp()
    }
}
