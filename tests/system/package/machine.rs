//! A Debian host that boots systemd, in a container on a test's own network.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Output, Sandbox, until};

/// What `prepare` made.
const PREPARED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/system");

pub enum Cgroups {
    /// Version 2 alone, as on current distributions.
    Unified,
    /// Hybrid, where the machine that runs the test is.
    Inherited,
}

pub struct Machine<'a> {
    sandbox: &'a Sandbox,
    name: &'static str,
    podman_state: TempDir,
    pub ip: String,
}

impl<'a> Machine<'a> {
    /// The sandbox is at `/srv/test` in it, and the package at `/srv/berth.deb`.
    pub async fn boot(sandbox: &'a Sandbox, name: &'static str, cgroups: Cgroups) -> Self {
        let podman_state = TempDir::new().unwrap();
        let machine = Self { sandbox, name, podman_state, ip: sandbox.ip_of(name) };
        let prepared = Path::new(PREPARED).canonicalize().unwrap().display().to_string();
        let parent = std::env::var("BERTH_TEST_CGROUP").unwrap();
        let remount = match cgroups {
            Cgroups::Unified => "umount -R /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup",
            Cgroups::Inherited => "",
        };
        let mut run = machine.podman();
        // "host" is the namespace that podman is started in. systemd's sandboxing needs SYS_ADMIN,
        // and podman's own limits can exceed what it may set.
        let flags = format!(
            "run --detach --name {name} --hostname {name} --network host --systemd always \
             --cgroupns private --cgroup-parent /{parent} --cap-add SYS_ADMIN,SYS_PTRACE \
             --ulimit nofile=4096:4096 --ulimit nproc=4096:4096"
        );
        run.args(flags.split(' '))
            .args(["--volume", &format!("{}:/srv/test:ro", sandbox.path("").display())])
            .args(["--volume", &format!("{prepared}/berth.deb:/srv/berth.deb:ro")])
            .args(["--rootfs", &format!("{prepared}/root:O")])
            .args(["sh", "-ec", &format!("{remount}\nexec /sbin/init")]);
        Sandbox::run(run).await.ok();
        machine.until("systemctl is-active multi-user.target").await;
        machine
    }

    /// The default runtime, crun, refuses hybrid cgroups.
    fn podman(&self) -> Command {
        let network = self.sandbox.network.as_ref().unwrap();
        let mut podman = network.command_on(self.name, "podman".as_ref());
        for dir in ["root", "runroot", "tmpdir"] {
            podman.arg(format!("--{dir}")).arg(self.podman_state.path().join(dir));
        }
        let flags = "--runtime runc --cgroup-manager cgroupfs --events-backend none";
        podman.args(flags.split(' '));
        podman
    }

    fn shell(&self, script: &str) -> Command {
        let mut exec = self.podman();
        exec.args(["exec", "--env", "BERTH_CONFIG=/var/lib/berth/scheduler/client.toml"]);
        exec.args([self.name, "sh", "-ec", script]);
        exec
    }

    pub async fn try_sh(&self, script: &str) -> Output {
        Sandbox::run(self.shell(script)).await
    }

    pub async fn sh(&self, script: &str) -> String {
        self.try_sh(script).await.ok().trim().into()
    }

    pub async fn until(&self, script: &str) {
        until(script, async || self.try_sh(script).await, |output| output.succeeded).await;
    }

    /// Adds settings to the sample file, and starts the service for good.
    pub async fn enable(&self, service: &str, settings: &str) {
        let file = format!("/etc/berth/{service}.toml");
        self.sh(&format!("echo '{settings}' >>{file}; systemctl enable --now berth-{service}"))
            .await;
    }
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = self.shell("journalctl --lines 40 --unit 'berth-*'").output().unwrap();
            eprintln!("--- {}\n{}", self.name, String::from_utf8_lossy(&journal.stdout));
        }
        let _ = self.podman().args(["rm", "--force", "--time", "0", self.name]).output();
    }
}
