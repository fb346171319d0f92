//! Starting the model server as a host process, and making sure that all of it ends.

use std::ffi::OsStr;
use std::io::{ErrorKind, PipeWriter};
use std::net::{Ipv4Addr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{self, Gid, Pid, Uid};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::oneshot;

use crate::log::Log;
use crate::process_tree;
use crate::protocol::{Account, Launch};
use crate::redaction::Redacted;

pub struct ModelProcess {
    pub port: u16,
    pub pid: u32,
    _port_claim: UnixDatagram,
    child_events: unix::Signal,
    /// How the server's first process ended.
    exit: Option<String>,
    last_output: oneshot::Receiver<Vec<String>>,
}

impl ModelProcess {
    pub fn start(launch: &Launch, log: &Log) -> Result<Self> {
        let (port, port_claim) = claim_port()?;
        let child_events = unix::signal(SignalKind::child())?;
        let (output, input) = std::io::pipe()?;
        let child =
            command(launch, port, input)?.spawn().map_err(|error| explain(launch, &error))?;
        let pid = child.id();
        log.note(&format!("started with pid {pid} and PORT {port}"));
        let (log, (finished, last_output)) = (log.clone(), oneshot::channel());
        let output =
            Redacted::new(output, launch.secrets.values().map(|secret| secret.0.clone()).collect());
        std::thread::spawn(move || finished.send(log.record(output)));
        Ok(Self { port, pid, _port_claim: port_claim, child_events, exit: None, last_output })
    }

    /// Waits for the first process to end, and says how it did. Cancel-safe.
    pub async fn exit(&mut self) -> String {
        loop {
            self.reap();
            if let Some(exit) = &self.exit {
                return exit.clone();
            }
            self.child_events.recv().await;
        }
    }

    /// Asks the server to stop, and waits until it and all of its workers have.
    pub async fn terminate(&mut self) {
        self.signal_group(Signal::SIGTERM);
        self.exit().await;
        // Those that have left its process group have not been asked yet.
        signal_children(Signal::SIGTERM);
        while self.reap() {
            self.child_events.recv().await;
        }
    }

    /// Kills whatever is left, and returns the last lines of output once no process remains.
    pub async fn finish(&mut self) -> Vec<String> {
        self.signal_group(Signal::SIGKILL);
        // Each round's orphans are the next round's children.
        while self.reap() {
            signal_children(Signal::SIGKILL);
            let _ = tokio::time::timeout(Duration::from_millis(50), self.child_events.recv()).await;
        }
        let output = tokio::time::timeout(Duration::from_secs(1), &mut self.last_output).await;
        output.ok().and_then(Result::ok).unwrap_or_default()
    }

    /// Only while the leader is unreaped is its pid certain to be ours.
    fn signal_group(&self, signal: Signal) {
        if self.exit.is_none() {
            let _ = killpg(Pid::from_raw(self.pid as i32), signal);
        }
    }

    /// Returns whether any child remains.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, how) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) => (pid, format!("exited with status {code}")),
                Ok(WaitStatus::Signaled(pid, signal, _)) => {
                    (pid, format!("was killed by {signal}"))
                }
                Err(Errno::ECHILD) => {
                    self.exit.get_or_insert_with(|| "was killed by a signal".into());
                    return false;
                }
                // A child was reaped, but nix has no name for the signal that killed it.
                Err(Errno::EINVAL) => continue,
                Ok(_) | Err(_) => return true,
            };
            if pid.as_raw() as u32 == self.pid {
                self.exit.get_or_insert(how);
            }
        }
    }
}

fn signal_children(signal: Signal) {
    for child in process_tree::own_children() {
        let _ = kill(Pid::from_raw(child), signal);
    }
}

/// A server may load for minutes before it binds. The abstract socket keeps other supervisors off
/// its port meanwhile, so that no replica's requests reach another's server.
fn claim_port() -> Result<(u16, UnixDatagram)> {
    for _ in 0..100 {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let name = SocketAddr::from_abstract_name(format!("berth-model-port-{port}"))?;
        if let Ok(claim) = UnixDatagram::bind_addr(&name) {
            return Ok((port, claim));
        }
    }
    Err(anyhow!("no loopback port is free"))
}

fn command(launch: &Launch, port: u16, output: PipeWriter) -> Result<Command> {
    let (model, port) = (&launch.template.model, port.to_string());
    let expand = |text: &String| text.replace("$(PORT)", &port);
    let mut words = model.command.iter().chain(&model.args).map(expand);
    let mut command = Command::new(words.next().context("the command is empty")?);
    let devices: Vec<_> = launch.devices.iter().map(ToString::to_string).collect();
    let folder = model.folder.as_ref().map_or(&*launch.work_dir, Path::new);
    ensure!(folder.is_dir(), "its folder {} does not exist", folder.display());
    if std::env::var_os("HOME").is_none() {
        command.env("HOME", &launch.work_dir);
    }
    command
        .args(words)
        .current_dir(folder)
        .env("PWD", folder)
        // Otherwise Python holds its output back, and loses it when killed.
        .env("PYTHONUNBUFFERED", "1")
        .envs(model.env.iter().map(|(name, value)| (name, expand(value))))
        .envs(launch.secrets.iter().map(|(name, secret)| (name, OsStr::from_bytes(&secret.0))))
        .envs([
            ("PORT", &port),
            ("AIP_HTTP_PORT", &port),
            ("CUDA_VISIBLE_DEVICES", &devices.join(",")),
        ])
        .envs(
            launch
                .template
                .concurrency_limit
                .map(|limit| ("MAX_CONCURRENT_TASKS", limit.to_string())),
        )
        .envs(launch.marks())
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output)
        .process_group(0);
    let entrance = launch.cgroup.as_ref().map(|cgroup| cgroup.model_entrance()).transpose()?;
    let account = launch.host.run_as;
    let confine = move || {
        if let Some(entrance) = &entrance {
            unistd::write(entrance, b"0")?;
        }
        if let Some(Account { uid, gid }) = account {
            unistd::setgroups(&[])?;
            unistd::setgid(Gid::from_raw(gid))?;
            unistd::setuid(Uid::from_raw(uid))?;
            nix::sys::prctl::set_no_new_privs()?;
        }
        // Last, since changing user clears it.
        Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)
    };
    #[allow(unsafe_code)]
    // SAFETY: between fork and exec, `confine` makes only system calls and allocates nothing.
    unsafe {
        command.pre_exec(confine)
    };
    Ok(command)
}

fn explain(launch: &Launch, error: &std::io::Error) -> anyhow::Error {
    let program = &launch.template.model.command[0];
    let hint = match (error.kind(), launch.host.run_as) {
        (ErrorKind::NotFound | ErrorKind::PermissionDenied, _) if program.contains(' ') => {
            "; separate the program and its arguments with commas".into()
        }
        (ErrorKind::PermissionDenied, Some(Account { uid, .. })) => {
            format!("; replicas run as uid {uid} here (the agent's --run-as)")
        }
        _ => String::new(),
    };
    anyhow!("cannot run {program:?}: {error}{hint}")
}
