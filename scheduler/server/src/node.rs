//! The running scheduler that connections and API calls share. It carries out the core's effects.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use berth_model::command::Command;
use berth_model::ids::{Address, NodeId};
use berth_model::state::State;
use berth_wire::clock::steady_now;
use berth_wire::identity::Identity;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot, watch};

use crate::consensus::{RequestId, Write, WriteError, WriteResult};
use crate::peers::Peers;
use crate::sessions::Subscribers;
use crate::{Core, Effect, Event};

/// How long a write waits for a leader before it is refused with nothing changed.
const QUORUM_LIMIT: Duration = Duration::from_secs(5);

pub struct Node {
    pub identity: Identity,
    /// Where it is now, which the state may not say yet.
    pub address: Address,
    inner: Mutex<Inner>,
    wake: Notify,
    state: watch::Sender<State>,
}

/// Nothing done under the lock blocks.
pub struct Inner {
    pub core: Core,
    pub peers: Peers,
    pub subscribers: Subscribers,
    disk: mpsc::Sender<Write>,
    next_request: RequestId,
    writers: BTreeMap<RequestId, oneshot::Sender<WriteResult>>,
    readers: BTreeMap<RequestId, oneshot::Sender<bool>>,
    leader: Option<NodeId>,
}

impl Node {
    /// Returns once the entries known to be committed have been applied.
    pub fn new(
        identity: Identity,
        address: Address,
        core: Core,
        peers: Peers,
        disk: mpsc::Sender<Write>,
    ) -> Result<Arc<Self>> {
        let node = Self {
            identity,
            address,
            state: watch::Sender::default(),
            wake: Notify::new(),
            inner: Mutex::new(Inner {
                core,
                peers,
                subscribers: Subscribers::default(),
                disk,
                next_request: fastrand::u64(..u64::MAX / 2),
                writers: BTreeMap::new(),
                readers: BTreeMap::new(),
                leader: None,
            }),
        };
        node.advance()?;
        Ok(Arc::new(node))
    }

    pub fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock()
    }

    /// As this scheduler has applied it so far.
    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// A newcomer has no state yet, but was told the epoch when it joined.
    pub fn epoch(&self) -> u64 {
        self.state.borrow().stamp.epoch.max(self.identity.membership.epoch)
    }

    pub fn other_schedulers(&self, state: &State) -> Vec<Address> {
        let others = state.schedulers.iter().filter(|(id, _)| **id != self.identity.id());
        others.map(|(_, address)| address.clone()).collect()
    }

    pub async fn state_where(&self, holds: impl FnMut(&State) -> bool) -> State {
        self.state.subscribe().wait_for(holds).await.expect("we hold the sender").clone()
    }

    pub fn feed(&self, event: Event) {
        self.lock().core.handle(steady_now(), event);
        self.wake.notify_one();
    }

    /// Whether, within `limit`, the state came to hold every change acknowledged before this call.
    pub async fn confirm(&self, limit: Duration) -> bool {
        let (answer, answered) = oneshot::channel();
        let id = self.lock().register(|inner| &mut inner.readers, answer);
        self.feed(Event::Confirm(id, limit));
        answered.await.unwrap_or(false)
    }

    pub async fn write(&self, command: Command) -> WriteResult {
        // A proposal sent towards a dead leader would leave its outcome in doubt.
        if !self.confirm(QUORUM_LIMIT).await {
            return Err(WriteError::NoQuorum);
        }
        let (answer, answered) = oneshot::channel();
        let id = self.lock().register(|inner| &mut inner.writers, answer);
        self.feed(Event::Write(id, command));
        answered.await.unwrap_or(Err(WriteError::Unconfirmed))
    }

    pub async fn run(&self) -> Result<Infallible> {
        loop {
            let idle = self.advance()?;
            let _ = tokio::time::timeout(idle, self.wake.notified()).await;
        }
    }

    /// Returns how long the core can wait.
    fn advance(&self) -> Result<Duration> {
        let (inner, now) = (&mut *self.lock(), steady_now());
        let effects = inner.core.advance(now)?;
        let state = inner.core.consensus().state();
        if state.stamp != self.state.borrow().stamp {
            self.state.send_replace(state.clone());
            inner.peers.follow(&state.schedulers);
        }
        effects.into_iter().for_each(|effect| inner.carry_out(effect));
        inner.announce_leader();
        Ok(inner.core.deadline().since(now))
    }
}

impl Inner {
    fn register<T>(
        &mut self,
        waiting: fn(&mut Self) -> &mut BTreeMap<RequestId, T>,
        answer: T,
    ) -> RequestId {
        self.next_request += 1;
        let id = self.next_request;
        waiting(self).insert(id, answer);
        id
    }

    /// A caller that has gone away needs no answer, so failed sends are ignored.
    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Send(message) => self.peers.send(message),
            Effect::Store(write) => drop(self.disk.send(*write)),
            Effect::Resolved(id, result) => {
                drop(self.writers.remove(&id).map(|to| to.send(result)))
            }
            Effect::Confirmed(id, current) => {
                _ = self.readers.remove(&id).map(|to| to.send(current))
            }
            Effect::Publish(what) => self.subscribers.publish(self.core.consensus().state(), &what),
        }
    }

    fn announce_leader(&mut self) {
        let consensus = self.core.consensus();
        let leader = consensus.leader();
        if std::mem::replace(&mut self.leader, leader) != leader {
            match leader.map(|id| consensus.state().members.get(&id)) {
                Some(Some(member)) => tracing::info!("scheduler {} leads", member.name),
                Some(None) => {}
                None => tracing::warn!("the schedulers have no leader"),
            }
        }
    }
}
