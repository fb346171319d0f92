//! Reads one metric from its source, over and over.

use std::sync::Arc;
use std::time::Duration;

use berth_model::access::Secret;
use berth_model::ids::Key;
use berth_model::limits::REPORT_INTERVAL;
use berth_model::spec::{CustomMetric, MetricSource};
use berth_model::state::State;
use berth_policy::Measured;
use berth_wire::clock::{steady_now, wall_now};

use super::{MetricKey, Metrics, prometheus, pubsub};
use crate::Event;

/// So that a few failures in a row leave no gap.
const POLLS_WITHIN_STALE_AFTER: u32 = 10;
const LONGEST_PERIOD: Duration = Duration::from_secs(30);
const MAX_CAUSE_CHARS: usize = 300;

/// All that polling depends on.
#[derive(Clone, PartialEq)]
pub struct Poll {
    source: MetricSource,
    stale_after: Duration,
    /// Or why there is none to call.
    server: Result<String, String>,
    sealed: Option<Secret>,
}

impl Poll {
    /// `None` for a metric that is not polled.
    pub fn of(state: &State, key: &Key, metric: &CustomMetric) -> Option<Self> {
        let mut server = Ok(server(&metric.source)?.to_owned());
        let secret = metric.credentials().and_then(|name| state.secrets.get(&key.sibling(name)));
        let mut sealed = secret.map(|it| it.sealed.clone());
        if metric.is_left_to_project() {
            let project = &key.project;
            (server, sealed) = match state.project(project).monitoring.clone() {
                Some(it) => (it.endpoint.map_or(server, Ok), it.key),
                None => {
                    let fix =
                        format!("an admin sets one with `berth project monitoring {project}`");
                    (Err(format!("the project has no key for Cloud Monitoring; {fix}")), None)
                }
            };
        }
        let (source, stale_after) = (metric.source.clone(), metric.stale_after);
        Some(Self { source, stale_after, server, sealed })
    }
}

pub fn server(source: &MetricSource) -> Option<&str> {
    match source {
        MetricSource::Prometheus { url, .. } => Some(url),
        MetricSource::PubSub { endpoint, .. } => Some(endpoint.as_deref().unwrap_or(pubsub::API)),
        MetricSource::Replica(_) | MetricSource::Push => None,
    }
}

impl Metrics {
    pub(super) async fn poll(self: Arc<Self>, (key, name): MetricKey, poll: Poll) {
        let period =
            (poll.stale_after / POLLS_WITHIN_STALE_AFTER).clamp(REPORT_INTERVAL, LONGEST_PERIOD);
        loop {
            // Jitter keeps metrics that began together from calling a server in step.
            let pause = tokio::time::sleep(period.mul_f64(1.0 - fastrand::f64() / 5.0));
            let reading = (self.read(&poll).await)
                .map_err(|cause| cause.chars().take(MAX_CAUSE_CHARS).collect());
            self.node
                .feed(Event::Metric((key.clone(), name.clone(), poll.source.clone()), reading));
            pause.await;
        }
    }

    async fn read(&self, poll: &Poll) -> Result<Measured, String> {
        let Poll { source, stale_after, server, sealed } = poll;
        let secret = sealed.as_ref().map(|sealed| {
            self.node.cluster_key.open(&sealed.0).expect("every scheduler has the one cluster key")
        });
        let secret = secret.as_deref().map(berth_web::secret_text).transpose()?;
        let (server, now, wall) = (server.as_deref()?, steady_now(), wall_now());
        match source {
            MetricSource::Prometheus { query, .. } => {
                let mut url = self.fetcher.url(server, &["api", "v1", "query"])?;
                url.query_pairs_mut().append_pair("query", query);
                let login = secret.map(prometheus::login).transpose()?;
                let amount = prometheus::total(&self.fetcher.get(url, login).await?)?;
                Ok(Measured { amount, at: now })
            }
            MetricSource::PubSub { project, subscription, .. } => {
                let mut url =
                    self.fetcher.url(server, &["v3", "projects", project, "timeSeries"])?;
                let query = pubsub::query(project, subscription, wall - *stale_after, wall);
                url.query_pairs_mut().extend_pairs(query);
                let login = secret.map(|key| pubsub::login(key, wall)).transpose()?;
                let (sampled, amount) = pubsub::newest(&self.fetcher.get(url, login).await?)?;
                Ok(Measured { amount, at: now - wall.since(sampled) })
            }
            MetricSource::Replica(_) | MetricSource::Push => unreachable!("it has no server"),
        }
    }
}
