//! One deployment's replicas, and the requests that wait for them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_model::routes::{Split, Target};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::balancer::{Balancer, Slot};
use crate::link::{self, Connector, Link};
use crate::patience::Patience;
use crate::refusal::Reason;
use crate::room::Room;
use crate::traffic::{Counter, Visit};

pub struct Pool {
    inner: Mutex<Inner>,
    vacancy: Notify,
    /// Held by the request at the head of the queue. tokio's lock is first come, first served.
    head: tokio::sync::Mutex<()>,
    counter: Counter,
    pub room: Room,
}

#[derive(Default)]
struct Inner {
    balancer: Balancer<Link>,
    kept: Vec<(Target, Slot, AbortOnDropHandle<()>)>,
    patience: Patience,
    /// Of the latest request to head the queue.
    head_arrived: Option<Instant>,
}

/// Counts as one request at its replica until dropped.
pub struct Lease {
    pool: Arc<Pool>,
    slot: Slot,
    pub link: Link,
}

impl Lease {
    /// Passes the replica over until its supervisor says that it has room.
    pub fn refused(self) {
        self.pool.set_link(self.slot, None);
        self.link.recheck();
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.inner.lock().balancer.release(self.slot);
        self.pool.vacancy.notify_waiters();
    }
}

impl Pool {
    pub fn new(counter: Counter, room: Room) -> Arc<Self> {
        let (inner, vacancy, head) = Default::default();
        Arc::new(Self { inner, vacancy, head, counter, room })
    }

    /// Replicas that stay keep their connections and counts. Requests to the others run on.
    /// `None` once the deployment has left the route.
    pub fn retarget(self: &Arc<Self>, split: Option<&Split>, connector: &Connector) {
        let inner = &mut *self.inner.lock();
        let targets = split.map_or(&[][..], |split| &split.targets);
        let queueing = split.map(|split| split.queueing).unwrap_or_default();
        let is_gone = split.is_none_or(|split| split.failed);
        inner.patience.follow(queueing, !targets.is_empty(), is_gone, Instant::now());
        for (_, slot, _) in inner.kept.extract_if(.., |(target, ..)| !targets.contains(target)) {
            inner.balancer.remove(slot);
        }
        for target in targets {
            if !inner.kept.iter().any(|(kept, ..)| kept == target) {
                let (pool, slot) = (self.clone(), inner.balancer.add(target.concurrency_limit));
                let set_link = move |link| pool.set_link(slot, link);
                let task = tokio::spawn(link::keep(target.clone(), connector.clone(), set_link));
                inner.kept.push((target.clone(), slot, AbortOnDropHandle::new(task)));
            }
        }
        self.vacancy.notify_waiters();
    }

    fn set_link(&self, slot: Slot, link: Option<Link>) {
        self.inner.lock().balancer.set_link(slot, link);
        self.vacancy.notify_waiters();
    }

    pub fn arrive(&self) -> Visit {
        let late_after = self.inner.lock().patience.queueing.late_after;
        self.counter.arrive(late_after)
    }

    /// `None` if it has to wait. One that was refused has already had its turn.
    pub fn lease_at_once(self: &Arc<Self>, visit: &Visit) -> Result<Option<Lease>, Reason> {
        if !visit.is_retry && !self.room.is_empty() {
            return Ok(None);
        }
        Ok(match self.offer(visit)? {
            Offer::Lease(lease) => Some(lease),
            Offer::WaitUntil(_) => None,
        })
    }

    /// Only the head of the queue watches the clock, since its deadline is the first.
    pub async fn lease_in_turn(self: &Arc<Self>, visit: &Visit) -> Result<Lease, Reason> {
        let _head = if visit.is_retry { None } else { Some(self.head.lock().await) };
        if !visit.is_retry {
            self.inner.lock().head_arrived = Some(visit.arrived);
        }
        loop {
            let vacancy = self.vacancy.notified();
            match self.offer(visit)? {
                Offer::Lease(lease) => return Ok(lease),
                Offer::WaitUntil(end) => drop(tokio::time::timeout_at(end.into(), vacancy).await),
            }
        }
    }

    fn offer(self: &Arc<Self>, visit: &Visit) -> Result<Offer, Reason> {
        let mut inner = self.inner.lock();
        if let Some((slot, link)) = inner.balancer.pick() {
            return Ok(Offer::Lease(Lease { pool: self.clone(), slot, link }));
        }
        let now = Instant::now();
        if inner.patience.ask(now) {
            self.counter.report_at_once();
        }
        inner.patience.deadline(visit.arrived, now).map(Offer::WaitUntil)
    }

    pub fn retry_after(&self, visit: &Visit) -> Option<Duration> {
        let (inner, now) = (self.inner.lock(), Instant::now());
        let head = inner.head_arrived.filter(|_| !self.room.is_empty());
        let oldest = head.map_or(visit.arrived, |head| head.min(visit.arrived));
        inner.patience.retry_after(now - oldest, now)
    }
}

enum Offer {
    Lease(Lease),
    WaitUntil(Instant),
}
