//! Scaling on utilization: the highest demand of the window.

use std::cmp::Reverse;

use berth_model::spec::{Metric, MetricSource, Utilization};
use berth_model::units::{Amount, show_duration};

use super::meter::{Interval, Meter};
use super::{Subject, Wish};

/// What one metric asked for in one interval.
struct Demand<'a> {
    metric: &'a Metric,
    load: Amount,
    target: Amount,
    interval: &'a Interval,
}

impl Demand<'_> {
    fn replicas(&self) -> u32 {
        self.load.0.div_ceil(self.target.0).try_into().unwrap_or(u32::MAX)
    }

    fn arithmetic(&self, rule: &Utilization) -> String {
        const SUMMED: &str = "summed over ready replicas";
        let (load, target, replicas) = (self.load, self.target, self.replicas());
        let percentages = |name| {
            let [load, target] = [load, target].map(|it| it.0 as f64 / 10.0);
            format!("{name} {load}% {SUMMED} / target {target}% -> {replicas}")
        };
        let measured = match self.metric {
            Metric::Cpu => return percentages("CPU"),
            Metric::Gpu => return percentages("GPU"),
            Metric::RequestsPerMinute => format!("{load} requests a minute"),
            Metric::Custom(name) => match rule.metrics[name].source {
                MetricSource::Replica(_) => format!("{name} {load} {SUMMED}"),
                _ => format!("{name} {load}"),
            },
        };
        format!("{measured} / target {target} -> {replicas}")
    }
}

pub fn wish(meter: &Meter, subject: &Subject, rule: &Utilization) -> Option<Wish> {
    let targets: Vec<_> = rule.targets(subject.has_gpu).collect();
    let demand_in = |interval| {
        let measured = targets.iter().filter_map(|(metric, target)| {
            let total = meter.total(interval, metric, rule);
            let demand = Demand { metric, load: total.amount, target: *target, interval };
            (total.complete || total.amount.0 > 0).then_some(demand)
        });
        let share = |it: &Demand| it.load.0 as f64 / it.target.0 as f64;
        measured.max_by(|a, b| share(a).total_cmp(&share(b)))
    };
    let mut demands = meter.window(rule).filter_map(demand_in);
    let latest = demands.next()?;
    let (mut count, mut why) = (latest.replicas(), latest.arithmetic(rule));
    if let Some(peak) = demands.min_by_key(|demand| Reverse(demand.replicas()))
        && peak.replicas() > count.max(subject.scaling.widest_bounds().0).max(1)
    {
        count = peak.replicas();
        let ago = show_duration(subject.now.since(peak.interval.end));
        let window = show_duration(rule.window);
        why += &format!("; {count} were needed {ago} ago, within the {window} window");
    }
    let unknown = targets.iter().map(|(it, _)| (meter.unknown_span(rule, it, subject.now), it));
    let (wait, metric) = unknown.max_by_key(|(wait, _)| *wait)?;
    let blind = (!wait.is_zero()).then(|| {
        let awaited = match metric {
            Metric::Cpu | Metric::Gpu => "every replica has reported".into(),
            Metric::RequestsPerMinute => "every gateway has reported".into(),
            Metric::Custom(name) => format!("{name} has been known"),
        };
        format!("{awaited} for {} more", show_duration(wait))
    });
    Some(Wish { count, why, blind })
}
