//! A folder and a loopback address of one test's own, and the processes that it starts.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid};
use tempfile::TempDir;

use super::{Network, PATIENCE, until};

const NOBODY: u32 = 65534;

pub struct Sandbox {
    dir: TempDir,
    ip: String,
    /// For the services started from now on.
    pub env: Vec<(OsString, OsString)>,
    /// If there is one, each service gets a host of its own on it.
    pub network: Option<Network>,
    berth: PathBuf,
    uid: Option<u32>,
}

#[derive(Debug)]
pub struct Output {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded, "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn failed(self) -> String {
        assert!(!self.succeeded, "{self:#?}");
        self.stderr
    }
}

impl Sandbox {
    pub fn new() -> Self {
        // A root agent's replicas run as nobody, who must reach the model and its control files.
        let dir =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
        let ip =
            format!("127.{}.{}.{}", fastrand::u8(100..), fastrand::u8(..), fastrand::u8(1..255));
        let berth = env!("CARGO_BIN_EXE_berth-under-test").into();
        let sandbox = Self { dir, ip, env: Vec::new(), network: None, berth, uid: None };
        sandbox.install(env!("CARGO_BIN_EXE_test-model").as_ref(), "test-model");
        sandbox
    }

    /// berth runs as an ordinary user, even when the tests run as root.
    pub fn unprivileged() -> Self {
        let mut sandbox = Self::new();
        if Uid::effective().is_root() {
            sandbox.berth = sandbox.install(&sandbox.berth, "berth");
            std::os::unix::fs::chown(sandbox.dir.path(), Some(NOBODY), None).unwrap();
            sandbox.uid = Some(NOBODY);
        }
        sandbox
    }

    /// By another process, since a file that any of our forks holds open for writing cannot run.
    fn install(&self, program: &Path, name: &str) -> PathBuf {
        assert!(
            Command::new("install").arg(program).arg(self.path(name)).status().unwrap().success()
        );
        self.path(name)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        let (draft, path) = (self.path("draft"), self.path(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub fn copy(&self, from: &str, to: &str) {
        assert!(
            Command::new("cp")
                .arg("-a")
                .args([from, to].map(|name| self.path(name)))
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// A spec for the test model, whose control files are in the folder `name`.
    pub fn spec(&self, name: &str, rest: &str) -> String {
        let (model, control) = (self.path("test-model"), self.path(name));
        format!("name: {name}\ncommand: [{model:?}]\nenv:\n  CONTROL: {control:?}\n{rest}\n")
    }

    /// `words` are split at spaces, and relative paths are in the sandbox.
    pub fn command(&self, words: &str) -> Command {
        self.with_arguments(Command::new(&self.berth), words)
    }

    /// Where the service called `name` listens.
    pub fn ip_of(&self, name: &str) -> String {
        self.network.as_ref().map_or(self.ip.clone(), |network| network.ip_of(name))
    }

    fn with_arguments(&self, mut command: Command, words: &str) -> Command {
        command.args(words.split_whitespace()).current_dir(self.dir.path()).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.dir.path());
        command.envs(self.env.iter().cloned());
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }

    pub async fn run(command: Command) -> Output {
        Self::run_within(PATIENCE, command).await
    }

    pub async fn run_within(limit: Duration, command: Command) -> Output {
        let shown = format!("{command:?}");
        let mut command = tokio::process::Command::from(command);
        let output = tokio::time::timeout(limit, command.kill_on_drop(true).output()).await;
        let output = output.unwrap_or_else(|_| panic!("{shown} did not end")).unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output {
            succeeded: output.status.success(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    pub fn start(&self, name: &str, words: &str) -> Service {
        let log = self.path(&format!("{name}.log"));
        let file = File::create(&log).unwrap();
        let mut command = match &self.network {
            Some(network) => self.with_arguments(network.command_on(name, &self.berth), words),
            None => self.command(words),
        };
        // Its own group, as a shell gives a job, so that Ctrl-C can be sent as a terminal does.
        command.stdout(file.try_clone().unwrap()).stderr(file).process_group(0);
        Service { child: command.spawn().unwrap(), name: name.into(), words: words.into(), log }
    }

    pub fn restart(&self, service: &mut Service) {
        self.restart_with(service, "");
    }

    pub fn restart_with(&self, service: &mut Service, more_flags: &str) {
        service.kill();
        *service = self.start(&service.name.clone(), &format!("{} {more_flags}", service.words));
    }

    /// Every living process whose command line or environment mentions the sandbox.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let mark = self.dir.path().to_str().unwrap();
        let all = procfs::process::all_processes().unwrap().flatten();
        all.filter_map(|process| {
            let (line, env) = (process.cmdline().ok()?.join(" "), process.environ().ok()?);
            let ours = line.contains(mark)
                || env.values().any(|value| value.to_string_lossy().contains(mark));
            ours.then_some((process.pid, line))
        })
        .collect()
    }
}

impl Drop for Sandbox {
    /// Replicas outlive their agents by design, so they are ended here.
    fn drop(&mut self) {
        let within = |dir: &Path| {
            fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        let tops: Vec<_> =
            within(self.dir.path()).chain([self.path(".local/share/berth/dev")]).collect();
        let data_dirs: Vec<_> =
            tops.iter().flat_map(|top| within(&top.join("hosts"))).chain(tops.clone()).collect();
        let clear = move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            data_dirs.iter().try_for_each(|dir| runtime.block_on(berth_agent::kill_replicas(dir)))
        };
        if let Err(error) = std::thread::spawn(clear).join().unwrap() {
            eprintln!("replicas may be left: {error:#}");
        }
    }
}

pub struct Service {
    child: Child,
    name: String,
    words: String,
    log: PathBuf,
}

impl Service {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub async fn until_logged(&self, part: &str) -> String {
        until(
            &format!("{} logs {part:?}", self.name),
            async || self.log(),
            |log| log.contains(part),
        )
        .await
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }

    /// To its whole process group.
    pub fn send(&self, sent: Signal) {
        nix::sys::signal::killpg(Pid::from_raw(self.child.id() as i32), sent).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        until("it exits", async || self.child.try_wait().unwrap(), Option::is_some).await.unwrap()
    }

    pub async fn stop(&mut self, sent: Signal) {
        self.send(sent);
        assert!(self.exit().await.success(), "{}", self.log());
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.name, self.log());
        }
    }
}

pub fn signal(pid: u32, sent: Signal) {
    kill(Pid::from_raw(pid as i32), sent).unwrap();
}

pub fn is_running(pid: u32) -> bool {
    procfs::process::Process::new(pid as i32).is_ok_and(|process| process.is_alive())
}
