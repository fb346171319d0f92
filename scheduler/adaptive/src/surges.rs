//! Surges that the forecast missed, and whether they come back at the same time of the hour or day.

use serde::{Deserialize, Serialize};

use crate::{DAY, HOUR};

/// Surges that are remembered. The least important makes room.
const KEPT: usize = 160;
/// Surges fade over this long. They are forgotten below the given weight, after about four weeks.
const MEMORY: f64 = 7.0 * DAY;
const FORGOTTEN: f64 = 0.02;
/// The share of surges that each rhythm is granted without evidence, so that it can prove itself.
const BENEFIT_OF_DOUBT: f64 = 0.005;
/// A rhythm is acted on once it explains this share.
const PROVEN: f64 = 0.05;

/// A way to recur: every `period` seconds, give or take `jitter`.
struct Rhythm {
    period: u64,
    jitter: f64,
}

/// Whatever comes every 5, 15 or 30 minutes also comes every hour. Checkpoints list their evidence in this order.
const RHYTHMS: [Rhythm; 4] = [
    Rhythm { period: 3600, jitter: 40.0 },
    Rhythm { period: 3600, jitter: 180.0 },
    Rhythm { period: 86_400, jitter: 90.0 },
    Rhythm { period: 86_400, jitter: 600.0 },
];

impl Rhythm {
    /// The chance per second that a surge at `then` repeats at `time`, if it repeats.
    fn density(&self, then: u64, time: u64) -> f64 {
        let since = time.saturating_sub(then);
        if since < self.period / 2 {
            return 0.0;
        }
        let phase = since % self.period;
        let off = phase.min(self.period - phase) as f64;
        (self.jitter - off).max(0.0) / self.jitter.powi(2)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Surge {
    /// When it began, in Unix seconds.
    pub at: u64,
    /// How far the need rose above the rate before it.
    pub rise: f64,
    /// Requests that came before a replica could have started: those that a small fleet makes late.
    #[serde(rename = "n")]
    pub requests: f64,
    /// Fades from 1 with age.
    #[serde(rename = "w")]
    pub weight: f64,
}

impl Surge {
    /// Large surges decide which rhythms are believed, since they do the harm.
    fn importance(&self) -> f64 {
        self.weight * self.rise * self.rise
    }
}

/// A surge that may begin at some given time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threat {
    pub rise: f64,
    /// Its requests times its chance per second.
    pub late: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Surges {
    seen: Vec<Surge>,
    /// Seconds of watching, faded like the surges.
    watched: f64,
    /// The importance of the surges that each rhythm explained, and of all.
    explained: [f64; 4],
    importance: f64,
    #[serde(skip)]
    unfaded: f64,
}

impl Surges {
    /// Counts time spent watching. Surges fade only then, so a break in the readings loses none.
    pub fn pass(&mut self, seconds: f64) {
        self.watched += seconds;
        self.unfaded += seconds;
        if self.unfaded >= HOUR {
            let keep = (-std::mem::take(&mut self.unfaded) / MEMORY).exp();
            let weights = self.seen.iter_mut().map(|surge| &mut surge.weight);
            for faded in
                weights.chain(&mut self.explained).chain([&mut self.watched, &mut self.importance])
            {
                *faded *= keep;
            }
            self.seen.retain(|surge| surge.weight > FORGOTTEN);
        }
    }

    /// The share of surges that follow each rhythm. Some are always left to chance.
    fn shares(&self) -> [f64; 4] {
        let earned = 1.0 - (RHYTHMS.len() + 2) as f64 * BENEFIT_OF_DOUBT;
        self.explained.map(|explained| {
            BENEFIT_OF_DOUBT + earned * explained / self.importance.max(f64::MIN_POSITIVE)
        })
    }

    /// For a surge that begins at `time`, the chance that each rhythm is behind it.
    fn causes(&self, time: u64) -> [f64; 4] {
        let all: f64 = self.seen.iter().map(Surge::importance).sum();
        let mut odds = self.shares();
        let by_chance = 1.0 - odds.iter().sum::<f64>();
        for (odds, rhythm) in odds.iter_mut().zip(&RHYTHMS) {
            let near: f64 = self
                .seen
                .iter()
                .map(|surge| surge.importance() * rhythm.density(surge.at, time))
                .sum();
            *odds *= rhythm.period as f64 * near / all.max(f64::MIN_POSITIVE);
        }
        let total = by_chance + odds.iter().sum::<f64>();
        odds.map(|odds| odds / total)
    }

    /// The chance that a surge beginning at `time` follows no rhythm.
    pub fn by_chance(&self, time: u64) -> f64 {
        1.0 - self.causes(time).iter().sum::<f64>()
    }

    pub fn add(&mut self, surge: Surge) {
        let importance = surge.importance();
        for (cause, explained) in self.causes(surge.at).into_iter().zip(&mut self.explained) {
            *explained += importance * cause;
        }
        self.importance += importance;
        self.seen.push(surge);
        if self.seen.len() > KEPT {
            self.seen.sort_by(|a, b| b.importance().total_cmp(&a.importance()));
            self.seen.truncate(KEPT);
        }
    }

    /// The surges that may repeat at `time`.
    pub fn threats(&self, time: u64) -> Vec<Threat> {
        let mut shares = self.shares();
        for (share, rhythm) in shares.iter_mut().zip(&RHYTHMS) {
            let occasions = (self.watched / rhythm.period as f64).max(1.0);
            *share = if *share < PROVEN { 0.0 } else { *share / occasions };
        }
        if shares == [0.0; 4] {
            return Vec::new();
        }
        let threat = |surge: &Surge| {
            let chance: f64 = RHYTHMS
                .iter()
                .zip(shares)
                .map(|(rhythm, share)| share * rhythm.density(surge.at, time))
                .sum();
            (chance > 0.0).then_some(Threat {
                rise: surge.rise,
                late: chance * surge.weight * surge.requests,
            })
        };
        self.seen.iter().filter_map(threat).collect()
    }
}
