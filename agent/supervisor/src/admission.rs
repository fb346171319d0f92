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
    /// The model server's address, while it is ready.
    open_to: Option<SocketAddr>,
    draining: bool,
    busy_since: Option<Instant>,
    busy_before: Duration,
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
        self.running += 1;
        self.busy_since.get_or_insert(now);
        Ok(address)
    }

    fn leave(&mut self, now: Instant) {
        self.running -= 1;
        if self.running == 0 {
            self.busy_before = self.busy(now);
            self.busy_since = None;
        }
    }

    fn busy(&self, now: Instant) -> Duration {
        self.busy_before + self.busy_since.map_or(Duration::ZERO, |since| now - since)
    }
}

pub struct Gate {
    slots: watch::Sender<Slots>,
    pub progress: Arc<Progress>,
}

/// One admitted request.
pub struct Permit {
    gate: Arc<Gate>,
    pub address: SocketAddr,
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
    pub fn new(limit: Option<u32>) -> Self {
        Self {
            slots: watch::Sender::new(Slots { limit, ..Slots::default() }),
            progress: Arc::default(),
        }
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

    pub fn is_busy(&self) -> bool {
        self.slots.borrow().running > 0
    }

    /// All the time so far with a request in flight.
    pub fn busy_time(&self, now: Instant) -> Duration {
        self.slots.borrow().busy(now)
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
        fn the_limit_is_exact_and_busy_time_counts_overlaps_once(
            limit in 1..4u32,
            steps in prop::collection::vec(0..20u8, 0..80),
        ) {
            let server = Some(([127, 0, 0, 1], 1).into());
            let mut slots = Slots { limit: Some(limit), open_to: server, ..Slots::default() };
            let (mut now, mut running, mut busy) = (Instant::now(), 0, Duration::ZERO);
            for step in steps {
                now += Duration::from_secs(1);
                busy += Duration::from_secs(u64::from(running > 0));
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
                    _ => {}
                }
                prop_assert_eq!(slots.busy(now), busy);
            }
        }
    }
}
