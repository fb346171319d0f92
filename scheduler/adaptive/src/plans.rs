//! The counts chosen in the last ticks, and what still follows from them.

use std::collections::VecDeque;

use crate::horizon::Horizon;

/// A start is real work, however quick. So a replica stays for this many seconds after it was last
/// worth keeping, less the start-up time, which already makes it dear to let go.
const HOLD: f64 = 90.0;
/// For this share of the lead, a change in the plans may be noise. So a replica is ordered only if it has been
/// worth keeping for that long, and an order stands for as long. A real surge is met by the backlog meanwhile.
const FLICKER: f64 = 0.125;
/// More than the longest hold, in ticks.
const KEPT: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Plan {
    /// Worth starting replicas for.
    pub order: u32,
    /// Worth keeping, if they are already there.
    pub keep: u32,
    /// Worth having for a recurring surge one start-up from now, or 0.
    pub surge: u32,
}

/// Newest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plans(VecDeque<Plan>);

impl Plans {
    pub fn push(&mut self, plan: Plan) {
        self.0.push_front(plan);
        self.0.truncate(KEPT);
    }

    /// For when ticks change their length.
    pub fn keep_only_newest(&mut self) {
        self.0.truncate(1);
    }

    /// The plan in force. `startup` is in seconds, and `is_starting` is whether any replica is.
    pub fn current(&self, horizon: Horizon, startup: f64, is_starting: bool) -> Option<Plan> {
        let within = |seconds: f64| self.0.iter().take(horizon.ticks(seconds).saturating_add(1));
        let flicker = FLICKER * horizon.lead;
        let confirmed = within(flicker).map(|plan| plan.keep).min()?;
        // A start that is cancelled was all cost, so while one is under way an order stands for a whole start-up.
        let standing = if is_starting { flicker.max(startup) } else { flicker };
        let ordered = within(standing).map(|plan| plan.order).max()?;
        let kept = within(HOLD.max(horizon.lead) - startup).map(|plan| plan.keep).max()?;
        Some(Plan {
            order: self.0.front()?.order.min(confirmed),
            keep: kept.max(ordered),
            // A warm-up lasts until the time that it was for.
            surge: within(startup).map(|plan| plan.surge).max()?,
        })
    }

    /// Whether `ready` replicas are what these plans led to: they have had time to start, and were not held back.
    pub fn were_followed(&self, ready: u32, horizon: Horizon) -> bool {
        let lag = horizon.lag();
        self.0.len() > lag && self.0.iter().take(2 * lag).any(|plan| plan.order <= ready)
    }
}
