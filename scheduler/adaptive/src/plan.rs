//! Turns forecasts into replica counts: those that cost least, counting replicas and priced lateness.

use crate::outlook::Outlook;
use crate::replica::Replica;
use crate::surges::Threat;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Plan {
    /// Worth starting replicas for.
    pub order: u32,
    /// Worth keeping, if they are already there.
    pub keep: u32,
    /// Worth having for a recurring surge one start-up from now, or 0.
    pub surge: u32,
}

pub struct Market {
    pub replica: Replica,
    /// Replicas that one late request a second is worth.
    pub price: f64,
    /// Requests a second now.
    pub rate: f64,
    pub level: f64,
    pub wait: f64,
    pub max: u32,
}

impl Market {
    pub fn plan(&self, outlook: &Outlook, threats: &[Threat]) -> Plan {
        let far = |count: f64| outlook.late_far(count * self.replica.capacity).max(self.queueing(count));
        let near = |count: f64| outlook.late_near(count * self.replica.capacity).max(self.queueing(count));
        let order = self.cheapest(1, |count| k!("ORD", 0.6) * far(count));
        let keep = self.cheapest(1, |count| k!("KEEP", 1.5) * near(count));
        let keep = keep.max(self.cheapest(order, |count| k!("KEEPF", 1.5) * far(count)));
        let surge = if threats.is_empty() { 0 } else { self.cheapest(order, |count| k!("ORD", 0.6) * far(count) + k!("SURGE", 0.35) * self.surging(count, threats)) };
        Plan { order, keep, surge: if surge > order { surge } else { 0 } }
    }

    fn queueing(&self, count: f64) -> f64 {
        let rate = self.rate.min(self.level);
        k!("ERL", 1) * rate * self.replica.late_share(count, rate, self.wait)
    }

    fn surging(&self, count: f64, threats: &[Threat]) -> f64 {
        let spare = count * self.replica.capacity - self.level;
        let unmet = |threat: &Threat| ((k!("SHI", 1.1) - spare / threat.rise) / k!("SW", 0.5)).clamp(0.0, 1.0);
        threats.iter().map(|threat| threat.late * unmet(threat)).sum()
    }

    /// The count from `least` up with the lowest cost. Costs can have several dips, so it looks until none can be lower.
    fn cheapest(&self, least: u32, late: impl Fn(f64) -> f64) -> u32 {
        let busy = (self.rate.min(self.level) / self.replica.capacity) as u32;
        let mut count = least.max(busy).min(self.max);
        let mut best = (f64::INFINITY, count);
        while f64::from(count) < best.0 {
            let cost = f64::from(count) + self.price * late(f64::from(count));
            if cost < best.0 {
                best = (cost, count);
            }
            if count == self.max {
                break;
            }
            // Steps of 1% are fine enough for a large fleet.
            count = count.saturating_add(1 + count / 100).min(self.max);
        }
        best.1
    }
}
