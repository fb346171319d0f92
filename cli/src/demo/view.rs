//! What the demo shows.

use std::collections::VecDeque;

use berth_model::api::{DeploymentStatus, HostStatus};

use super::{MAX_REPLICAS, NAME, wave};
use crate::terminal::percent;

const HISTORY: usize = 60;

/// One second of the demo.
pub struct Moment {
    pub rate: f64,
    pub answered: u64,
    pub failed: u64,
    pub deployment: DeploymentStatus,
    pub hosts: Vec<HostStatus>,
}

impl Moment {
    /// For a pipe or a log.
    pub fn line(&self) -> String {
        let DeploymentStatus { ready, desired, gpu_percent, .. } = self.deployment;
        format!(
            "{:3.0} requests/s  {ready}/{desired} replicas ready  simulated GPU {:>4}  {} answered, {} failed",
            self.rate,
            percent(gpu_percent),
            self.answered,
            self.failed
        )
    }
}

#[derive(Default)]
pub struct Screen {
    /// Request rate and ready replicas, each as a share of its most.
    history: VecDeque<[f64; 2]>,
}

impl Screen {
    pub fn next(&mut self, now: &Moment) -> String {
        let deployment = &now.deployment;
        self.history.push_back([
            now.rate / wave::CREST,
            f64::from(deployment.ready) / f64::from(MAX_REPLICAS),
        ]);
        self.history.drain(..self.history.len().saturating_sub(HISTORY));
        let chart = |series: usize| {
            self.history.iter().map(|point| level(point[series])).collect::<String>()
        };
        let mut lines = vec![
            "berth demo: real requests and real processes, on simulated GPUs".into(),
            String::new(),
            format!("requests/s {:4.0}  {}", now.rate, chart(0)),
            format!("replicas   {:4}  {}", deployment.ready, chart(1)),
            format!("GPU duty   {:>4}  target 60%", percent(deployment.gpu_percent)),
            format!("answered {:6}  failed {}", now.answered, now.failed),
            String::new(),
        ];
        for host in now.hosts.iter().filter(|host| !host.gpus.is_empty()) {
            let gpus =
                host.gpus.iter().map(|gpu| match (gpu.device.booked, gpu.device.duty_percent) {
                    (false, _) => "[   free    ]".into(),
                    (true, duty) => {
                        let bar = "█".repeat((duty.unwrap_or(0.0) * 0.06).round() as usize);
                        format!("[{bar:6} {:>4}]", percent(duty))
                    }
                });
            lines.push(format!("zone {}  {}", host.zone, gpus.collect::<Vec<_>>().join(" ")));
        }
        lines.push(format!("\nwants {}:", deployment.desired));
        lines.extend(deployment.reason.split("; ").map(|part| format!("  {part}")));
        lines.push(format!("\nIn another terminal, try `berth why {NAME}`. Ctrl-C stops."));
        lines.join("\n") + "\n"
    }
}

fn level(share: f64) -> char {
    const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    LEVELS[((share * 7.0).round() as usize).min(7)]
}
