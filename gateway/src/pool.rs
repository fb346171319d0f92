//! One deployment's replicas, and the requests that wait for them.

use std::sync::Arc;
use std::time::Duration;

use berth_model::routes::Target;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::balancer::{Balancer, Slot};
use crate::link::{self, Connector, Link};

/// A waiting request's body is not read, so it holds only a connection's buffers.
pub const MAX_WAITING: usize = 2048;
pub const WAIT_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoReplica {
    QueueFull,
    WaitedTooLong,
    /// The deployment has failed or been deleted.
    Gone,
}

pub struct Pool {
    inner: Mutex<Inner>,
    vacancy: Notify,
    places: Semaphore,
    /// Held by the request at the head of the queue. tokio's lock is first come, first served.
    head: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Inner {
    balancer: Balancer<Link>,
    kept: Vec<(Target, Slot, AbortOnDropHandle<()>)>,
    gone: bool,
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
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            inner: Mutex::default(),
            vacancy: Notify::new(),
            places: Semaphore::new(MAX_WAITING),
            head: tokio::sync::Mutex::new(()),
        })
    }

    /// Replicas that stay keep their connections and counts. Requests to the others run on.
    pub fn retarget(self: &Arc<Self>, targets: &[Target], gone: bool, connector: &Connector) {
        let inner = &mut *self.inner.lock();
        inner.gone = gone;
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

    /// A request that was refused has already had its turn, so it does not queue again.
    pub async fn lease(
        self: &Arc<Self>,
        arrived: Instant,
        retry: bool,
    ) -> Result<Lease, NoReplica> {
        let nobody_waits = self.places.available_permits() == MAX_WAITING;
        if (nobody_waits || retry)
            && let Some(result) = self.try_lease()
        {
            return result;
        }
        let _place = self.places.try_acquire().map_err(|_| NoReplica::QueueFull)?;
        let wait = async {
            let _head = if retry { None } else { Some(self.head.lock().await) };
            loop {
                let vacancy = self.vacancy.notified();
                match self.try_lease() {
                    Some(result) => return result,
                    None => vacancy.await,
                }
            }
        };
        tokio::time::timeout_at(arrived + WAIT_LIMIT, wait)
            .await
            .unwrap_or(Err(NoReplica::WaitedTooLong))
    }

    fn try_lease(self: &Arc<Self>) -> Option<Result<Lease, NoReplica>> {
        let mut inner = self.inner.lock();
        match inner.balancer.pick() {
            Some((slot, link)) => Some(Ok(Lease { pool: self.clone(), slot, link })),
            None => inner.gone.then_some(Err(NoReplica::Gone)),
        }
    }
}
