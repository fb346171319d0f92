//! Notices when replicas are unevenly loaded, so that their average says nothing about any of them.
//!
//! With no concurrency limit, a queue forms inside the replicas and stays there when new ones join.
//! The fleet then has many requests in flight and little throughput, as if every replica were slow.

use crate::inputs::Second;
use crate::replica::Replica;

/// The old queue is gone once the number in flight has set no new low for two service times, within these bounds.
const SHORTEST_PATIENCE: f64 = 10.0;
const LONGEST_PATIENCE: f64 = 60.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Imbalance {
    seconds_left: f64,
    fewest_running: f64,
}

impl Imbalance {
    pub fn observe(&mut self, before: &Second, second: &Second, replica: Replica) {
        let was_queueing =
            before.ready > 0 && before.running > f64::from(before.ready) * replica.slots;
        let goes_on = if self.is_present() {
            second.running < self.fewest_running
        } else {
            was_queueing && second.ready > before.ready
        };
        if goes_on {
            self.seconds_left =
                (2.0 * replica.service()).clamp(SHORTEST_PATIENCE, LONGEST_PATIENCE);
            self.fewest_running = second.running;
        }
        self.seconds_left -= 1.0;
    }

    pub fn is_present(self) -> bool {
        self.seconds_left > 0.0
    }
}
