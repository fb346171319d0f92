//! Watches one run of the model server: opens the gate while it is healthy, and measures it.

use std::cell::RefCell;
use std::future::pending;
use std::time::{Duration, Instant};

use berth_model::limits::{DRAIN_DEADLINE, REPORT_INTERVAL};
use berth_model::report::{Condition, Failure, Startup};
use berth_model::spec::{Check, Probe};
use berth_model::units::{Amount, Cpu, Load, show_duration};
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout};

use crate::admission::Gate;
use crate::health::{self, Outcome, Pace};
use crate::protocol::{Launch, Status, Steering};
use crate::scrape::Scraper;
use crate::server::Server;
use crate::stall::Stall;
use crate::usage::Rate;

/// A slower start is reported with what its probe says, in case it listens on the wrong port.
const EXPLAIN_START_AFTER: Duration = Duration::from_secs(5);
/// How long a server with requests may answer neither them nor its probe, and pass for busy.
const BUSY_EXCUSE: Duration = Duration::from_secs(30);
/// A server that is out of rotation and answers nothing for this long is restarted. It is as long
/// as a drain would give its requests.
const GIVE_UP_AFTER: Duration = DRAIN_DEADLINE;
/// More than answering probes takes.
const WORKING_CPU: Cpu = Cpu(50);

pub struct Watcher<'a> {
    pub launch: &'a Launch,
    pub server: &'a Server<'a>,
    pub gate: &'a Gate,
    pub status: &'a watch::Sender<Status>,
    pub steering: &'a watch::Receiver<Steering>,
    /// What its last probe said, while it was not ready.
    pub start_trouble: RefCell<Option<String>>,
}

impl Watcher<'_> {
    /// Returns only if the server must not go on running, with the reason.
    pub async fn run(&self, began: Instant) -> (Condition, String) {
        let probes = &self.launch.template.model.probes;
        let started = timeout(probes.start_timeout, self.start(began)).await.unwrap_or_else(|_| {
            let limit = show_duration(probes.start_timeout);
            Err(format!("the server was not ready after probes.startTimeout ({limit})"))
        });
        if let Err(message) = started {
            let cause = self.start_trouble.take().map_or(String::new(), |last| format!("; {last}"));
            return (Condition::BackingOff, message + &cause);
        }
        if !self.launch.host.allow_exposed && self.server.is_exposed() {
            let message = "the server listens on every address, where anyone could call it without \
                           a token; make it listen on 127.0.0.1 (often --host 127.0.0.1)";
            return (Condition::Broken, message.into());
        }
        let startup = Startup { load: began.elapsed(), ..self.launch.startup };
        self.status.send_modify(|status| status.life.startup = Some(startup));
        let dying = async {
            let Some(live) = &probes.live else { return pending().await };
            until_due(live, began).await;
            format!("its liveness probe failed: {}", self.until_failing(live, false).await)
        };
        let reason = tokio::select! {
            reason = self.rotate() => reason,
            reason = dying => reason,
        };
        (Condition::BackingOff, format!("the server was restarted, since {reason}"))
    }

    async fn start(&self, began: Instant) -> Result<(), String> {
        let probes = &self.launch.template.model.probes;
        if let Some(start) = &probes.start {
            let limit = probes.start_probe_timeout.unwrap_or(Duration::MAX);
            until_due(start, began).await;
            timeout(limit, self.until_passing(start)).await.map_err(|_| {
                format!("its startup probe had not passed after {}", show_duration(limit))
            })?;
        }
        until_due(&probes.ready, began).await;
        self.until_ready().await;
        Ok(())
    }

    /// Puts the server in and out of rotation, until it is past recovering.
    async fn rotate(&self) -> String {
        let probes = &self.launch.template.model.probes;
        loop {
            self.open_gate();
            self.set(Condition::Ready, None);
            let scraper = Scraper::new(self.server, self.steering);
            let (trouble, stalled) = tokio::select! {
                never = scraper.run() => never,
                trouble = self.until_failing(&probes.ready, true) => (trouble, None),
                (class, waited) = self.measure_until_stalled(&scraper) => {
                    let waited = show_duration(Duration::from_secs(waited.as_secs()));
                    (format!("no request has made progress for {waited}"), Some(class))
                }
            };
            self.gate.close();
            self.set(Condition::Unhealthy, Some(Failure::without_log(&trouble)));
            let recovered = match stalled {
                Some(class) => self.moves_again(class).await,
                None => tokio::select! {
                    () = self.until_ready() => true,
                    () = self.until_long_silent(), if probes.live.is_none() => false,
                },
            };
            if !recovered {
                return trouble;
            }
        }
    }

    fn open_gate(&self) {
        if let Some(address) = self.server.address(None) {
            self.gate.open(address);
        }
    }

    fn set(&self, condition: Condition, failure: Option<Failure>) {
        self.status.send_modify(|status| {
            status.change_life(|life| (life.condition, life.last_failure) = (condition, failure));
        });
    }

    /// A probe that goes elsewhere does not show that requests can reach the server.
    async fn until_ready(&self) {
        let ready = &self.launch.template.model.probes.ready;
        if ready.port.is_some() || matches!(ready.check, Check::Exec(_)) {
            self.until_passing(&Probe::default()).await;
        }
        self.until_passing(ready).await;
    }

    async fn until_passing(&self, probe: &Probe) {
        let since = Instant::now();
        let mut pace = Pace::new(probe, since);
        let mut passes = 0;
        loop {
            let tried = Instant::now();
            let outcome = health::probe(self.server, probe).await;
            let pause = pace.pause(&outcome, tried, Instant::now());
            let trouble = match outcome {
                Outcome::Passed if passes + 1 >= probe.successes.unwrap_or(1) => return,
                Outcome::Passed => {
                    passes += 1;
                    sleep(probe.interval).await;
                    continue;
                }
                Outcome::Unreached(trouble)
                | Outcome::Failed(trouble)
                | Outcome::Unknown(trouble) => trouble,
                Outcome::TimedOut => timed_out(probe),
            };
            passes = 0;
            if since.elapsed() > EXPLAIN_START_AFTER {
                self.explain(&trouble);
            }
            self.start_trouble.replace(Some(trouble));
            sleep(pause).await;
        }
    }

    fn explain(&self, trouble: &str) {
        self.status.send_if_modified(|Status { life, .. }| {
            // An exit says more than a probe does.
            let kept = (life.restarts > 0 && life.condition != Condition::Unhealthy)
                || life.last_failure.as_ref().is_some_and(|last| last.message == trouble);
            if !kept {
                life.last_failure = Some(Failure::without_log(trouble));
            }
            !kept
        });
    }

    async fn until_failing(&self, probe: &Probe, keeps_gate: bool) -> String {
        let progress = &self.gate.progress;
        let (mut failures, mut pieces, mut alive_at) = (0, progress.pieces(), Instant::now());
        loop {
            // The gate closes by itself when the server refuses a request's connection.
            tokio::select! {
                () = sleep(probe.interval) => {}
                () = self.gate.closed(), if keeps_gate => sleep(Duration::from_millis(100)).await,
            }
            let outcome = health::probe(self.server, probe).await;
            let has_answered = std::mem::replace(&mut pieces, progress.pieces()) != pieces;
            if has_answered || matches!(outcome, Outcome::Passed) {
                alive_at = Instant::now();
            }
            let trouble = match outcome {
                Outcome::Passed | Outcome::Unknown(_) => {
                    failures = 0;
                    if keeps_gate {
                        self.open_gate();
                    }
                    continue;
                }
                // Taking a busy server out would pile its load on the others, and hide it.
                Outcome::TimedOut if self.gate.is_busy() && alive_at.elapsed() < BUSY_EXCUSE => {
                    continue;
                }
                Outcome::TimedOut => timed_out(probe),
                Outcome::Unreached(trouble) | Outcome::Failed(trouble) => trouble,
            };
            failures += 1;
            if failures >= probe.failures {
                return trouble;
            }
        }
    }

    async fn until_long_silent(&self) {
        loop {
            let pieces = self.gate.progress.pieces();
            sleep(GIVE_UP_AFTER).await;
            if self.gate.progress.pieces() == pieces {
                return;
            }
        }
    }

    /// Once nobody is left waiting, only a restart can show whether it works.
    async fn moves_again(&self, class: usize) -> bool {
        let count = || self.gate.progress.counts()[class];
        let (before, since) = (count().pieces, Instant::now());
        while count().pieces == before {
            if count().unanswered + count().paused == 0 || since.elapsed() > GIVE_UP_AFTER {
                return false;
            }
            sleep(Duration::from_millis(100)).await;
        }
        true
    }

    /// Starts at readiness, so the work of loading a model is never mistaken for demand. Returns
    /// the class of requests that stalled, and how long they have waited.
    async fn measure_until_stalled(&self, scraper: &Scraper<'_>) -> (usize, Duration) {
        let [mut cpu, mut busy, mut running, mut admitted] = <[Rate; 4]>::default();
        let mut stalls = [Stall::default(); 2];
        let working_cpu = WORKING_CPU.min(Cpu(self.launch.booking.cpu.0 / 2));
        let mut seconds = tokio::time::interval(REPORT_INTERVAL);
        seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            seconds.tick().await;
            let (cpu_time, now) = (self.server.cpu_time(), Instant::now());
            let used = cpu.next(now, cpu_time).map(|cores| Cpu((cores * 1000.0).round() as u64));
            let spent = self.gate.spent(now);
            self.status.send_modify(|status| {
                status.cpu = used;
                status.busy = busy.next(now, Some(spent.busy)).map(Load::from_ratio);
                status.running = running.next(now, Some(spent.running)).map(Amount::at_least);
                // A rate is of time, so each request stands for a second.
                let requests = Duration::from_secs(self.gate.admitted());
                status.admitted = admitted.next(now, Some(requests)).map(Amount::of);
                status.metrics = scraper.readings(now);
            });

            self.server.log_memory_kills();

            let Some(limit) = self.launch.template.model.probes.stall else { continue };
            let working_cpu = Cpu(working_cpu.0 + scraper.cost().0);
            let working =
                self.steering.borrow().gpu_busy || used.is_none_or(|used| used >= working_cpu);
            for (class, mut count) in self.gate.progress.counts().into_iter().enumerate() {
                // A stream may rest, but when such streams fill the server, nothing else can show a hang.
                if self.gate.limit().is_some_and(|limit| count.paused >= limit.into()) {
                    count.unanswered = count.paused;
                }
                if stalls[class].note(REPORT_INTERVAL, count, working, limit) {
                    return (class, stalls[class].waited);
                }
            }
        }
    }
}

async fn until_due(probe: &Probe, began: Instant) {
    if let Some(delay) = probe.delay {
        sleep_until((began + delay).into()).await;
    }
}

fn timed_out(probe: &Probe) -> String {
    format!("its health check took longer than its timeout ({})", show_duration(probe.timeout))
}
