//! How many replicas a deployment should have.

use berth_model::ids::Key;
use berth_model::spec::{Metric, Scaling};
use berth_model::state::Deployment;
use berth_model::units::{Load, show_duration};

use crate::View;
use crate::meter::Interval;

pub struct Verdict {
    pub count: u32,
    pub reason: String,
}

/// What one metric asked for in one interval.
struct Demand<'a> {
    metric: Metric,
    target: Load,
    interval: &'a Interval,
}

impl Demand<'_> {
    fn load(&self) -> Load {
        self.interval.total(self.metric).load
    }

    fn replicas(&self) -> u32 {
        self.load().0.div_ceil(self.target.0)
    }

    fn arithmetic(&self) -> String {
        let metric = match self.metric {
            Metric::Cpu => "CPU",
            Metric::Gpu => "GPU",
        };
        let (load, target, replicas) = (self.load(), self.target, self.replicas());
        format!("{metric} {load} summed over ready replicas / target {target} -> {replicas}")
    }
}

/// The highest demand of the window, within min and max. Missing readings can only hold it up.
pub fn decide(view: View, key: &Key, deployment: &Deployment) -> Verdict {
    let Scaling { min, max, utilization: rule } = &deployment.version.settings.scaling;
    if min == max {
        return Verdict { count: *min, reason: format!("min and max are both {min}") };
    }
    let has_gpu = view.state.template(deployment.version.template).resources.gpu.is_some();
    let meter = view.meter(key);
    let demand_in = |interval| {
        let demands = rule.targets(has_gpu).map(|(metric, percent)| Demand {
            metric,
            target: Load::percent(percent),
            interval,
        });
        let measured = demands.filter(|d| d.load().0 > 0 || d.interval.total(d.metric).complete);
        measured.max_by_key(|demand| {
            u64::from(demand.load().0) * 1_000_000 / u64::from(demand.target.0)
        })
    };
    let mut demands = meter.into_iter().flat_map(|meter| meter.window(rule)).filter_map(demand_in);
    let Some(latest) = demands.next() else {
        let reason = "no load has been measured yet".into();
        return Verdict { count: deployment.desired, reason };
    };
    let mut reason = latest.arithmetic();
    let mut needed = latest.replicas();
    if let Some(peak) = demands.min_by_key(|demand| std::cmp::Reverse(demand.replicas()))
        && peak.replicas() > needed.max(*min)
    {
        needed = peak.replicas();
        let ago = show_duration(view.now.since(peak.interval.end));
        let window = show_duration(rule.window);
        reason += &format!("; {needed} were needed {ago} ago, within the {window} window");
    }
    let count = needed.clamp(*min, *max);
    let unknown = meter.map_or(rule.window, |meter| meter.unknown_span(rule, has_gpu, view.now));
    if count < deployment.desired && !unknown.is_zero() {
        let (held, wait) = (deployment.desired, show_duration(unknown));
        reason += &format!("; staying at {held} until every replica has reported for {wait} more");
        return Verdict { count: held, reason };
    }
    if count != needed {
        reason += &format!("; {} is {count}", if count > needed { "min" } else { "max" });
    }
    Verdict { count, reason }
}
