//! The agent's event loop: feeds the reconciler, and carries out its effects.

use std::collections::BTreeMap;
use std::net::{IpAddr, TcpListener};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_batch::Workshop;
use berth_gpu::{Monitor, Remedy, Rules};
use berth_model::access::MemberRole;
use berth_model::assignment::Assignments;
use berth_model::hardware::Inventory;
use berth_model::ids::{Address, HostName, Name, NodeId, ReplicaId};
use berth_model::limits::{MAX_LOG_TAIL_LINES, REPORT_INTERVAL, SUSPECT_AFTER};
use berth_model::report::{HostUse, ReplicaUse};
use berth_model::units::{Cpu, Memory};
use berth_supervisor::protocol::{HostSetup, Order, Status, Trust};
use berth_wire::clock::steady_now;
use berth_wire::credentials::Credentials;
use berth_wire::disk::{DataDir, Record};
use berth_wire::identity::Identity;
use berth_wire::protocol::{Applicant, LogAnswer, LogQuery, Purpose};
use berth_wire::uplink::{Received, Uplink};
use berth_wire::{codec, enrol, quic};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;

use crate::gpus::{self, GpuChoice, Running};
use crate::host::Sensors;
use crate::hosting::Hosting;
use crate::reconciler::{Effect, Event, Reconciler};
use crate::runtime::{self, News, Runtime};
use crate::usage::GpuUse;

pub struct Config {
    pub join_token: Option<String>,
    pub name: Name,
    pub name_was_chosen: bool,
    pub zone: Name,
    /// By default, this host's address on the route to a scheduler.
    pub listen: Option<IpAddr>,
    pub advertise: Option<HostName>,
    pub ports: RangeInclusive<u16>,
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    /// Taken off the CPUs that are found, but not off a stated figure.
    pub system_cpu: Cpu,
    pub gpus: GpuChoice,
    pub gpu_rules: Rules,
    pub peers: Vec<Address>,
    pub renew_after: Duration,
    pub hosting: Hosting,
}

pub struct Agent {
    dir: DataDir,
    id: NodeId,
    renewals: watch::Receiver<Identity>,
    reconciler: Reconciler,
    runtime: Runtime,
    workshop: Workshop,
    news: mpsc::Receiver<News>,
    uplink: Uplink<Assignments>,
    /// Received, but not acted on until they are on disk.
    unsaved: Option<Assignments>,
    sensors: Sensors,
    gpu_choice: GpuChoice,
    gpus: Monitor,
    host_use: HostUse,
    statuses: BTreeMap<ReplicaId, (Instant, Status)>,
    replica_use: BTreeMap<ReplicaId, ReplicaUse>,
}

impl Agent {
    pub async fn start(dir: DataDir, config: Config) -> Result<Self> {
        let run_as = config.hosting.account()?;
        let applicant = Applicant {
            role: MemberRole::Agent,
            name: config.name,
            name_was_chosen: config.name_was_chosen,
            public_names: Vec::new(),
            scheduler: None,
        };
        if let Some(ip) = config.listen {
            TcpListener::bind((ip, 0))
                .with_context(|| format!("cannot listen on {ip} (--listen)"))?;
        }
        let identity =
            enrol::load_or_join(dir.path(), config.join_token.as_deref(), applicant).await?;
        let listen = match config.listen {
            Some(ip) => ip,
            None => ip_towards_schedulers(dir.path(), &config.peers).await?,
        };
        let address = match config.advertise {
            Some(name) => name,
            None if listen.is_unspecified() => {
                ip_towards_schedulers(dir.path(), &config.peers).await?.into()
            }
            None => listen.into(),
        };

        let simulated = matches!(config.gpus, GpuChoice::Simulated(_));
        let ports = config.ports.len() as u16;
        let host = HostSetup {
            id: identity.id(),
            listen,
            ports: config.ports,
            ca: identity.ca().to_vec(),
            run_as,
            allow_exposed: config.hosting.dev,
            simulated,
        };
        let assigned = Assignments::load(dir.path())?.unwrap_or_default();
        let credential = identity.supervisor_credential().context("the identity is incomplete")?;
        let trust = Trust { credential, barred: assigned.barred.clone() };
        let (mut runtime, news) = Runtime::new(dir.path(), host, trust, config.hosting).await?;
        let adopted = runtime.adopt(&assigned)?;

        let running = adopted.iter().map(|(id, booking)| (id, booking, None));
        let (demand, choice) = (gpus::demand(&assigned, running), config.gpus.clone());
        let path = dir.path().to_owned();
        let monitor =
            spawn_blocking(move || gpus::start(choice, config.gpu_rules, &path, demand)).await??;
        let (mut sensors, readings) = (Sensors::new()?, monitor.take());
        let host_use = sensors.read(&readings);
        let (found_cpu, found_memory) = sensors.size();
        let spare_cpu = Cpu(found_cpu.0.saturating_sub(config.system_cpu.0)).max(Cpu::cores(1));
        let (cpu, memory) =
            (config.cpu.unwrap_or(spare_cpu), config.memory.unwrap_or(found_memory));
        let (zone, engine, gpus) = (config.zone, runtime.engine(), readings.gpus);
        let inventory = Inventory { zone, address, cpu, memory, gpus, simulated, ports, engine };
        let credentials = Credentials::new(dir.path(), identity, Vec::new(), config.renew_after)?;
        Ok(Self {
            id: credentials.id,
            renewals: credentials.renewals(),
            reconciler: Reconciler::new(inventory, assigned, adopted),
            uplink: Uplink::start(&credentials, Purpose::Assignments, config.peers)?,
            workshop: Workshop::new(&credentials, listen, runtime.storage())?,
            dir,
            runtime,
            news,
            unsaved: None,
            sensors,
            gpu_choice: config.gpus,
            gpus: monitor,
            host_use,
            statuses: BTreeMap::new(),
            replica_use: BTreeMap::new(),
        })
    }

    pub fn id(&self) -> NodeId {
        self.id
    }

    /// Runs until it is dropped, which leaves the replicas running. If it is sent an order, it
    /// passes that to every replica and returns once they have all stopped. It does the same,
    /// and fails, if the cluster expels it.
    pub async fn run(mut self, mut stop_replicas: mpsc::UnboundedReceiver<Order>) -> Result<()> {
        let start = tokio::time::Instant::now() + REPORT_INTERVAL;
        let mut seconds = tokio::time::interval_at(start, REPORT_INTERVAL);
        seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut changed, mut closing, mut expelled) = (true, false, None);
        while !closing || self.reconciler.running().next().is_some() {
            if changed {
                self.converge();
                self.report();
            }
            changed = tokio::select! {
                _ = seconds.tick() => {
                    self.sense();
                    self.save_assignments().await;
                    true
                }
                received = self.uplink.receive() => match received {
                    Received::Update(assignments) => self.receive(assignments).await,
                    Received::Question(send, receive) => {
                        tokio::spawn(answer_log_query(self.dir.path().to_owned(), send, receive));
                        false
                    }
                    Received::Expelled(why) => {
                        tracing::error!("{why}; stopping its replicas");
                        (closing, expelled) = (true, Some(why));
                        self.close(Order::Drain)
                    }
                },
                Ok(()) = self.renewals.changed() => {
                    if let Some(renewed) = self.renewals.borrow().supervisor_credential() {
                        self.runtime.change_trust(|trust| trust.credential = renewed);
                    }
                    false
                }
                () = self.workshop.finished() => true,
                Some(news) = self.news.recv() => self.hear(news),
                Some(order) = stop_replicas.recv() => {
                    closing = true;
                    self.close(order)
                }
            };
        }
        if let Some(why) = expelled {
            // Otherwise each restart would run them until a scheduler answered.
            Assignments::default().save(self.dir.path())?;
            anyhow::bail!(why);
        }
        Ok(())
    }

    fn report(&mut self) {
        let use_of = |id: &ReplicaId| self.replica_use.get(id).copied().unwrap_or_default();
        let mut report = self.reconciler.report(self.host_use.clone(), use_of);
        report.jobs = Some(self.workshop.outcomes());
        for (id, replica) in &mut report.replicas {
            if let Some((heard, status)) = self.statuses.get(id) {
                replica.metrics = status.metrics.clone();
                if heard.elapsed() >= SUSPECT_AFTER {
                    let silence = || Err("its supervisor is silent".into());
                    replica.metrics.values_mut().for_each(|reading| *reading = silence());
                }
            }
        }
        self.uplink.report(report);
    }

    fn close(&mut self, order: Order) -> bool {
        self.reconciler.running().for_each(|(id, _)| self.runtime.order(id, order));
        self.reconciler.handle(Event::Closing)
    }

    fn converge(&mut self) {
        // Not only once a second, so that a replica is never reported before its slice is.
        self.reconciler.handle(Event::Inventory(Inventory {
            gpus: self.gpus.gpus(),
            engine: self.runtime.engine(),
            ..self.reconciler.inventory().clone()
        }));
        for effect in self.reconciler.converge(steady_now()) {
            match effect {
                Effect::Launch(id, booking, template) => {
                    tracing::info!("starting replica {id}");
                    let assignment = self.reconciler.assigned().replicas[&id].clone();
                    let devices = self.gpus.ready(id.clone(), booking.claims);
                    self.runtime.launch(id, assignment, *template, devices);
                }
                Effect::Drain(id) => {
                    tracing::info!("stopping replica {id}");
                    self.runtime.order(&id, Order::Drain);
                }
                Effect::Forget(id) => self.runtime.forget(&id),
            }
        }
        self.workshop.converge(self.reconciler.assigned(), |id| self.reconciler.life(id));
        for (id, assignment) in &self.reconciler.assigned().replicas {
            self.runtime.steer(id, |steering| {
                steering.logging = assignment.logging;
                steering.scaling.clone_from(&assignment.scaling);
                steering.has_batch_work = self.workshop.uses(id);
            });
        }
        self.tell_gpus();
    }

    fn running(&self) -> impl Iterator<Item = Running<'_>> {
        let status_of = |id| self.statuses.get(id).map(|(_, status)| status);
        self.reconciler.running().map(move |(id, booking)| (id, booking, status_of(id)))
    }

    fn tell_gpus(&mut self) {
        if let GpuChoice::Simulated(simulated) = &self.gpu_choice {
            gpus::simulate_use(simulated, self.reconciler.inventory(), self.running());
        }
        self.gpus.set_demand(gpus::demand(self.reconciler.assigned(), self.running()));
    }

    fn sense(&mut self) {
        let readings = self.gpus.take();
        self.host_use = self.sensors.read(&readings);
        self.host_use.downloads = self.runtime.downloads();
        let gpus = GpuUse { host: self.reconciler.inventory(), readings: &readings };
        self.replica_use.clear();
        for (id, booking) in self.reconciler.running() {
            self.runtime.steer(id, |steering| steering.gpu_busy = gpus.is_working(id, booking));
            if let Some((_, status)) =
                self.statuses.get(id).filter(|(at, _)| at.elapsed() < SUSPECT_AFTER)
            {
                let asked = self.runtime.cpu_asked(id).unwrap_or(booking.cpu);
                self.replica_use.insert(id.clone(), gpus.of_replica(id, booking, asked, status));
            }
        }
        for (id, remedy) in self.gpus.take_remedies() {
            match remedy {
                Remedy::Restart { reason, .. } => self.runtime.restart(&id, reason),
                Remedy::Relaunch => {
                    tracing::warn!("the partition of replica {id} is gone; starting it anew");
                    // Being assigned still, it is launched again once it has stopped.
                    self.runtime.order(&id, Order::Hurry);
                }
            }
        }
    }

    fn hear(&mut self, news: News) -> bool {
        let event = match news {
            News::Status(id, status) => {
                let event = Event::Status(id.clone(), status.life.clone());
                self.statuses.insert(id, (Instant::now(), status));
                event
            }
            News::Exited(id, failure) => {
                self.statuses.remove(&id);
                Event::Exited(id, failure)
            }
            News::Unprepared(id, failure) => {
                self.statuses.remove(&id);
                Event::Unprepared(id, failure)
            }
        };
        self.reconciler.handle(event)
    }

    async fn receive(&mut self, assignments: Assignments) -> bool {
        let newest = self.unsaved.as_ref().map_or(self.reconciler.stamp(), |it| it.stamp);
        if assignments.stamp <= newest {
            return false;
        }
        self.runtime.change_trust(|trust| trust.barred.clone_from(&assignments.barred));
        self.unsaved = Some(assignments);
        self.save_assignments().await
    }

    /// Reporting a stamp promises that not even a reboot brings back what it left out.
    async fn save_assignments(&mut self) -> bool {
        let Some(assignments) = self.unsaved.take() else { return false };
        let dir = self.dir.path().to_owned();
        let saving = spawn_blocking(move || (assignments.save(&dir), assignments));
        match saving.await.expect("saving does not panic") {
            (Ok(()), assignments) => self.reconciler.handle(Event::Assigned(assignments)),
            (Err(error), assignments) => {
                tracing::error!("{error:#}; new assignments wait until that is fixed");
                self.unsaved = Some(assignments);
                false
            }
        }
    }
}

async fn ip_towards_schedulers(dir: &Path, peers: &[Address]) -> Result<IpAddr> {
    for scheduler in peers.iter().chain(enrol::saved_directory(dir)?.schedulers.values()) {
        if let Ok(ip) = quic::local_ip_towards(scheduler).await {
            return Ok(ip);
        }
    }
    anyhow::bail!(
        "there is no route to any scheduler, so this host's address is unknown; pass --listen"
    )
}

async fn answer_log_query(
    data_dir: PathBuf,
    mut send: impl AsyncWrite + Unpin,
    mut receive: impl AsyncRead + Unpin,
) -> Result<()> {
    let LogQuery { replica, lines } = codec::read(&mut receive, codec::SMALL_FRAME).await?;
    let (dir, lines) = (runtime::dir_of(&data_dir, &replica), lines.min(MAX_LOG_TAIL_LINES));
    let tail = spawn_blocking(move || berth_supervisor::log::tail(&dir, lines as usize)).await?;
    let answer: LogAnswer = tail.map_err(|error| format!("cannot read its log: {error}"));
    Ok(codec::write(&mut send, &answer).await?)
}
