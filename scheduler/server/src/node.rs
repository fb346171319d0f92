//! The running scheduler that connections and API calls share. It carries out the core's effects.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_model::command::{Command, Rejection, SchedulerRecord};
use berth_model::ids::{Address, NodeId};
use berth_model::state::State;
use berth_wire::cipher::CipherKey;
use berth_wire::clock::{steady_now, wall_now};
use berth_wire::credentials::Credentials;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot, watch};

use crate::claims::Claims;
use crate::consensus::{Consensus, RequestId, Write, WriteError, WriteResult};
use crate::peers::Peers;
use crate::subscribers::Subscribers;
use crate::{Core, Effect, Event};

/// How long a write waits for a leader before it is refused with nothing changed.
const QUORUM_LIMIT: Duration = Duration::from_secs(5);

pub struct Node {
    pub credentials: Arc<Credentials>,
    pub cluster_key: CipherKey,
    pub claims: Claims,
    joined_in_epoch: u64,
    /// Where it is now and what it runs, which the state may not say yet.
    pub record: SchedulerRecord,
    inner: Mutex<Inner>,
    wake: Notify,
    state: watch::Sender<State>,
    leader: watch::Sender<Option<NodeId>>,
}

/// Nothing done under the lock blocks.
pub struct Inner {
    pub core: Core,
    pub peers: Peers,
    pub subscribers: Subscribers,
    /// Why the log cannot be written, while it cannot.
    pub disk_fault: Option<String>,
    disk: mpsc::Sender<Write>,
    next_request: RequestId,
    writers: BTreeMap<RequestId, oneshot::Sender<WriteResult>>,
    readers: BTreeMap<RequestId, oneshot::Sender<bool>>,
    /// Changes whenever someone may have become removed.
    removals: (usize, usize),
}

impl Node {
    /// Returns once the entries known to be committed have been applied.
    pub fn new(
        credentials: Arc<Credentials>,
        record: SchedulerRecord,
        core: Core,
        peers: Peers,
        disk: mpsc::Sender<Write>,
    ) -> Result<Arc<Self>> {
        let membership = credentials.identity().membership;
        let cluster_key = membership.cluster_key.context("the identity has no cluster key")?;
        let node = Self {
            credentials,
            cluster_key: cluster_key.clone(),
            claims: Claims::default(),
            joined_in_epoch: membership.epoch,
            record,
            leader: watch::Sender::default(),
            state: watch::Sender::default(),
            wake: Notify::new(),
            inner: Mutex::new(Inner {
                core,
                peers,
                subscribers: Subscribers::new(cluster_key),
                disk_fault: None,
                disk,
                next_request: fastrand::u64(..u64::MAX / 2),
                writers: BTreeMap::new(),
                readers: BTreeMap::new(),
                removals: (0, 0),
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
        self.state.borrow().stamp.epoch.max(self.joined_in_epoch)
    }

    pub fn other_schedulers(&self, state: &State) -> Vec<Address> {
        let others = state.schedulers.iter().filter(|(id, _)| **id != self.credentials.id);
        others.map(|(_, record)| record.address.clone()).collect()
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
        self.check_disk()?;
        if !self.confirm(QUORUM_LIMIT).await {
            return Err(WriteError::NoQuorum);
        }
        self.propose(command).await
    }

    /// For a caller that has just confirmed: a proposal sent towards a dead leader would leave its
    /// outcome in doubt.
    pub async fn propose(&self, command: Command) -> WriteResult {
        self.state.borrow().check_version(&command)?;
        self.check_disk()?;
        let (answer, answered) = oneshot::channel();
        let id = self.lock().register(|inner| &mut inner.writers, answer);
        self.feed(Event::Write(id, command));
        answered.await.unwrap_or(Err(WriteError::Unconfirmed))
    }

    fn check_disk(&self) -> Result<(), WriteError> {
        self.lock().disk_fault.clone().map(WriteError::Disk).map_or(Ok(()), Err)
    }

    /// Takes the number of the last write that is durable, or why writing fails.
    pub fn hear_from_disk(&self, outcome: Result<u64, String>) {
        let mut inner = self.lock();
        let was_failing = std::mem::replace(&mut inner.disk_fault, outcome.clone().err()).is_some();
        if let Err(fault) = &outcome {
            for (_, writer) in std::mem::take(&mut inner.writers) {
                let _ = writer.send(Err(WriteError::Unsaved(fault.clone())));
            }
        }
        drop(inner);
        if was_failing != outcome.is_err() {
            self.feed(Event::Retire(outcome.is_err()));
        }
        if let Ok(number) = outcome {
            self.feed(Event::Synced(number));
        }
    }

    pub async fn until_another_leads(&self) {
        let own = Some(self.credentials.id);
        let is_alone = self.lock().core.consensus().image().voters.len() == 1;
        if !is_alone && *self.leader.borrow() == own {
            let _ =
                self.leader.subscribe().wait_for(|leader| leader.is_some() && *leader != own).await;
        }
    }

    /// Puts what a scheduler has said of itself into the state, once. Never returns.
    pub async fn record_scheduler(&self, id: NodeId, record: SchedulerRecord) -> ! {
        while self.state().schedulers.get(&id) != Some(&record) {
            if self.write(Command::RecordScheduler(id, record.clone())).await.is_err() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        std::future::pending().await
    }

    pub async fn keep_own_record(&self) -> ! {
        let id = self.credentials.id;
        loop {
            self.state_where(|state| {
                state.schedulers.get(&id).is_some_and(|it| *it != self.record)
            })
            .await;
            if self.write(Command::RecordScheduler(id, self.record.clone())).await.is_err() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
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
        inner.core.set_wall_clock(now, wall_now());
        let effects = inner.core.advance(now)?;
        let state = inner.core.consensus().state();
        if state.stamp != self.state.borrow().stamp {
            self.state.send_replace(state.clone());
            inner.peers.follow(state.schedulers.iter().map(|(id, it)| (*id, it.address.clone())));
        }
        effects.into_iter().for_each(|effect| inner.carry_out(effect));
        inner.drop_removed();
        ensure!(!inner.is_removed(self.credentials.id), Rejection::Removed);
        self.announce_leader(inner.core.consensus());
        Ok(inner.core.deadline().since(now))
    }

    fn announce_leader(&self, consensus: &Consensus) {
        let leader = consensus.leader();
        if self.leader.send_if_modified(|known| std::mem::replace(known, leader) != leader) {
            match leader.map(|id| consensus.state().members.get(&id)) {
                Some(Some(member)) => tracing::info!("scheduler {} leads", member.name),
                Some(None) => {}
                None => tracing::warn!("the schedulers have no leader"),
            }
        }
    }
}

impl Inner {
    pub fn is_removed(&self, id: NodeId) -> bool {
        self.core.consensus().image().has_removed(id)
    }

    fn drop_removed(&mut self) {
        let image = self.core.consensus().image();
        let removals = (image.state.removed.len(), image.voters.len() + image.learners.len());
        if std::mem::replace(&mut self.removals, removals) != removals {
            self.subscribers.drop_removed(|id| image.has_removed(id));
            self.peers.drop_removed(|id| image.has_removed(id));
        }
    }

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
}
