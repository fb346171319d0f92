//! Which requests may reach the model server. Nothing queues here: gateways do that.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::progress::Progress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Full,
    Unready,
    Draining,
    OtherReplica,
}

impl Refusal {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Unready => "unready",
            Self::Draining => "draining",
            Self::OtherReplica => "other-replica",
        }
    }
}

#[derive(Debug, Default)]
struct Slots {
    limit: Option<u32>,
    running: u32,
    admitted: u64,
    /// The model server's address, while it is ready.
    open_to: Option<SocketAddr>,
    draining: bool,
    /// When `running` last changed.
    changed: Option<Instant>,
    spent_before: Spent,
}

/// All the time so far with requests in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    /// Counts overlapping requests once.
    pub busy: Duration,
    /// Counts each of them.
    pub running: Duration,
}

impl Slots {
    fn vacancy(&self) -> Result<SocketAddr, Refusal> {
        match self.open_to {
            _ if self.draining => Err(Refusal::Draining),
            None => Err(Refusal::Unready),
            Some(_) if self.limit.is_some_and(|limit| self.running >= limit) => Err(Refusal::Full),
            Some(address) => Ok(address),
        }
    }

    fn enter(&mut self, now: Instant) -> Result<SocketAddr, Refusal> {
        let address = self.vacancy()?;
        self.admitted += 1;
        self.set_running(self.running + 1, now);
        Ok(address)
    }

    fn leave(&mut self, now: Instant) {
        self.set_running(self.running - 1, now);
    }

    fn set_running(&mut self, running: u32, now: Instant) {
        (self.spent_before, self.changed, self.running) = (self.spent(now), Some(now), running);
    }

    fn spent(&self, now: Instant) -> Spent {
        let span = self.changed.map_or(Duration::ZERO, |changed| now - changed);
        let Spent { busy, running } = self.spent_before;
        Spent { busy: busy + span * self.running.min(1), running: running + span * self.running }
    }
}

#[derive(Default)]
pub struct Gate {
    slots: watch::Sender<Slots>,
    pub progress: Arc<Progress>,
}

/// One admitted request.
pub struct Permit {
    gate: Arc<Gate>,
    pub address: SocketAddr,
}

impl Permit {
    pub fn is_limited(&self) -> bool {
        self.gate.limit().is_some()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.gate.slots.send_if_modified(|slots| {
            let awaited = slots.vacancy().is_err();
            slots.leave(Instant::now());
            awaited
        });
    }
}

impl Gate {
    pub fn limit(&self) -> Option<u32> {
        self.slots.borrow().limit
    }

    /// Requests that are over a lower limit run to their end.
    pub fn set_limit(&self, limit: Option<u32>) {
        self.slots.send_if_modified(|slots| std::mem::replace(&mut slots.limit, limit) != limit);
    }

    pub fn admit(self: &Arc<Self>) -> Result<Permit, Refusal> {
        let mut entered = Err(Refusal::Unready);
        // Nobody waits for a slot to be taken, so nobody is woken.
        self.slots.send_if_modified(|slots| {
            entered = slots.enter(Instant::now());
            false
        });
        entered.map(|address| Permit { gate: self.clone(), address })
    }

    /// Waits until a request would be admitted, or never will be.
    pub async fn vacancy(&self) -> Result<(), Refusal> {
        self.until(|slots| slots.draining || slots.vacancy().is_ok()).await;
        if self.slots.borrow().draining { Err(Refusal::Draining) } else { Ok(()) }
    }

    pub fn open(&self, address: SocketAddr) {
        self.slots.send_if_modified(|slots| slots.open_to.replace(address) != Some(address));
    }

    pub fn close(&self) {
        self.slots.send_modify(|slots| slots.open_to = None);
    }

    pub async fn closed(&self) {
        self.until(|slots| slots.open_to.is_none()).await;
    }

    pub fn start_draining(&self) {
        self.slots.send_modify(|slots| slots.draining = true);
    }

    /// Returns only once draining has started.
    pub async fn drained(&self) {
        self.until(|slots| slots.draining && slots.running == 0).await;
    }

    pub fn admitted(&self) -> u64 {
        self.slots.borrow().admitted
    }

    pub fn is_busy(&self) -> bool {
        self.slots.borrow().running > 0
    }

    pub fn spent(&self, now: Instant) -> Spent {
        self.slots.borrow().spent(now)
    }

    async fn until(&self, holds: impl FnMut(&Slots) -> bool) {
        self.slots.subscribe().wait_for(holds).await.expect("we hold the sender");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_changing_limit_is_exact_and_time_in_flight_adds_up(
            mut limit in 1..4u32,
            steps in prop::collection::vec(0..24u8, 0..80),
        ) {
            let server = Some(([127, 0, 0, 1], 1).into());
            let mut slots = Slots { limit: Some(limit), open_to: server, ..Slots::default() };
            let (mut now, mut running, mut spent) = (Instant::now(), 0u32, Spent::default());
            for step in steps {
                now += Duration::from_secs(1);
                spent.busy += Duration::from_secs(u64::from(running > 0));
                spent.running += Duration::from_secs(running.into());
                match step {
                    0..=9 => {
                        let allowed = running < limit && slots.open_to.is_some() && !slots.draining;
                        prop_assert_eq!(slots.enter(now).is_ok(), allowed);
                        running += u32::from(allowed);
                    }
                    10..=16 if running > 0 => {
                        slots.leave(now);
                        running -= 1;
                    }
                    17 | 18 => slots.open_to = slots.open_to.xor(server),
                    19 => slots.draining = true,
                    20.. => {
                        limit = u32::from(step) - 19;
                        slots.limit = Some(limit);
                    }
                    _ => {}
                }
                prop_assert_eq!(slots.spent(now), spent);
            }
        }
    }
}
