//! Watches one run of the model server: opens the gate while it is healthy, and measures it.

use std::time::{Duration, Instant};

use berth_model::limits::REPORT_INTERVAL;
use berth_model::report::{Condition, Failure};
use berth_model::units::{Cpu, Load};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::admission::Gate;
use crate::health::{self, Probe};
use crate::process_tree;
use crate::protocol::{Launch, Status};
use crate::usage::Rate;

/// A slower start is reported with what its probe says, in case it listens on the wrong port.
const EXPLAIN_START_AFTER: Duration = Duration::from_secs(5);

/// How long a server with requests may answer neither them nor its probe, and pass for busy.
const BUSY_EXCUSE: Duration = Duration::from_secs(30);

pub struct Watcher<'a> {
    pub launch: &'a Launch,
    pub gate: &'a Gate,
    pub status: &'a watch::Sender<Status>,
    pub port: u16,
}

impl Watcher<'_> {
    /// Returns only if the server must not go on running, with the reason.
    pub async fn run(&self) -> String {
        loop {
            self.until_healthy().await;
            if !self.launch.host.allow_exposed && health::is_exposed(self.port) {
                return "the server listens on every address, where anyone could call it without a \
                        token; make it listen on 127.0.0.1 (often --host 127.0.0.1)"
                    .into();
            }
            self.gate.open(self.port);
            self.set(Condition::Ready, None);
            let trouble = tokio::select! {
                trouble = self.until_unhealthy() => trouble,
                never = self.measure() => never,
            };
            self.gate.close();
            self.set(Condition::Unhealthy, Some(Failure::without_log(trouble)));
        }
    }

    fn set(&self, condition: Condition, failure: Option<Failure>) {
        self.status.send_modify(|status| {
            status.change_life(|life| (life.condition, life.last_failure) = (condition, failure));
        });
    }

    async fn probe(&self) -> Probe {
        let path = match &self.launch.template.model.probes.ready.check {
            berth_model::spec::Check::Http(path) => Some(&**path),
            _ => None,
        };
        health::probe(self.port, path).await
    }

    async fn until_healthy(&self) {
        let since = Instant::now();
        loop {
            match self.probe().await {
                Probe::Passed => return,
                Probe::Failed(trouble) if since.elapsed() > EXPLAIN_START_AFTER => {
                    self.status.send_if_modified(|Status { life, .. }| {
                        // An exit says more than a probe does.
                        let kept = life.restarts > 0
                            || life
                                .last_failure
                                .as_ref()
                                .is_some_and(|last| last.message == trouble);
                        if !kept {
                            life.last_failure = Some(Failure::without_log(trouble));
                        }
                        !kept
                    });
                }
                Probe::Failed(_) | Probe::TimedOut => {}
            }
            sleep(health::pause_while_starting(since.elapsed())).await;
        }
    }

    async fn until_unhealthy(&self) -> String {
        let (mut failures, mut answers, mut alive_at) = (0, self.gate.answers(), Instant::now());
        loop {
            // The gate closes by itself when the server refuses a request's connection.
            if tokio::time::timeout(health::PROBE_INTERVAL, self.gate.closed()).await.is_ok() {
                sleep(Duration::from_millis(100)).await;
            }
            let probe = self.probe().await;
            let has_answered = std::mem::replace(&mut answers, self.gate.answers()) != answers;
            if has_answered || matches!(probe, Probe::Passed) {
                alive_at = Instant::now();
            }
            let trouble = match probe {
                Probe::Passed => {
                    failures = 0;
                    self.gate.open(self.port);
                    continue;
                }
                // Taking a busy server out would pile its load on the others, and hide it.
                Probe::TimedOut if self.gate.is_busy() && alive_at.elapsed() < BUSY_EXCUSE => {
                    continue;
                }
                Probe::TimedOut => "its health check timed out".into(),
                Probe::Failed(trouble) => trouble,
            };
            failures += 1;
            if failures == health::FAILURES_TOLERATED {
                return trouble;
            }
        }
    }

    /// Starts at readiness, so the work of loading a model is never mistaken for demand.
    async fn measure(&self) -> ! {
        let (mut cpu, mut busy) = (Rate::default(), Rate::default());
        let mut seconds = tokio::time::interval(REPORT_INTERVAL);
        seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            seconds.tick().await;
            let cpu_time = match &self.launch.cgroup {
                Some(cgroup) => cgroup.cpu_time(),
                None => process_tree::cpu_time(),
            };
            let now = Instant::now();
            self.status.send_modify(|status| {
                status.cpu =
                    cpu.next(now, cpu_time).map(|cores| Cpu((cores * 1000.0).round() as u64));
                status.busy = busy.next(now, Some(self.gate.busy_time(now))).map(Load::from_ratio);
            });
        }
    }
}
