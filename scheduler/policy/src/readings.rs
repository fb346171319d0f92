//! Turns what a scheduler has heard of a deployment into what scaling takes.

use std::time::Duration;

use berth_model::ids::{Key, Name};
use berth_model::report::ReplicaReport;
use berth_model::spec::{CustomMetric, MetricSource};
use berth_model::state::{Deployment, Phase, Stage};
use berth_model::units::{Amount, show_duration};

use crate::scaling::{Sample, Scaler, Subject, Total, Verdict};
use crate::{Measured, View, quota};

impl<'a> View<'a> {
    pub(crate) fn subject(self, key: &Key, deployment: &'a Deployment) -> Subject<'a> {
        let (version, resizes) = (&deployment.version, &deployment.resizes);
        let first_replica = self.live(deployment).next();
        Subject {
            scaling: &version.settings.scaling,
            past: &deployment.past,
            template: version.template,
            has_gpu: self.state.template(version.template).resources.gpu.is_some(),
            cpu: first_replica
                .map(|it| self.state.template(it.template).resources.cpu_asked(&it.booking)),
            limit: self.state.concurrency_limit(deployment, version.template),
            deploy_timeout: version.settings.deploy_timeout,
            is_deploying: matches!(deployment.phase, Phase::Deploying { .. }),
            desired: deployment.desired,
            is_placed: first_replica.is_some(),
            woken: resizes.iter().rfind(|resize| resize.from == 0).map(|resize| resize.at),
            last_active: self.seen.last_active(key),
            now: self.now,
            wall: self.seen.wall(self.now),
        }
    }

    /// The latest second.
    pub fn sample(self, key: &Key, deployment: &'a Deployment) -> Sample {
        let metrics = deployment.version.settings.scaling.utilization.metrics.iter();
        let mut has_backlog = false;
        let custom = metrics.map(|(name, metric)| {
            let total = match metric.source {
                MetricSource::Replica(_) => {
                    self.total(deployment, |it| it.metrics.get(name)?.as_ref().ok().copied())
                }
                _ => self.outside_metric(key, name, metric).map_or(Total::default(), |amount| {
                    has_backlog |= amount.0 > 0;
                    Total { amount, complete: true }
                }),
            };
            (name.clone(), total)
        });
        let ready = self.live(deployment).filter(|replica| self.is_ready(replica)).count() as u32;
        let unready = self.live(deployment).filter(|replica| !self.is_ready(replica));
        let mut starting: Vec<_> = unready.map(|replica| self.now.since(replica.created)).collect();
        starting.resize(deployment.desired.saturating_sub(ready) as usize, Duration::ZERO);
        let running = self.total(deployment, |it| it.usage.running).amount.as_f64();
        let admitted = self.total(deployment, |it| it.usage.admitted).amount.as_f64();
        let mut flow = self.seen.gateways().flow(key, running, admitted, self.now);
        if deployment.version.settings.scaling.concurrency.is_some() {
            // A request whose client has left holds its slot until the server lets go of it.
            flow.running = flow.running.max(running);
        }
        Sample {
            cpu: self.total(deployment, |it| it.usage.cpu.map(Into::into)),
            gpu: self.total(deployment, |it| it.usage.gpu.map(Into::into)),
            custom: custom.collect(),
            has_work: has_backlog || running > 0.0,
            flow,
            ready,
            starting,
        }
    }

    pub(crate) fn verdict(self, key: &Key, deployment: &'a Deployment) -> Verdict {
        let subject = self.subject(key, deployment);
        let mut verdict = self.seen.scaler(key).unwrap_or(&Scaler::default()).decide(&subject);
        if let Some((ceiling, limit)) = quota::ceiling(self, key, verdict.count) {
            verdict.stop_at_quota(ceiling, &limit);
        }
        verdict
    }

    /// Sums over ready replicas only: a starting one is capacity on order, not demand.
    fn total(
        self,
        deployment: &'a Deployment,
        reading: impl Fn(&ReplicaReport) -> Option<Amount>,
    ) -> Total {
        let (mut sum, mut known, mut unknown) = (0u64, 0, 0);
        for replica in self.live(deployment).filter(|replica| replica.stage != Stage::Starting) {
            match self.report(replica) {
                Some(_) if !self.is_ready(replica) => {}
                report => match report.and_then(&reading) {
                    Some(amount) => (sum, known) = (sum.saturating_add(amount.0), known + 1),
                    None => unknown += 1,
                },
            }
        }
        Total { amount: Amount(sum), complete: known > 0 && unknown == 0 }
    }

    /// A metric that is polled or pushed, or why it is unknown.
    fn outside_metric(
        self,
        key: &Key,
        name: &Name,
        metric: &CustomMetric,
    ) -> Result<Amount, String> {
        match self.seen.metric(key, name, &metric.source) {
            (Some(Measured { amount, at }), _) if self.now.since(at) <= metric.stale_after => {
                Ok(amount)
            }
            (_, Some(trouble)) => Err(trouble.into()),
            (Some(Measured { at, .. }), None) => Err(format!(
                "its last value is {} old, and staleAfter is {}",
                show_duration(self.now.since(at)),
                show_duration(metric.stale_after)
            )),
            (None, None) => Err("no value has arrived".into()),
        }
    }

    /// For one that is not stale yet, but has missed several readings or a minute of them.
    fn failing_metric(self, key: &Key, name: &Name, metric: &CustomMetric) -> Option<String> {
        let (newest, trouble) = self.seen.metric(key, name, &metric.source);
        let (age, trouble) = (self.now.since(newest?.at), trouble?);
        (age >= (metric.stale_after / 3).min(Duration::from_secs(60))).then(|| {
            format!("metric {name} rests on a value that is {} old: {trouble}", show_duration(age))
        })
    }

    /// Why each custom metric that is unknown is so.
    pub(crate) fn metric_troubles(self, key: &Key, deployment: &'a Deployment) -> Vec<String> {
        let metrics = deployment.version.settings.scaling.utilization.metrics.iter();
        let troubles = metrics.filter_map(|(name, metric)| {
            let trouble = match metric.source {
                MetricSource::Replica(_) => self.live(deployment).find_map(|replica| {
                    let trouble = self.report(replica)?.metrics.get(name)?.as_ref().err()?;
                    Some(format!("replica {}: {trouble}", replica.id))
                }),
                _ => match self.outside_metric(key, name, metric) {
                    Ok(_) => return self.failing_metric(key, name, metric),
                    Err(trouble) => Some(trouble),
                },
            };
            Some(format!("metric {name} is unknown, so nothing shrinks: {}", trouble?))
        });
        troubles.collect()
    }
}
