//! Custom metrics from outside the replicas. They stay out of the Raft log, yet every scheduler has
//! them, so that a new leader's windows are full: each polls for itself, and passes on what is
//! pushed to it.

mod fetch;
mod polling;
mod prometheus;
mod pubsub;
pub mod pushing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_model::ids::{Key, Name};
use berth_model::spec::{CustomMetric, Settings, check_endpoint};
use berth_model::state::State;
use berth_web::PlainHttp;
use berth_wire::clock::wall_now;
use berth_wire::quic::Dialer;
use tokio_util::task::AbortOnDropHandle;

use self::fetch::Fetcher;
use self::polling::Poll;
use self::pushing::Pushed;
use crate::node::Node;

/// Between looks at the state, each of which goes over every deployment.
const REVIEW_PAUSE: Duration = Duration::from_millis(250);

/// A deployment, and one of its metrics.
type MetricKey = (Key, Name);

pub struct Metrics {
    node: Arc<Node>,
    dialer: Arc<Dialer>,
    fetcher: Fetcher,
    pushed: Pushed,
}

impl Metrics {
    pub fn new(node: Arc<Node>, dialer: Arc<Dialer>, plain: PlainHttp) -> Self {
        Self { node, dialer, fetcher: Fetcher::new(plain), pushed: Pushed::default() }
    }

    /// Whether this scheduler may call the servers that `settings` name.
    pub fn check(&self, settings: &Settings) -> Result<(), String> {
        settings.scaling.utilization.metrics.iter().try_for_each(|(name, metric)| {
            polling::server(&metric.source)
                .map_or(Ok(()), |server| self.fetcher.url(server, &[]).map(drop))
                .map_err(|why| format!("scaling.utilization.metrics.{name}: {why}"))
        })
    }

    /// Whether backlogs could be read with what an admin gives for a project.
    pub fn check_monitoring(&self, key: Option<&str>, server: Option<&str>) -> Result<(), String> {
        if let Some(server) = server {
            check_endpoint(server).and_then(|()| self.fetcher.url(server, &[]))?;
        }
        let is_sound = key.map_or(server.is_some(), |key| pubsub::login(key, wall_now()).is_ok());
        is_sound.then_some(()).ok_or("the key must be a service account's JSON key".into())
    }

    /// Keeps one task for each polled metric, and one for each other scheduler.
    pub async fn run(self: Arc<Self>) -> ! {
        let (mut polls, mut relays) = (Tasks::default(), Tasks::default());
        let mut state = self.node.state();
        loop {
            let metrics = state.deployments.keys().flat_map(|key| {
                let named = in_force(&state, key).into_iter().flatten();
                named.map(|(name, metric)| ((key.clone(), name.clone()), metric))
            });
            let wanted = metrics.filter_map(|(id, it)| Some((Poll::of(&state, &id.0, it)?, id)));
            polls.keep(wanted.map(|(poll, id)| (id, poll)), |id, poll| self.clone().poll(id, poll));

            let others = state.schedulers.iter().filter(|(id, _)| **id != self.node.credentials.id);
            let others = others.map(|(id, record)| (*id, record.address.clone()));
            relays.keep(others, |_, address| self.clone().relay(address));
            self.forget_unwanted();

            tokio::time::sleep(REVIEW_PAUSE).await;
            state = self.node.state_where(|newer| newer.stamp != state.stamp).await;
        }
    }
}

/// `None` if no such deployment is running.
pub fn in_force<'a>(state: &'a State, key: &Key) -> Option<&'a BTreeMap<Name, CustomMetric>> {
    let running = state.deployments.get(key).filter(|it| it.phase.wants_replicas());
    running.map(|it| &it.version.settings.scaling.utilization.metrics)
}

/// Each task runs for as long as its job is wanted, and is started afresh if that changes.
struct Tasks<K, J>(BTreeMap<K, (J, AbortOnDropHandle<()>)>);

impl<K, J> Default for Tasks<K, J> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone, J: PartialEq + Clone> Tasks<K, J> {
    fn keep<F>(&mut self, wanted: impl Iterator<Item = (K, J)>, start: impl Fn(K, J) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut earlier = std::mem::take(&mut self.0);
        for (key, job) in wanted {
            let task = match earlier.remove(&key) {
                Some((same, task)) if same == job => task,
                _ => AbortOnDropHandle::new(tokio::spawn(start(key.clone(), job.clone()))),
            };
            self.0.insert(key, (job, task));
        }
    }
}

#[cfg(test)]
mod tests;
