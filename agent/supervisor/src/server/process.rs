//! The model server as a host process.

use std::ffi::OsString;
use std::io::{ErrorKind, PipeWriter};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::{self as unix, UnixDatagram};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::Signal;
use nix::unistd::{self, Gid, Pid, Uid};
use tokio::net::TcpStream;

use super::Death;
use super::children::{Children, Ending};
use super::environment::Environment;
use crate::cgroup::Cgroup;
use crate::log::Log;
use crate::process_tree;
use crate::protocol::{Account, Launch};

pub struct ModelProcess<'a> {
    launch: &'a Launch,
    /// What it was told when it started.
    concurrency_limit: Option<u32>,
    pub pid: u32,
    pub port: u16,
    _port_claim: UnixDatagram,
    children: Children,
    earlier_memory_kills: Option<u64>,
}

impl<'a> ModelProcess<'a> {
    pub fn start(
        launch: &'a Launch,
        concurrency_limit: Option<u32>,
        log: &Log,
        output: PipeWriter,
    ) -> Result<Self> {
        let ((port, port_claim), model) = (claim_port()?, &launch.template.model);
        let earlier_memory_kills = launch.cgroup.as_ref().and_then(Cgroup::memory_kills);
        let words = [&model.command[..], &model.args].concat();
        let mut command =
            command(launch, concurrency_limit, port, &Environment::of(launch, port).words(&words))?;
        command.stdout(output.try_clone()?).stderr(output);
        let children = Children::default();
        let pid = children.spawn(command).map_err(|error| explain(launch, &words[0], &error))?;
        log.note(&format!("started with pid {pid} and PORT {port}"));
        let pid = pid.as_raw() as u32;
        Ok(Self {
            launch,
            concurrency_limit,
            pid,
            port,
            _port_claim: port_claim,
            children,
            earlier_memory_kills,
        })
    }

    fn leader(&self) -> Pid {
        Pid::from_raw(self.pid as i32)
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    pub async fn connect(&self) -> Result<TcpStream> {
        let stream = TcpStream::connect(self.address()).await.ok();
        // With no listener, a connection can be given its own target as its source port.
        let stream = stream.filter(|it| it.local_addr().is_ok_and(|own| own.port() != self.port));
        stream.with_context(|| format!("nothing listens on {}, its PORT", self.address()))
    }

    /// Only a server that listens on every address has its port on another one too.
    pub fn is_exposed(&self) -> bool {
        TcpListener::bind((Ipv4Addr::new(127, 66, 66, 66), self.port))
            .is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    }

    pub async fn exec(&self, words: &[String]) -> Result<Ending> {
        struct Running<'a>(&'a Children, Pid);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.kill_and_forget(self.1);
            }
        }
        let spawned =
            self.children.spawn(command(self.launch, self.concurrency_limit, self.port, words)?);
        let pid = spawned.map_err(|error| explain(self.launch, &words[0], &error))?;
        let _killed_on_timeout = Running(&self.children, pid);
        Ok(self.children.ending(pid).await)
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        self.launch.cgroup.as_ref().map_or_else(process_tree::cpu_time, Cgroup::cpu_time)
    }

    pub fn memory_kills(&self) -> Option<u64> {
        self.launch.cgroup.as_ref()?.memory_kills()?.checked_sub(self.earlier_memory_kills?)
    }

    pub async fn exit(&self) -> Death {
        let ending = Some(self.children.ending(self.leader()).await);
        Death { ending, out_of_memory: self.memory_kills() > Some(0) }
    }

    pub async fn terminate(&self) {
        self.children.signal_group(self.leader(), Signal::SIGTERM);
        self.children.ending(self.leader()).await;
        // Those that have left its process group have not been asked yet.
        self.children.signal_all(Signal::SIGTERM);
        self.children.none_left().await;
    }

    pub async fn finish(&self) {
        self.children.signal_group(self.leader(), Signal::SIGKILL);
        self.children.kill_all().await;
    }
}

/// A server may load for minutes before it binds. The abstract socket keeps other supervisors off
/// its port meanwhile, so that no replica's requests reach another's server.
fn claim_port() -> Result<(u16, UnixDatagram)> {
    for _ in 0..100 {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let name = unix::SocketAddr::from_abstract_name(format!("berth-model-port-{port}"))?;
        if let Ok(claim) = UnixDatagram::bind_addr(&name) {
            return Ok((port, claim));
        }
    }
    Err(anyhow!("no loopback port is free"))
}

/// With the server's user, folder, variables and cgroups.
fn command(
    launch: &Launch,
    concurrency_limit: Option<u32>,
    port: u16,
    words: &[String],
) -> Result<Command> {
    let (program, args) = words.split_first().context("the command is empty")?;
    let mut command = Command::new(program);
    let devices: Vec<_> = launch.devices.iter().map(ToString::to_string).collect();
    let folder = launch.template.model.folder.as_ref().map_or(&*launch.work_dir, Path::new);
    ensure!(folder.is_dir(), "its folder {} does not exist", folder.display());
    if std::env::var_os("HOME").is_none() {
        command.env("HOME", &launch.work_dir);
    }
    let variables = Environment::of(launch, port).variables(concurrency_limit).into_iter();
    command
        .args(args)
        .current_dir(folder)
        .env("PWD", folder)
        .envs(variables.map(|(name, value)| (name, OsString::from_vec(value))))
        .env("CUDA_VISIBLE_DEVICES", devices.join(","))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0);
    let entrances = launch.cgroup.as_ref().map(Cgroup::model_entrances).transpose()?;
    let account = launch.host.run_as;
    let confine = move || {
        for entrance in entrances.iter().flatten() {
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

fn explain(launch: &Launch, program: &str, error: &std::io::Error) -> anyhow::Error {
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
