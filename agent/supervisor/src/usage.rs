//! Turns running totals of time into rates.

use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Rate {
    last: Option<(Instant, Duration)>,
    dipped: bool,
}

impl Rate {
    /// Seconds gained per second since the last reading. A total that falls gives no rate: once is
    /// a child missed as it exited, and twice is a child whose time nobody collected.
    pub fn next(&mut self, now: Instant, total: Option<Duration>) -> Option<f64> {
        let total = total?;
        let (then, before) = *self.last.get_or_insert((now, total));
        let gained = total.checked_sub(before);
        self.dipped = gained.is_none() && !self.dipped;
        if !self.dipped {
            self.last = Some((now, total));
        }
        gained.filter(|_| now > then).map(|gained| gained.div_duration_f64(now - then))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates(totals: &[u64]) -> Vec<Option<f64>> {
        let (start, mut rate) = (Instant::now(), Rate::default());
        let at = |second| start + Duration::from_secs(second);
        (0..)
            .zip(totals)
            .map(|(i, total)| rate.next(at(i), Some(Duration::from_secs(*total))))
            .collect()
    }

    #[test]
    fn a_passing_dip_is_unknown_and_causes_no_spike() {
        assert_eq!(rates(&[10, 11, 2, 13]), [None, Some(1.0), None, Some(1.0)]);
    }

    #[test]
    fn a_lasting_fall_becomes_the_new_baseline() {
        assert_eq!(rates(&[10, 2, 3, 5]), [None, None, None, Some(2.0)]);
    }
}
