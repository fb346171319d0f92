//! One run of the model server, as a host process or in a container.

mod children;
mod container;
mod environment;
mod first_process;
mod process;

use std::cell::Cell;
use std::io::PipeWriter;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use tokio::sync::oneshot;

use self::children::Ending;
use self::container::ModelContainer;
use self::environment::Environment;
use self::process::ModelProcess;
use crate::log::Log;
use crate::protocol::Launch;
use crate::redaction::Redacted;

/// Somebody has removed the container's image. Only the agent can pull it again.
#[derive(Debug)]
pub struct ImageGone;

impl std::fmt::Display for ImageGone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("its image has been removed from the host")
    }
}

struct Death {
    /// Unknown if a container's engine is away.
    ending: Option<Ending>,
    /// Some process of this run was killed for memory.
    out_of_memory: bool,
}

pub struct Server<'a> {
    log: Log,
    logged_memory_kills: Cell<u64>,
    launch: &'a Launch,
    runs_as: Kind<'a>,
    last_output: oneshot::Receiver<Vec<String>>,
}

enum Kind<'a> {
    Process(ModelProcess<'a>),
    Container(Box<ModelContainer>),
}

impl<'a> Server<'a> {
    pub async fn start(
        launch: &'a Launch,
        concurrency_limit: Option<u32>,
        log: &Log,
    ) -> Result<Self> {
        let (output, last_output) = record_output(launch, log)?;
        let runs_as = match &launch.container {
            None => Kind::Process(ModelProcess::start(launch, concurrency_limit, log, output)?),
            Some(plan) => Kind::Container(
                ModelContainer::start(launch, concurrency_limit, plan, log, output).await?.into(),
            ),
        };
        Ok(Self {
            log: log.clone(),
            logged_memory_kills: Cell::new(0),
            launch,
            runs_as,
            last_output,
        })
    }

    /// `None` for a container that exited at once.
    pub fn pid(&self) -> Option<u32> {
        match &self.runs_as {
            Kind::Process(process) => Some(process.pid),
            Kind::Container(container) => container.pid(),
        }
    }

    /// The process that all of the server's are, or descend from.
    pub fn ancestor(&self) -> Option<u32> {
        match &self.runs_as {
            Kind::Process(_) => Some(std::process::id()),
            Kind::Container(container) => container.pid(),
        }
    }

    /// Where to reach one of its ports: by default, the one that it serves on.
    pub fn address(&self, port: Option<u16>) -> Option<SocketAddr> {
        match &self.runs_as {
            Kind::Process(process) => Some(process.address()),
            Kind::Container(container) => container.address(port),
        }
    }

    /// Connects to the server itself, or says why that cannot be done.
    pub async fn connect(&self, port: Option<u16>) -> Result<tokio::net::TcpStream> {
        match &self.runs_as {
            Kind::Process(process) => process.connect().await,
            Kind::Container(container) => container.connect(port).await,
        }
    }

    /// Whether a host process listens on every address.
    pub fn is_exposed(&self) -> bool {
        matches!(&self.runs_as, Kind::Process(process) if process.is_exposed())
    }

    /// Runs a command beside the server, and fails unless it exits with 0.
    pub async fn exec(&self, command: &[String]) -> Result<()> {
        let words = |port| Environment::of(self.launch, port).words(command);
        let ending = match &self.runs_as {
            Kind::Process(process) => process.exec(&words(process.port)).await?,
            Kind::Container(container) => container.exec(&words(container.port)).await?,
        };
        ensure!(ending == Ending::Status(0), "{:?} {ending}", command[0]);
        Ok(())
    }

    /// Whether commands can be run beside it at all.
    pub async fn check_engine(&self) -> Result<()> {
        match &self.runs_as {
            Kind::Process(_) => Ok(()),
            Kind::Container(container) => container.check_engine().await,
        }
    }

    /// A server can outlive the loss of a worker, and say nothing of it.
    pub fn log_memory_kills(&self) {
        let kills = match &self.runs_as {
            Kind::Process(process) => process.memory_kills(),
            Kind::Container(container) => container.memory_kills(),
        };
        if kills.is_some_and(|kills| kills > self.logged_memory_kills.replace(kills)) {
            self.log.note(&format!("one of its processes {}", self.out_of_memory()));
        }
    }

    fn out_of_memory(&self) -> String {
        match self.launch.template.resources.memory {
            Some(limit) => {
                format!("ran out of memory at its limit of {limit}; raise resources.memory")
            }
            None => "was killed because its host ran out of memory".into(),
        }
    }

    /// Of all that it has started, too.
    pub fn cpu_time(&self) -> Option<Duration> {
        match &self.runs_as {
            Kind::Process(process) => process.cpu_time(),
            Kind::Container(container) => container.cpu_time(),
        }
    }

    /// Waits for its first process to end, and says how it did. Cancel-safe.
    pub async fn exit(&self) -> String {
        let Death { ending, out_of_memory } = match &self.runs_as {
            Kind::Process(process) => process.exit().await,
            Kind::Container(container) => container.exit().await,
        };
        match (ending, out_of_memory) {
            (None, false) => "stopped, and its container engine does not say why".into(),
            (Some(ending), false) => ending.to_string(),
            (None | Some(Ending::Signal(Some(Signal::SIGKILL))), true) => self.out_of_memory(),
            (Some(ending), true) => {
                format!("{ending}; earlier, one of its processes {}", self.out_of_memory())
            }
        }
    }

    /// Asks it to stop, and waits until it and all of its workers have.
    pub async fn terminate(&self) {
        match &self.runs_as {
            Kind::Process(process) => process.terminate().await,
            Kind::Container(container) => container.terminate().await,
        }
    }

    /// Kills whatever is left, and returns the last lines of output once no process remains.
    pub async fn finish(&mut self) -> Vec<String> {
        match &self.runs_as {
            Kind::Process(process) => process.finish().await,
            Kind::Container(container) => container.finish().await,
        }
        let output = tokio::time::timeout(Duration::from_secs(1), &mut self.last_output).await;
        output.ok().and_then(Result::ok).unwrap_or_default()
    }
}

/// The last lines arrive once every copy of the pipe is closed.
fn record_output(
    launch: &Launch,
    log: &Log,
) -> Result<(PipeWriter, oneshot::Receiver<Vec<String>>)> {
    let (output, input) = std::io::pipe()?;
    let (log, (finished, last_output)) = (log.clone(), oneshot::channel());
    let secrets = launch.secrets.values().map(|secret| secret.0.clone()).collect();
    std::thread::spawn(move || finished.send(log.record(Redacted::new(output, secrets))));
    Ok((input, last_output))
}
