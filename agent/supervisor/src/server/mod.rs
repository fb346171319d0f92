//! One run of the model server, as a host process or in a container.

mod children;
mod container;
mod environment;
mod process;

use std::io::PipeWriter;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::oneshot;

use self::container::ModelContainer;
use self::environment::Environment;
use self::process::ModelProcess;
use crate::log::Log;
use crate::protocol::Launch;
use crate::redaction::Redacted;

/// From SIGTERM to SIGKILL.
pub const STOP_GRACE: Duration = Duration::from_secs(30);

pub struct Server<'a> {
    launch: &'a Launch,
    runs_as: Kind<'a>,
    last_output: oneshot::Receiver<Vec<String>>,
}

enum Kind<'a> {
    Process(ModelProcess<'a>),
    Container(Box<ModelContainer>),
}

impl<'a> Server<'a> {
    pub async fn start(launch: &'a Launch, log: &Log) -> Result<Self> {
        let (output, last_output) = record_output(launch, log)?;
        let runs_as = match &launch.container {
            None => Kind::Process(ModelProcess::start(launch, log, output)?),
            Some(plan) => {
                Kind::Container(ModelContainer::start(launch, plan, log, output).await?.into())
            }
        };
        Ok(Self { launch, runs_as, last_output })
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
        match &self.runs_as {
            Kind::Process(process) => process.exec(&words(process.port)).await,
            Kind::Container(container) => container.exec(&words(container.port)).await,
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
        match &self.runs_as {
            Kind::Process(process) => process.exit().await,
            Kind::Container(container) => container.exit().await,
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

fn out_of_memory(limit: Option<berth_model::units::Memory>) -> String {
    match limit {
        Some(limit) => format!("ran out of memory at its limit of {limit}; raise resources.memory"),
        None => "was killed because its host ran out of memory".into(),
    }
}
