//! A replica's throughput against the requests that it has in flight.

use serde::{Deserialize, Serialize};

use crate::inputs::Second;
use crate::shape::Shape;

/// Seconds with about the same number in flight per replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Band {
    #[serde(rename = "i")]
    index: u8,
    #[serde(rename = "t")]
    replica_seconds: f64,
    #[serde(rename = "r")]
    running: f64,
    #[serde(rename = "f")]
    finished: f64,
}

impl Band {
    fn work(&self, shape: Shape) -> f64 {
        self.replica_seconds * shape.speed(self.running / self.replica_seconds)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Throughput(Vec<Band>);

impl Throughput {
    /// The second before picks the band. A second's own count falls as its requests finish, so sorting
    /// by that would make every server seem to slow down as it fills.
    pub fn add(&mut self, second: &Second, running_before: f64) {
        let replica_seconds = f64::from(second.ready);
        // Bands are about 20% wide, from one in flight to tens of thousands.
        let index = (5.0 * (running_before / replica_seconds).ln() + 1.0).clamp(0.0, 50.0) as u8;
        self.merge(Band {
            index,
            replica_seconds,
            running: second.running,
            finished: second.finished,
        });
    }

    fn merge(&mut self, new: Band) {
        let Some(band) = self.0.iter_mut().find(|band| band.index == new.index) else {
            return self.0.push(new);
        };
        band.replica_seconds += new.replica_seconds;
        band.running += new.running;
        band.finished += new.finished;
    }

    pub fn extend(&mut self, newer: &Self) {
        newer.0.iter().for_each(|band| self.merge(*band));
    }

    pub fn fade(&mut self, keep: f64) {
        for band in &mut self.0 {
            band.replica_seconds *= keep;
            band.running *= keep;
            band.finished *= keep;
        }
        self.0.retain(|band| band.replica_seconds > 0.01);
    }

    pub fn finished(&self) -> f64 {
        self.0.iter().map(|band| band.finished).sum()
    }

    /// Seconds spent on requests, counted at the speed of one that runs alone.
    pub fn work(&self, shape: Shape) -> f64 {
        self.0.iter().map(|band| band.work(shape)).sum()
    }

    /// The log likelihood of how the finished requests fall over the bands, whatever the service time.
    pub fn fit(&self, shape: Shape) -> f64 {
        let all = self.work(shape);
        let busy = self.0.iter().filter(|band| band.work(shape) > 0.0);
        busy.map(|band| band.finished * (band.work(shape) / all).ln()).sum()
    }
}
