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
use crate::cgroup::Cgroup;
use crate::control::{Heard, Orders};
use crate::front;
use crate::log::Log;
use crate::protocol::{Launch, Order, Status, Steering};
use crate::server::{ImageGone, Server};
use crate::watcher::Watcher;

/// From the stop signal to SIGKILL.
const STOP_GRACE: Duration = Duration::from_secs(30);
/// An engine that is away for longer is not merely restarting, so another host should be tried.
const ENGINE_PATIENCE: Duration = Duration::from_secs(60);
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

pub struct Keeper<'a> {
    launch: &'a Launch,
    log: Log,
    gate: Arc<Gate>,
    status: watch::Sender<Status>,
    heard: Heard,
    front: Option<JoinHandle<()>>,
    close_front: CancellationToken,
    server: Option<Server<'a>>,
}

impl<'a> Keeper<'a> {
    pub fn new(
        dir: &Path,
        launch: &'a Launch,
        status: watch::Sender<Status>,
        heard: Heard,
    ) -> Self {
        let (log, close_front) =
            (Log::new(dir).steered_by(heard.steering.clone()), CancellationToken::new());
        let gate = Arc::new(Gate::default());
        Self { launch, log, gate, status, heard, front: None, close_front, server: None }
    }

    pub async fn run(mut self) {
        let orders = self.heard.orders.clone();
        let limiting = follow_limit(self.gate.clone(), self.heard.steering.clone(), self.launch);
        tokio::select! {
            biased;
            () = orders.at_least(Order::Drain) => {}
            () = limiting => {}
            () = self.keep_running() => {}
        }
        self.gate.start_draining();
        self.close_front.cancel();
        self.announce(|life| life.condition = Condition::Draining);
        let drain_ends = Instant::now() + DRAIN_DEADLINE;
        if let Some(server) = &mut self.server {
            tokio::select! {
                () = self.gate.drained() => {}
                _ = server.exit() => {}
                () = deadline(&orders, drain_ends) => {}
            }
            tokio::select! {
                () = server.terminate() => {}
                () = deadline(&orders, Instant::now() + STOP_GRACE) => {}
            }
            server.finish().await;
        }
        // The ends of answers may still be on their way to slow readers.
        if let Some(front) = self.front {
            tokio::select! {
                _ = front => {}
                () = deadline(&orders, drain_ends) => {}
            }
        }
    }

    /// Returns only if the agent must prepare the replica afresh.
    async fn keep_running(&mut self) {
        let mut failures_in_a_row = 0;
        loop {
            let admitted = self.gate.admitted();
            let (started, outcome) = self.start_once_engine_answers().await;
            let (condition, message) = match outcome {
                Ok(()) => self.watch(started).await,
                Err(error) if error.is::<ImageGone>() => return self.log.note(&error.to_string()),
                Err(error) => (Condition::Broken, format!("{error:#}")),
            };
            self.gate.close();
            // What is left of it can take long to end.
            self.announce(|life| {
                if life.condition == Condition::Ready {
                    life.condition = Condition::BackingOff
                }
            });
            let log = match &mut self.server {
                Some(server) => server.finish().await,
                None => Vec::new(),
            };
            self.server = None;
            self.log.note(&message);
            self.announce(|life| {
                life.condition = condition;
                life.pid = None;
                life.restarts += 1;
                life.last_failure = Some(Failure { message, log });
            });
            let was_tried =
                self.heard.steering.borrow().has_batch_work && self.gate.admitted() > admitted;
            failures_in_a_row = if was_tried || started.elapsed() > STABLE_AFTER {
                1
            } else {
                failures_in_a_row + 1
            };
            sleep(back_off(failures_in_a_row)).await;
        }
    }

    /// An engine's absence is no failure of the server's. Returns when the last try began.
    async fn start_once_engine_answers(&mut self) -> (Instant, Result<()>) {
        let first_try = Instant::now();
        loop {
            let (began, outcome) = (Instant::now(), self.start().await);
            let absence = match outcome {
                Err(error) if error.is::<berth_engine::Unreachable>() => format!("{error:#}"),
                outcome => return (began, outcome),
            };
            self.announce(|life| match first_try.elapsed() < ENGINE_PATIENCE {
                true => life.condition = Condition::Preparing(absence),
                false => {
                    (life.condition, life.last_failure) =
                        (Condition::Unprepared, Some(Failure::without_log(absence)))
                }
            });
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn start(&mut self) -> Result<()> {
        if self.front.is_none() {
            self.confine()?;
            let (gate, trust) = (self.gate.clone(), self.heard.trust.clone());
            let (port, task) = front::open(self.launch, gate, trust, self.close_front.clone())?;
            self.front = Some(task);
            self.announce(|life| life.port = Some(port));
        }
        self.heard.restarts.mark_unchanged();
        let server = Server::start(self.launch, self.gate.limit(), &self.log).await?;
        let server = self.server.insert(server);
        self.status.send_modify(|status| {
            status.ancestor = server.ancestor();
            status.change_life(|life| {
                life.pid = server.pid();
                // Only becoming ready clears a fault that needs a person.
                if life.condition != Condition::Broken {
                    life.condition = Condition::Starting;
                }
            });
        });
        Ok(())
    }

    fn confine(&self) -> Result<()> {
        let Launch { cgroup, container, template, .. } = self.launch;
        cgroup.iter().try_for_each(Cgroup::create_and_enter).context("cannot make its cgroup")?;
        let stated = &template.resources;
        let is_limited = container.is_some()
            || match cgroup {
                Some(cgroup) => cgroup.limit(stated).is_ok(),
                None => stated.cpu.is_none() && stated.memory.is_none(),
            };
        if !is_limited {
            self.log.note("its CPU and memory are booked but not limited, since this agent may not set cgroup limits");
        }
        Ok(())
    }

    /// Returns when this run of the server is over.
    async fn watch(&mut self, started: Instant) -> (Condition, String) {
        let server = self.server.as_ref().expect("just started");
        let Heard { steering, restarts, .. } = &mut self.heard;
        let watcher = Watcher {
            start_trouble: Default::default(),
            launch: self.launch,
            server,
            gate: &self.gate,
            status: &self.status,
            steering,
        };
        tokio::select! {
            exit = server.exit() => (Condition::BackingOff, format!("the server {exit}")),
            verdict = watcher.run(started) => verdict,
                Ok(()) = restarts.changed() => {
                    (Condition::BackingOff, format!("the server was restarted: {}", *restarts.borrow()))
            }
        }
    }

    fn announce(&self, change: impl FnOnce(&mut Life)) {
        self.status.send_modify(|status| status.change_life(change));
    }
}

/// Never returns.
async fn follow_limit(gate: Arc<Gate>, mut steering: watch::Receiver<Steering>, launch: &Launch) {
    loop {
        gate.set_limit(steering.borrow_and_update().concurrency_limit(&launch.template));
        steering.changed().await.expect("the control socket is listened to for ever");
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
