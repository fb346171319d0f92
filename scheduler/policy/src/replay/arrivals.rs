//! A load, second by second.

use berth_model::units::Timestamp;
use rand_distr::{Binomial, Distribution};
use rand_pcg::Pcg64Mcg;

const SEED: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrivals {
    start: Timestamp,
    counts: Vec<u32>,
    known: Vec<bool>,
}

impl Arrivals {
    /// Each bucket holds the requests of `width` seconds, and keeps them. They fall at random, with
    /// a fixed seed, along straight lines between the buckets' centres: an even spread would hide
    /// queues, and flat buckets would invent a step at each edge.
    ///
    /// Unknown buckets are bridged, so that a replay meets neither a silence nor a jump there.
    pub fn spread(start: Timestamp, width: usize, buckets: &[Option<f64>]) -> Self {
        let levels = bridged(buckets);
        let mut random = Pcg64Mcg::new(SEED);
        let mut counts = Vec::with_capacity(levels.len() * width);
        let mut owed = 0.0;
        for (index, &level) in levels.iter().enumerate() {
            // Fractions of a request are carried over.
            owed += level;
            let mut left = owed.round() as u32;
            owed -= f64::from(left);
            let before = levels[index.saturating_sub(1)];
            let after = levels.get(index + 1).copied().unwrap_or(level);
            let weight = |second: usize| {
                let from_centre = (second as f64 + 0.5) / width as f64 - 0.5;
                let neighbour = if from_centre < 0.0 { before } else { after };
                level + (neighbour - level) * from_centre.abs()
            };
            let mut weight_left: f64 = (0..width).map(weight).sum();
            for second in 0..width - 1 {
                let chance = (weight(second) / weight_left).clamp(0.0, 1.0);
                let draw = Binomial::new(left.into(), chance);
                let count = draw.map_or(0, |it| it.sample(&mut random) as u32);
                counts.push(count);
                (left, weight_left) = (left - count, weight_left - weight(second));
            }
            counts.push(left);
        }
        let known = buckets.iter().flat_map(|it| std::iter::repeat_n(it.is_some(), width));
        Self { start, counts, known: known.collect() }
    }

    /// The wall clock at second 0.
    pub fn start(&self) -> Timestamp {
        self.start
    }

    pub fn counts(&self) -> &[u32] {
        &self.counts
    }

    pub fn is_known(&self, second: usize) -> bool {
        self.known[second]
    }

    pub fn unknown_seconds(&self) -> usize {
        self.known.iter().filter(|known| !**known).count()
    }
}

fn bridged(buckets: &[Option<f64>]) -> Vec<f64> {
    let mut levels: Vec<f64> = Vec::with_capacity(buckets.len());
    for (index, to) in buckets.iter().enumerate().filter_map(|(index, it)| Some((index, (*it)?))) {
        let (from, steps) = (levels.last().copied().unwrap_or(to), index + 1 - levels.len());
        levels.extend((1..steps).map(|step| from + (to - from) * step as f64 / steps as f64));
        levels.push(to);
    }
    levels.resize(buckets.len(), levels.last().copied().unwrap_or(0.0));
    levels
}
