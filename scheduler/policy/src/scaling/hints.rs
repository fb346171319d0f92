//! Notices when utilization says something other than how busy the replicas are.

use berth_model::spec::{Metric, Policy};

use super::{Sample, Subject};

/// About one interval.
const SMOOTHING_SECONDS: u32 = 15;

/// Smoothed means for one ready replica.
#[derive(Clone, Debug, Default)]
pub struct Recent {
    seconds: u32,
    cpu: f64,
    gpu: f64,
    running: f64,
    waiting: f64,
}

impl Recent {
    pub fn record(&mut self, sample: &Sample) {
        if sample.ready == 0 {
            *self = Self::default();
        } else if sample.flow.complete && sample.cpu.complete {
            self.seconds = SMOOTHING_SECONDS.min(self.seconds + 1);
            let means = [&mut self.cpu, &mut self.gpu, &mut self.running, &mut self.waiting];
            let (cpu, gpu) = (sample.cpu.amount.as_f64(), sample.gpu.amount.as_f64());
            for (mean, sum) in
                means.into_iter().zip([cpu, gpu, sample.flow.running, sample.flow.waiting])
            {
                *mean += (sum / f64::from(sample.ready) - *mean) / f64::from(self.seconds);
            }
        }
    }

    pub fn hints(&self, subject: &Subject) -> Vec<String> {
        let Policy::Utilization(rule) = subject.scaling.policy() else { return Vec::new() };
        let (min, max) = subject.scaling.widest_bounds();
        if min == max || self.seconds < SMOOTHING_SECONDS {
            return Vec::new();
        }
        let Self { cpu, gpu, running, waiting, .. } = *self;
        let targets = || rule.targets(subject.has_gpu);
        let looks_idle = targets().all(|(metric, target)| match metric {
            Metric::Cpu => cpu < target.as_f64(),
            Metric::Gpu => gpu < target.as_f64(),
            Metric::RequestsPerMinute | Metric::Custom(_) => false,
        });
        let cores = subject.cpu.map(|booked| (booked, cpu * booked.as_cores()));
        let on_one_core =
            cores.filter(|(booked, used)| booked.0 > 1000 && (0.75..1.2).contains(used));
        let mut hints = Vec::new();
        if let Some((booked, _)) = on_one_core.filter(|_| looks_idle && running + waiting >= 2.0) {
            hints.push(format!(
                "each replica has {:.0} requests and uses one of its {booked} CPUs, so CPU stays \
                 at {:.0}% and it will not grow: add workers, or ask for less CPU",
                running + waiting,
                cpu * 100.0
            ));
        } else if looks_idle && waiting >= 1.0 {
            hints.push(
                "requests wait for a slot while utilization is under its target, so it will not \
                 grow: raise concurrencyLimit, or scale on concurrency or adaptive"
                    .into(),
            );
        }
        let goes_by_gpu = targets().any(|(metric, _)| metric == Metric::Gpu);
        // Judged over the time with a request, since growth spreads the same requests thinner.
        let fills_gpu_alone = (0.3..1.5).contains(&running) && gpu >= 0.9 * running.min(1.0);
        if goes_by_gpu && fills_gpu_alone && subject.limit != Some(1) {
            hints.push(
                "one request is enough to keep a replica's GPU busy, so duty cycle cannot tell how \
                 many more it could batch: set concurrencyLimit to 1 if it takes one at a time, or \
                 else scale on concurrency or adaptive"
                    .into(),
            );
        }
        hints
    }
}
