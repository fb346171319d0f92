//! Finds the replica counts that cost least, counting the replicas and the price of what is late.

use crate::outlook::Outlook;
use crate::plans::Plan;
use crate::replica::Replica;
use crate::surges::Threat;

/// A new replica is paid for before it serves, and one that is let go takes a start-up to get back.
/// So lateness counts for less when ordering, and for more when keeping.
const ORDERING: f64 = 0.6;
const KEEPING: f64 = 1.5;
/// A repeat of a surge is taken to be this much larger or smaller, at the most.
const SMALLEST_REPEAT: f64 = 0.6;
const LARGEST_REPEAT: f64 = 1.1;

pub struct Market<'a> {
    pub outlook: &'a Outlook,
    pub replica: Replica,
    /// Replicas that one late request a second is worth.
    pub price: f64,
    /// Requests a second that are surely arriving now.
    pub rate: f64,
    /// The allowed wait in seconds.
    pub wait: f64,
    /// At least 1.
    pub most: u32,
}

impl Market<'_> {
    /// `threats` are the surges that may begin when a replica ordered now is ready.
    pub fn plan(&self, threats: &[Threat]) -> Plan {
        let busy = (self.rate / self.replica.capacity) as u32;
        let order = self.cheapest(busy.clamp(1, self.most), |count| ORDERING * self.late(count));
        let keep = self.cheapest(order, |count| KEEPING * self.late(count));
        let with_surges =
            |count| ORDERING * (self.late(count) + self.late_in_surges(count, threats));
        let surge = if threats.is_empty() { order } else { self.cheapest(order, with_surges) };
        Plan { order, keep, surge: if surge > order { surge } else { 0 } }
    }

    /// The forecast knows how arrivals vary, and queueing theory how slots fill. Either can be the larger.
    fn late(&self, count: f64) -> f64 {
        let queueing = self.rate * self.replica.late_share(count, self.rate, self.wait);
        self.outlook.late(count * self.replica.capacity).max(queueing)
    }

    fn late_in_surges(&self, count: f64, threats: &[Threat]) -> f64 {
        let spare = count * self.replica.capacity - self.rate;
        let unmet = |rise: f64| {
            ((LARGEST_REPEAT - spare / rise) / (LARGEST_REPEAT - SMALLEST_REPEAT)).clamp(0.0, 1.0)
        };
        threats.iter().map(|threat| threat.late * unmet(threat.rise)).sum()
    }

    /// The count from `least` up with the lowest cost. Costs can dip twice, so it looks on until the replicas alone cost more.
    fn cheapest(&self, least: u32, late: impl Fn(f64) -> f64) -> u32 {
        let (mut best, mut lowest_cost) = (least, f64::INFINITY);
        let mut count = least;
        while f64::from(count) < lowest_cost {
            let cost = f64::from(count) + self.price * late(f64::from(count));
            if cost < lowest_cost {
                (best, lowest_cost) = (count, cost);
            }
            if count == self.most {
                break;
            }
            // Steps of 1% are fine enough for a large fleet.
            count = count.saturating_add(1 + count / 100).min(self.most);
        }
        best
    }
}
