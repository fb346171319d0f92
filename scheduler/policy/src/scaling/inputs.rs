//! All that scaling may depend on.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_model::ids::{Name, TemplateId};
use berth_model::spec::{Metric, MetricSource, Scaling};
use berth_model::state::Past;
use berth_model::units::{Amount, Cpu, Timestamp};

/// Stands in until a replica's start has been timed.
const ASSUMED_STARTUP: Duration = Duration::from_secs(120);
/// For placing replicas, and for noticing that it is time.
const LEAD_MARGIN: Duration = Duration::from_secs(5);
const LONGEST_LEAD: Duration = Duration::from_secs(3 * 3600);

/// A deployment as it stands.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub scaling: &'a Scaling,
    pub past: &'a Past,
    pub template: TemplateId,
    pub has_gpu: bool,
    /// What a replica has booked.
    pub cpu: Option<Cpu>,
    /// The concurrency limit in force.
    pub limit: Option<u32>,
    pub deploy_timeout: Duration,
    pub is_deploying: bool,
    pub desired: u32,
    /// Whether any replica has a host.
    pub is_placed: bool,
    /// Tells one wake from zero from the next.
    pub woken: Option<Timestamp>,
    /// When a request last arrived, ran or waited, or there was last a backlog.
    pub last_active: Option<Timestamp>,
    /// On a clock that is never set.
    pub now: Timestamp,
    pub wall: Timestamp,
}

impl Subject<'_> {
    pub(super) fn startup(&self) -> Duration {
        self.past.usual_startup().unwrap_or(ASSUMED_STARTUP)
    }

    /// How early to order a replica that must be ready at a given time.
    pub(super) fn lead(&self) -> Duration {
        let slowest = self.past.slowest_startup().unwrap_or(ASSUMED_STARTUP).min(LONGEST_LEAD);
        slowest + slowest / 4 + LEAD_MARGIN
    }
}

/// A sum over replicas, or over gateways.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Total {
    pub amount: Amount,
    /// If not, some readings were missing and `amount` is only a lower bound.
    pub complete: bool,
}

impl Total {
    pub fn known(self) -> Option<f64> {
        self.complete.then(|| self.amount.as_f64())
    }
}

/// A second of requests.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Flow {
    pub arrived: f64,
    pub finished: f64,
    pub late: f64,
    /// Means over the second.
    pub running: f64,
    pub waiting: f64,
    pub waiting_now: f64,
    /// If not, a gateway's are missing and these are only lower bounds.
    pub complete: bool,
}

/// One second of a deployment.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// Over ready replicas only: a starting one is capacity on order, not demand.
    pub cpu: Total,
    pub gpu: Total,
    pub custom: BTreeMap<Name, Total>,
    pub flow: Flow,
    /// A backlog, or requests that may have come through a silent gateway.
    pub has_work: bool,
    pub ready: u32,
    /// The age of each replica that is wanted and not ready.
    pub starting: Vec<Duration>,
}

impl Sample {
    pub(super) fn total(&self, metric: &Metric) -> Total {
        match metric {
            Metric::Cpu => self.cpu,
            Metric::Gpu => self.gpu,
            Metric::RequestsPerMinute => {
                Total { amount: Amount::of(self.flow.arrived * 60.0), complete: self.flow.complete }
            }
            Metric::Custom(name) => self.custom.get(name).copied().unwrap_or_default(),
        }
    }

    pub(super) fn has_custom_load(&self) -> bool {
        self.custom.values().any(|total| total.amount.0 > 0)
    }

    /// Whether every gateway and every backlog was heard.
    pub(super) fn knows_all_work(&self, subject: &Subject) -> bool {
        let is_known = |name| self.custom.get(name).is_some_and(|total| total.complete);
        let mut metrics = subject.scaling.utilization.metrics.iter();
        self.flow.complete
            && metrics
                .all(|(name, it)| matches!(it.source, MetricSource::Replica(_)) || is_known(name))
    }
}
