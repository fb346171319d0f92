//! The model server in a container. It is watched through the kernel, so it outlives its engine.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind, PipeWriter};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_engine::{Engine, Exit, Reach, Recipe, Running, gpus};
use berth_model::units::{Memory, count_of};
use futures_util::{Stream, StreamExt};
use hyper::body::Bytes;
use nix::sys::signal::Signal;
use procfs::net::TcpState;
use procfs::process::Process;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::environment::Environment;
use super::{STOP_GRACE, out_of_memory};
use crate::counters::{CpuClock, KillCount};
use crate::log::Log;
use crate::protocol::{ContainerPlan, Launch};

/// Between tries while the engine is away.
const ENGINE_PAUSE: Duration = Duration::from_millis(250);
/// For the engine to learn of an exit that the kernel has told us of.
const POST_MORTEM_LIMIT: Duration = Duration::from_secs(15);

/// How engines report SIGKILL.
const KILLED: i64 = 137;

pub struct ModelContainer {
    engine: Engine,
    name: String,
    pub port: u16,
    reach: Reach,
    memory: Option<Memory>,
    /// `None` if it exited before it could be looked at.
    first: Option<FirstProcess>,
    /// By the port inside.
    addresses: BTreeMap<u16, SocketAddr>,

    /// The whole host's, before it started.
    earlier_memory_kills: Option<u64>,
    /// Its output need not be attached to again.
    over: CancellationToken,
}

/// The kernel ends all of a container's processes before this one is seen to exit.
struct FirstProcess {
    pid: u32,
    handle: AsyncFd<OwnedFd>,
    cpu: Option<CpuClock>,
    memory_kills: Option<KillCount>,
}

impl FirstProcess {
    fn find(pid: u32) -> Result<Option<Self>> {
        let opened = Pid::from_raw(pid as i32).map(|pid| pidfd_open(pid, PidfdFlags::empty()));
        let handle = match opened {
            None | Some(Err(rustix::io::Errno::SRCH)) => return Ok(None),
            Some(opened) => opened?,
        };
        #[allow(unsafe_code)]
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as the `AsyncFd` owns it.
        let handle = unsafe { AsyncFd::register_with_interest(handle, Interest::READABLE) };
        let handle = handle.map_err(std::io::Error::from)?;
        Ok(Some(Self { pid, handle, cpu: CpuClock::of(pid), memory_kills: KillCount::of(pid) }))
    }
}

impl ModelContainer {
    pub async fn start(
        launch: &Launch,
        plan: &ContainerPlan,
        log: &Log,
        output: PipeWriter,
    ) -> Result<Self> {
        let engine = Engine::connect(&plan.socket).await?;
        let (recipe, over) = (recipe(launch, plan)?, CancellationToken::new());
        let name = recipe.name();
        engine.create(&recipe).await.context("cannot make its container")?;
        let first_output = engine.output(&name).await.context("cannot attach to its container")?;
        let pipe = pipe::Sender::from_owned_fd(output.into())?;
        tokio::spawn(copy_output(first_output, engine.clone(), name.clone(), pipe, over.clone()));
        let mut container = Self {
            engine,
            name,
            port: recipe.ports[0],
            reach: plan.reach,
            memory: recipe.memory,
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
        let Some(Running { pid, addresses }) = running else { return Ok(()) };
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

    fn process(&self) -> Option<Process> {
        Process::new(self.pid()? as i32).ok()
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
        let tables = self.process().into_iter().flat_map(|it| [it.tcp(), it.tcp6()]);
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

    pub async fn exec(&self, command: &[String]) -> Result<()> {
        match self.engine.exec(&self.name, command).await {
            Ok(0) => Ok(()),
            Ok(code) => bail!("{:?} exited with status {code}", command[0]),
            Err(error) => Err(error.context(format!("cannot run {:?}", command[0]))),
        }
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        self.first.as_ref()?.cpu.as_ref()?.read()
    }

    async fn ended(&self) {
        if let Some(first) = &self.first {
            let _ = first.handle.readable().await;
        }
        // Attaching now would make Podman set it up again, and forget how it ended.
        self.over.cancel();
    }

    pub async fn exit(&self) -> String {
        self.ended().await;
        // Engines miss some kills for memory. Its cgroup is about to be removed, so the host's
        // count may have to do.
        let own_kills = self.first.as_ref().and_then(|first| first.memory_kills.as_ref()?.read());
        let any_on_host = KillCount::of_host().read() > self.earlier_memory_kills;
        match timeout(POST_MORTEM_LIMIT, self.engine.wait(&self.name)).await {
            _ if own_kills > Some(0) => out_of_memory(self.memory),
            Ok(Ok(Exit { out_of_memory: true, .. })) => out_of_memory(self.memory),
            Ok(Ok(Exit { code: KILLED, .. })) if own_kills.is_none() && any_on_host => {
                out_of_memory(self.memory)
            }
            Ok(Ok(Exit { code, .. })) => format!("exited with status {code}"),
            Ok(Err(_)) | Err(_) => "stopped, and its container engine does not say why".into(),
        }
    }

    /// The kernel drops a signal that a container's first process has no handler for. Anywhere
    /// else it would have ended the process, so there is nothing to wait for.
    pub async fn terminate(&self) {
        let status = self.process().and_then(|process| process.status().ok());
        let bit = 1 << (Signal::SIGTERM as u32 - 1);
        if status.is_some_and(|status| (status.sigcgt | status.sigblk) & bit != 0) {
            self.over.cancel();
            while self.engine.stop(&self.name, STOP_GRACE).await.is_err() {
                if timeout(ENGINE_PAUSE, self.ended()).await.is_ok() {
                    break;
                }
            }
        }
    }

    /// A dead container that the engine cannot remove now is cleared away by the agent.
    pub async fn finish(&self) {
        self.over.cancel();
        while self.engine.remove(&self.name).await.is_err() {
            if let Some(first) = &self.first {
                let _ = rustix::process::pidfd_send_signal(
                    &first.handle,
                    rustix::process::Signal::KILL,
                );
            }
            if timeout(ENGINE_PAUSE, self.ended()).await.is_ok() {
                break;
            }
        }
        self.ended().await;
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

fn recipe(launch: &Launch, plan: &ContainerPlan) -> Result<Recipe> {
    let (model, resources) = (&launch.template.model, &launch.template.resources);
    let port = model.container.as_ref().context("the template names no image")?.port;
    let probes =
        [model.probes.start.as_ref(), Some(&model.probes.ready), model.probes.live.as_ref()];
    let probed: BTreeSet<_> = probes.into_iter().filter_map(|probe| probe?.port).collect();
    let environment = Environment::of(launch, port);
    let variables: BTreeMap<_, _> = environment.variables().into_iter().collect();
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
