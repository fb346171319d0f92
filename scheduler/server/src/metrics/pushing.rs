//! Values that are pushed through the API. The scheduler that takes one tells the others.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_model::ids::{Address, NodeId};
use berth_model::limits::REPORT_INTERVAL;
use berth_model::spec::MetricSource;
use berth_model::state::State;
use berth_model::units::Amount;
use berth_policy::Measured;
use berth_wire::clock::steady_now;
use berth_wire::codec;
use berth_wire::protocol::{Answer, Hello, Purpose};
use berth_wire::quic::{self, Up};
use quinn::RecvStream;
use tokio::sync::watch;

use super::{MetricKey, Metrics, in_force};
use crate::Event;
use crate::node::Node;

/// Pushes that come faster share a frame.
const RELAY_PAUSE: Duration = Duration::from_millis(20);

/// The latest value of each metric that was pushed to this scheduler.
pub(super) type Pushed = watch::Sender<BTreeMap<MetricKey, Measured>>;

/// Each with its age, since schedulers' clocks may differ.
type Frame = Vec<(MetricKey, Amount, Duration)>;

fn is_pushed(state: &State, (key, name): &MetricKey) -> bool {
    let metric = in_force(state, key).and_then(|metrics| metrics.get(name));
    metric.is_some_and(|it| it.source == MetricSource::Push)
}

impl Metrics {
    pub fn push(&self, (key, name): MetricKey, amount: Amount) {
        self.pushed.send_modify(|pushed| {
            let measured = Measured { amount, at: steady_now() };
            self.node
                .feed(Event::Metric((key.clone(), name.clone(), MetricSource::Push), Ok(measured)));
            pushed.insert((key, name), measured);
        });
    }

    pub(super) fn forget_unwanted(&self) {
        self.pushed.send_if_modified(|pushed| {
            let state = self.node.state();
            pushed.retain(|id, _| is_pushed(&state, id));
            false
        });
    }

    pub(super) async fn relay(self: Arc<Self>, to: Address) {
        // No metric exists until every scheduler's release knows this purpose.
        drop(self.pushed.subscribe().wait_for(|pushed| !pushed.is_empty()).await);
        quic::keep_connected(&to, |up| self.tell(&to, up)).await
    }

    /// A scheduler that has restarted would take a value that a push elsewhere has replaced.
    fn is_newest(&self, (key, name): &MetricKey, own: &Measured) -> bool {
        let inner = self.node.lock();
        let (newest, _) = inner.core.view(own.at).seen.metric(key, name, &MetricSource::Push);
        newest.is_none_or(|newest| newest.at <= own.at)
    }

    /// Starts with every value, for a scheduler that has been away.
    async fn tell(&self, to: &Address, up: Up) -> Result<Infallible> {
        let hello = Hello { epoch: self.node.epoch(), purpose: Purpose::Metrics };
        let (mut call, answer) = quic::greet(self.dialer.connect(to).await?, &hello).await?;
        ensure!(matches!(answer, Answer::Welcome), answer.trouble());
        up.mark();
        let (mut pushed, mut told) = (self.pushed.subscribe(), BTreeMap::new());
        loop {
            let (latest, now) = (pushed.borrow_and_update().clone(), steady_now());
            let news = latest
                .iter()
                .filter(|(id, it)| told.get(*id) != Some(*it) && self.is_newest(id, it));
            let frame: Frame =
                news.map(|(id, it)| (id.clone(), it.amount, now.since(it.at))).collect();
            codec::write(&mut call.send, &frame).await?;
            told = latest;
            tokio::time::sleep(RELAY_PAUSE).await;
            tokio::select! {
                changed = pushed.changed() => changed?,
                error = call.connection.closed() => return Err(error.into()),
            }
        }
    }
}

/// Feeds the core what has been pushed to the scheduler `from`.
pub async fn receive(node: &Node, from: NodeId, mut stream: RecvStream) -> Result<Infallible> {
    loop {
        let frame: Frame = codec::read(&mut stream, codec::LARGE_FRAME).await?;
        ensure!(!node.lock().is_removed(from), "it has been removed");
        let (now, mut state) = (steady_now(), node.state());
        // The sender's state may be ahead.
        if !frame.iter().all(|(id, ..)| is_pushed(&state, id)) {
            node.confirm(REPORT_INTERVAL).await;
            state = node.state();
        }
        for ((key, name), amount, age) in frame.into_iter().filter(|it| is_pushed(&state, &it.0)) {
            node.feed(Event::Metric(
                (key, name, MetricSource::Push),
                Ok(Measured { amount, at: now - age }),
            ));
        }
    }
}
