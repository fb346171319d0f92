//! The ways in which a server's throughput may grow with the requests in flight, and the evidence for each.

use std::iter::successors;

use serde::{Deserialize, Serialize};

/// Doubt is in log likelihood, behind the best shape. Below the first figure a shape fits as well as
/// the best, and above the second it is ruled out.
const AS_GOOD: f64 = 1.0;
const RULED_OUT: f64 = 4.0;
/// Requests that suddenly take longer look just like a server that has filled up. So doubt is
/// limited: no single round rules a shape out, and no belief outlasts half an hour of evidence against it.
const MOST_IN_A_ROUND: f64 = 3.0;
const MOST: f64 = 100.0;
/// Doubt lasts this many times as long as the memory of the service time.
const MEMORY: f64 = 50.0;
/// A batch may always slow requests by this share: less cannot be told from a change in the requests.
const LEAST_SLOWING: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Every request slows the others a little. This many double the time.
    Batch(f64),
    /// So many run at full speed. The rest queue inside the server, or share it, which finishes no more.
    Workers(f64),
    Unlimited,
}

impl Shape {
    /// From the least preferred to the most. Checkpoints list their evidence in this order.
    fn all() -> impl Iterator<Item = Self> {
        // Smaller batches would fit one or two workers, as blurred by a second's average.
        let batches = successors(Some(4.0), |size| Some(size * 1.5));
        // Every count up to 16, then steps of an eighth to beyond a thousand.
        let workers =
            successors(Some(1.0), |count: &f64| Some((count * 1.125).floor().max(count + 1.0)));
        batches
            .take(14)
            .map(Self::Batch)
            .chain(workers.take(56).map(Self::Workers))
            .chain([Self::Unlimited])
    }

    /// Throughput with `crowd` requests in flight, where one request alone gives about 1.
    pub fn speed(self, crowd: f64) -> f64 {
        match self {
            Self::Batch(size) => crowd / (1.0 + crowd / size),
            Self::Workers(count) => crowd.min(count),
            Self::Unlimited => crowd,
        }
    }

    /// How many fit before one more has to wait. `patience` is the allowed wait in service times,
    /// of which a batch may use up half.
    pub fn full(self, patience: f64) -> f64 {
        match self {
            Self::Batch(size) => size * (patience / 2.0).max(LEAST_SLOWING),
            Self::Workers(count) => count,
            Self::Unlimited => f64::INFINITY,
        }
    }
}

/// The doubt about each shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence(Vec<f64>);

impl Evidence {
    /// `fit` is a shape's log likelihood in a new round, and `age` that round's share of the service time's memory.
    pub fn weigh(&mut self, fit: impl Fn(Shape) -> f64, age: f64) {
        let fits: Vec<f64> = Shape::all().map(fit).collect();
        let best = fits.iter().copied().fold(f64::MIN, f64::max);
        let keep = (-age / MEMORY).exp();
        self.0.resize(fits.len(), 0.0);
        for (doubt, fit) in self.0.iter_mut().zip(fits) {
            *doubt = *doubt * keep + (best - fit).min(MOST_IN_A_ROUND);
        }
        let least = self.0.iter().copied().fold(f64::MAX, f64::min);
        self.0.iter_mut().for_each(|doubt| *doubt = (*doubt - least).min(MOST));
    }

    /// No limit until that is ruled out. Of equally good fits it takes the most workers, since too
    /// many soon shows in the readings and too few does not.
    pub fn likeliest(&self) -> Shape {
        if self.0.last().is_none_or(|unlimited| *unlimited < RULED_OUT) {
            return Shape::Unlimited;
        }
        let likely = Shape::all().zip(&self.0).filter(|(_, doubt)| **doubt < AS_GOOD);
        likely.last().map_or(Shape::Unlimited, |(shape, _)| shape)
    }
}
