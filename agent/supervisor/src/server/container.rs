//! The model server in a container. It is watched through the kernel, so it outlives its engine.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind, PipeWriter};
use std::net::SocketAddr;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_engine::{Engine, Exit, Reach, Recipe, Running, Unreachable, gpus};
use berth_model::units::{Memory, count_of};
use futures_util::{Stream, StreamExt};
use hyper::body::Bytes;
use nix::sys::signal::Signal;
use procfs::net::TcpState;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::children::Ending;
use super::environment::Environment;
use super::first_process::{FirstProcess, stop_signal};
use super::{Death, ImageGone};
use crate::counters::KillCount;
use crate::log::Log;
use crate::protocol::{ContainerPlan, Launch};

/// Between tries while the engine is away.
const ENGINE_PAUSE: Duration = Duration::from_millis(250);
/// For the engine to learn of an exit that the kernel has told us of.
const POST_MORTEM_LIMIT: Duration = Duration::from_secs(15);

/// For what an engine that is well answers at once.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// How engines report SIGKILL.
const KILLED: i64 = 137;

pub struct ModelContainer {
    engine: Engine,
    name: String,
    pub port: u16,
    reach: Reach,
    stop_signal: Signal,
    /// By command, the id of a run that has not been seen to end.
    unfinished_execs: RefCell<BTreeMap<Vec<String>, String>>,
    /// `None` if it exited before it could be looked at.
    first: Option<FirstProcess>,
    /// By the port inside.
    addresses: BTreeMap<u16, SocketAddr>,

    /// The whole host's, before it started.
    earlier_memory_kills: Option<u64>,
    /// Its output need not be attached to again.
    over: CancellationToken,
}

impl ModelContainer {
    pub async fn start(
        launch: &Launch,
        concurrency_limit: Option<u32>,
        plan: &ContainerPlan,
        log: &Log,
        output: PipeWriter,
    ) -> Result<Self> {
        let engine = Engine::connect(&plan.socket).await?;
        let (recipe, over) = (recipe(launch, concurrency_limit, plan)?, CancellationToken::new());
        let name = recipe.name();
        if let Err(error) = engine.create(&recipe).await {
            ensure!(engine.image_ids().await?.contains(&plan.image_id), ImageGone);
            return Err(error.context("cannot make its container"));
        }
        let first_output = engine.output(&name).await.context("cannot attach to its container")?;
        let pipe = pipe::Sender::from_owned_fd(output.into())?;
        tokio::spawn(copy_output(first_output, engine.clone(), name.clone(), pipe, over.clone()));
        let mut container = Self {
            engine,
            name,
            port: recipe.ports[0],
            reach: plan.reach,
            stop_signal: Signal::SIGTERM,
            unfinished_execs: RefCell::default(),
            first: None,
            addresses: BTreeMap::new(),
            earlier_memory_kills: KillCount::of_host().read(),

            over,
        };
        let started = container.run(&recipe, launch, log).await;
        if started.is_err() {
            container.finish().await;
        }
        started.map(|()| container)
    }

    async fn run(&mut self, recipe: &Recipe, launch: &Launch, log: &Log) -> Result<()> {
        let running = self.engine.start(recipe).await.context("cannot start its container")?;
        let Some(Running { pid, stop_signal: named, addresses }) = running else { return Ok(()) };
        self.stop_signal = stop_signal(named.as_deref());
        (self.first, self.addresses) = (FirstProcess::find(pid)?, addresses);
        log.note(&format!("started container {} with pid {pid}", self.name));
        if recipe.gpus == gpus::Route::None {
            return Ok(());
        }
        // Some engines take a request for GPUs and ignore it.
        let booked = launch.booking.claims.len();
        match gpus::cards_seen_by(pid) {
            Ok(seen) => ensure!(
                seen == booked,
                "it booked {}, and {} gave its container {seen}; check the NVIDIA Container Toolkit",
                count_of(booked, "GPU"),
                self.engine.name
            ),
            // It has exited, which will be reported.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => log.note(&format!("cannot check that its GPUs arrived: {error}")),
        }
        Ok(())
    }

    pub fn pid(&self) -> Option<u32> {
        self.first.as_ref().map(|first| first.pid)
    }

    pub fn address(&self, port: Option<u16>) -> Option<SocketAddr> {
        self.addresses.get(&port.unwrap_or(self.port)).copied()
    }

    pub async fn connect(&self, port: Option<u16>) -> Result<TcpStream> {
        let (address, port) = (self.address(port), port.unwrap_or(self.port));
        // The engine's proxy accepts connections whether or not the server does.
        if self.reach == Reach::Published {
            self.check_listening(port)?;
        }
        let address = address.context("its container is not running")?;
        TcpStream::connect(address).await.or_else(|error| {
            self.check_listening(port)?;
            Err(anyhow!("cannot connect to its container at {address}: {error}"))
        })
    }

    fn check_listening(&self, port: u16) -> Result<()> {
        let tables = self.first.iter().flat_map(|it| [it.process.tcp(), it.process.tcp6()]);
        let listening =
            tables.flatten().flatten().filter(|socket| socket.state == TcpState::Listen);
        let (hidden, open): (Vec<_>, Vec<_>) = (listening.map(|socket| socket.local_address))
            .partition(|address| address.ip().to_canonical().is_loopback());
        let others: BTreeSet<_> = open.iter().map(SocketAddr::port).collect();
        if others.contains(&port) {
            Ok(())
        } else if hidden.iter().any(|address| address.port() == port) {
            bail!("it listens only on the container's loopback; make it listen on 0.0.0.0:{port}")
        } else if let Some(other) = others.first() {
            bail!(
                "nothing in its container listens on port {port}; if it serves on {other}, set `port: {other}`"
            )
        } else {
            bail!("nothing in its container listens on port {port}")
        }
    }

    /// The engine cannot stop a run that timed out, so the next run does.
    pub async fn exec(&self, command: &[String]) -> Result<Ending> {
        let unfinished = self.unfinished_execs.borrow().get(command).cloned();
        if let Some(id) = unfinished
            && let Some(pid) = self.engine.exec_pid(&id).await?
        {
            let is_killed = self.first.as_ref().is_some_and(|first| first.kill_group_inside(pid));
            ensure!(is_killed, "the last run of {:?} has not ended", command[0]);
        }
        let running = async {
            let id = self.engine.create_exec(&self.name, command).await?;
            self.unfinished_execs.borrow_mut().insert(command.into(), id.clone());
            self.engine.run_exec(&id).await
        };
        let code = running.await.with_context(|| format!("cannot run {:?}", command[0]))?;
        self.unfinished_execs.borrow_mut().remove(command);
        Ok(Ending::Status(code as i32))
    }

    /// A hung engine can still answer a ping, so it is asked about containers.
    pub async fn check_engine(&self) -> Result<()> {
        timeout(ANSWER_LIMIT, self.engine.exists(&self.name)).await.context(Unreachable)?.map(drop)
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        self.first.as_ref()?.cpu.as_ref()?.read()
    }

    pub fn memory_kills(&self) -> Option<u64> {
        self.first.as_ref()?.memory_kills.as_ref()?.read()
    }

    async fn ended(&self) {
        if let Some(first) = &self.first {
            first.ended().await;
        }
        // Attaching now would make Podman set it up again, and forget how it ended.
        self.over.cancel();
    }

    pub async fn exit(&self) -> Death {
        self.ended().await;
        // Engines miss some kills for memory. Its cgroup is about to be removed, so the host's
        // count may have to do.
        let own_kills = self.memory_kills();
        let any_on_host = KillCount::of_host().read() > self.earlier_memory_kills;
        let Ok(Ok(Exit { code, out_of_memory })) =
            timeout(POST_MORTEM_LIMIT, self.engine.wait(&self.name)).await
        else {
            return Death { ending: None, out_of_memory: own_kills > Some(0) };
        };
        let ending = match code {
            KILLED => Ending::Signal(Some(Signal::SIGKILL)),
            code => Ending::Status(code as i32),
        };
        let out_of_memory =
            out_of_memory || own_kills.map_or(code == KILLED && any_on_host, |kills| kills > 0);
        Death { ending: Some(ending), out_of_memory }
    }

    /// A signal with no handler would have ended the process anywhere else, so there is nothing to
    /// wait for.
    pub async fn terminate(&self) {
        if self.first.as_ref().is_some_and(|first| first.heeds(self.stop_signal)) {
            self.end_with(self.stop_signal).await;
        }
    }

    /// A dead container that the engine cannot remove now is cleared away by the agent.
    pub async fn finish(&self) {
        self.end_with(Signal::SIGKILL).await;
        let _ = timeout(ANSWER_LIMIT, self.engine.remove(&self.name)).await;
    }

    async fn end_with(&self, signal: Signal) {
        let through_engine = async {
            while self.engine.signal(&self.name, signal as i32).await.is_err() {
                sleep(ENGINE_PAUSE).await;
            }
            std::future::pending().await
        };
        let needs_engine = self.first.as_ref().is_some_and(|first| !first.signal(signal));
        tokio::select! {
            biased;
            () = self.ended() => {}
            () = through_engine, if needs_engine => {}
        }
    }
}

async fn copy_output(
    mut output: std::pin::Pin<Box<dyn Stream<Item = Bytes> + Send>>,
    engine: Engine,
    name: String,
    mut pipe: pipe::Sender,
    over: CancellationToken,
) {
    loop {
        while let Some(chunk) = output.next().await {
            let _ = pipe.write_all(&chunk).await;
        }
        // If the container still runs, it was the engine that stopped.
        let attach_again = async {
            loop {
                sleep(ENGINE_PAUSE).await;
                if let Ok(output) = engine.output(&name).await {
                    break output;
                }
            }
        };
        let Some(attached) = over.run_until_cancelled(attach_again).await else { return };
        output = attached;
    }
}

fn recipe(launch: &Launch, concurrency_limit: Option<u32>, plan: &ContainerPlan) -> Result<Recipe> {
    let (model, resources) = (&launch.template.model, &launch.template.resources);
    let port = model.container.as_ref().context("the template names no image")?.port;
    let probes =
        [model.probes.start.as_ref(), Some(&model.probes.ready), model.probes.live.as_ref()];
    let probed: BTreeSet<_> = probes.into_iter().filter_map(|probe| probe?.port).collect();
    let environment = Environment::of(launch, port);
    let variables: BTreeMap<_, _> = environment.variables(concurrency_limit).into_iter().collect();
    let env = variables.into_iter().map(|(name, value)| match String::from_utf8(value) {
        Ok(value) => Ok((name, value)),
        Err(_) => {
            bail!("the secret in {name} is not UTF-8 text, which a container's variables must be")
        }
    });
    Ok(Recipe {
        host: launch.host.id,
        replica: launch.replica.clone(),
        image_id: plan.image_id.clone(),
        command: environment.words(&model.command),
        args: environment.words(&model.args),
        env: env.collect::<Result<_>>()?,
        ports: [port].into_iter().chain(probed.into_iter().filter(|it| *it != port)).collect(),
        reach: plan.reach,
        binds: plan.binds.clone(),
        gpus: plan.gpus.clone(),
        cpu: resources.cpu,
        memory: resources.memory,
        shared_memory: resources.shared_memory.unwrap_or(Memory(launch.booking.memory.0 / 2)),
    })
}
