//! Counts requests for the schedulers, however they end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_model::ids::Key;
use berth_model::report::TrafficReport;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::tally::{Entry, Tally};

/// A deployment's totals outlast its route, so they never fall.
pub struct Counters {
    started: Instant,
    tallies: Mutex<BTreeMap<Key, Arc<Mutex<Tally>>>>,
    urgent: Arc<Notify>,
}

impl Counters {
    pub fn new() -> Self {
        Self { started: Instant::now(), tallies: Mutex::default(), urgent: Arc::default() }
    }

    pub fn of(&self, deployment: Key) -> Counter {
        let new = || Arc::new(Tally::new(Instant::now()).into());
        let tally = self.tallies.lock().entry(deployment).or_insert_with(new).clone();
        Counter { tally, urgent: self.urgent.clone() }
    }

    pub fn report(&self) -> TrafficReport {
        let (uptime, mut deployments) = (self.started.elapsed(), BTreeMap::new());
        self.tallies.lock().retain(|key, tally| {
            // Whoever lets go of it after this has been counted.
            let is_held = Arc::strong_count(tally) > 1;
            let traffic = at_present(tally, Tally::report);
            deployments.extend(traffic.map(|traffic| (key.clone(), traffic)));
            is_held || traffic.is_some()
        });
        TrafficReport { uptime, deployments }
    }

    /// Ends when a report should not wait for its second.
    pub async fn urgency(&self) {
        self.urgent.notified().await;
    }
}

/// One deployment's.
pub struct Counter {
    tally: Arc<Mutex<Tally>>,
    urgent: Arc<Notify>,
}

impl Counter {
    pub fn arrive(&self, late_after: Option<Duration>) -> Visit {
        let (entry, arrived) =
            at_present(&self.tally, |tally, now| (tally.arrive(late_after, now), now));
        Visit { tally: self.tally.clone(), entry, arrived, is_retry: false, is_turned_away: false }
    }

    pub fn report_at_once(&self) {
        self.urgent.notify_one();
    }
}

/// Counts as one request, waiting or running, until dropped.
pub struct Visit {
    tally: Arc<Mutex<Tally>>,
    entry: Entry,
    pub arrived: Instant,
    pub is_retry: bool,
    is_turned_away: bool,
}

impl Visit {
    pub fn dispatch(&mut self) {
        at_present(&self.tally, |tally, now| tally.dispatch(&mut self.entry, now));
    }

    pub fn take_back(&mut self) {
        self.is_retry = true;
        at_present(&self.tally, |tally, now| tally.take_back(&mut self.entry, now));
    }

    pub fn turn_away(mut self) {
        self.is_turned_away = true;
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        at_present(&self.tally, |tally, now| tally.end(&mut self.entry, self.is_turned_away, now));
    }
}

/// The clock is read under the lock, so a tally never sees it go back.
fn at_present<T>(tally: &Mutex<Tally>, act: impl FnOnce(&mut Tally, Instant) -> T) -> T {
    let mut tally = tally.lock();
    act(&mut tally, Instant::now())
}
