//! The life of a replica: start, probe, restart, and at last drain and stop.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_model::limits::DRAIN_DEADLINE;
use berth_model::report::{Condition, Failure, Life};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::admission::Gate;
use crate::control::Orders;
use crate::front;
use crate::log::Log;
use crate::model_process::ModelProcess;
use crate::protocol::{Launch, Order, Status, Trust};
use crate::watcher::Watcher;

/// From SIGTERM to SIGKILL.
const STOP_GRACE: Duration = Duration::from_secs(30);
/// What [`Order::Hurry`] leaves of each deadline.
const HURRIED_LIMIT: Duration = Duration::from_secs(5);
/// A server that ran this long before it failed starts its back-off afresh.
const STABLE_AFTER: Duration = Duration::from_secs(60);

/// The first restart is immediate, since a replica that is down costs requests.
fn back_off(failures_in_a_row: u32) -> Duration {
    match failures_in_a_row {
        0 | 1 => Duration::ZERO,
        failures => (Duration::from_millis(250) * (1 << (failures - 2).min(8))).min(STABLE_AFTER),
    }
}

pub struct Keeper {
    launch: Launch,
    log: Log,
    gate: Arc<Gate>,
    status: watch::Sender<Status>,
    trust: watch::Receiver<Trust>,
    front: Option<JoinHandle<()>>,
    close_front: CancellationToken,
    process: Option<ModelProcess>,
}

impl Keeper {
    pub fn new(
        dir: &Path,
        launch: Launch,
        gate: Arc<Gate>,
        status: watch::Sender<Status>,
        trust: watch::Receiver<Trust>,
    ) -> Self {
        let (log, close_front) = (Log::new(dir), CancellationToken::new());
        Self { launch, log, gate, status, trust, front: None, close_front, process: None }
    }

    pub async fn run(mut self, orders: Orders) {
        tokio::select! {
            biased;
            () = orders.at_least(Order::Drain) => {}
            () = self.keep_running() => {}
        }
        self.gate.start_draining();
        self.close_front.cancel();
        self.announce(|life| life.condition = Condition::Draining);
        let drain_ends = Instant::now() + DRAIN_DEADLINE;
        if let Some(process) = &mut self.process {
            tokio::select! {
                () = self.gate.drained() => {}
                _ = process.exit() => {}
                () = deadline(&orders, drain_ends) => {}
            }
            tokio::select! {
                () = process.terminate() => {}
                () = deadline(&orders, Instant::now() + STOP_GRACE) => {}
            }
            process.finish().await;
        }
        // The ends of answers may still be on their way to slow readers.
        if let Some(front) = self.front {
            tokio::select! {
                _ = front => {}
                () = deadline(&orders, drain_ends) => {}
            }
        }
    }

    async fn keep_running(&mut self) {
        let mut failures_in_a_row = 0;
        loop {
            let started = Instant::now();
            let (condition, message) = match self.start() {
                Ok(()) => self.watch().await,
                Err(error) => (Condition::Broken, format!("{error:#}")),
            };
            self.gate.close();
            let log = match &mut self.process {
                Some(process) => process.finish().await,
                None => Vec::new(),
            };
            self.process = None;
            self.log.note(&message);
            self.announce(|life| {
                life.condition = condition;
                life.pid = None;
                life.restarts += 1;
                life.last_failure = Some(Failure { message, log });
            });
            failures_in_a_row =
                if started.elapsed() > STABLE_AFTER { 1 } else { failures_in_a_row + 1 };
            sleep(back_off(failures_in_a_row)).await;
        }
    }

    fn start(&mut self) -> Result<()> {
        if self.front.is_none() {
            if let Some(cgroup) = &self.launch.cgroup {
                cgroup.create_and_enter().context("cannot make its cgroup")?;
            }
            let (port, task) = front::open(
                &self.launch,
                self.gate.clone(),
                self.trust.clone(),
                self.close_front.clone(),
            )?;
            self.front = Some(task);
            self.announce(|life| life.port = Some(port));
        }
        let pid = self.process.insert(ModelProcess::start(&self.launch, &self.log)?).pid;
        self.announce(|life| {
            life.pid = Some(pid);
            // Only becoming ready clears a fault that needs a person.
            if life.condition != Condition::Broken {
                life.condition = Condition::Starting;
            }
        });
        Ok(())
    }

    /// Returns when this run of the server is over.
    async fn watch(&mut self) -> (Condition, String) {
        let process = self.process.as_mut().expect("just started");
        let watcher = Watcher {
            launch: &self.launch,
            gate: &self.gate,
            status: &self.status,
            port: process.port,
        };
        tokio::select! {
            exit = process.exit() => (Condition::BackingOff, format!("the server {exit}")),
            fault = watcher.run() => (Condition::Broken, fault),
        }
    }

    fn announce(&self, change: impl FnOnce(&mut Life)) {
        self.status.send_modify(|status| status.change_life(change));
    }
}

/// Passes at `end`, or sooner if the orders become more urgent.
async fn deadline(orders: &Orders, end: Instant) {
    let hurried = async {
        orders.at_least(Order::Hurry).await;
        sleep(HURRIED_LIMIT).await;
    };
    tokio::select! {
        () = tokio::time::sleep_until(end.into()) => {}
        () = hurried => {}
        () = orders.at_least(Order::Kill) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn back_off_doubles_from_nothing_up_to_a_minute() {
        let millis = [1, 2, 3, 4, 9, 10, u32::MAX].map(|failures| back_off(failures).as_millis());
        assert_eq!(millis, [0, 250, 500, 1000, 32_000, 60_000, 60_000]);
    }
}
