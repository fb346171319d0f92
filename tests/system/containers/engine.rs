//! A real container engine, with a registry that wants a password, on one host of a test's network.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};

use nix::sys::signal::Signal;

use crate::harness::{Output, Sandbox, signal, until};

pub const IMAGE: &str = "127.0.0.1:5000/team/model:1";
pub const LOGIN: &str = "tester:open sesame";
/// bcrypt of that password.
const HTPASSWD: &str = "tester:$2b$04$y4OCXeLigX/eKp9viZWFD.VfRhvcRpM0SMgKo/zejr/pmOL8/Q0i6";
/// The host that it runs on. Without a network it runs beside the test, which only one can.
pub const HOST: &str = "a0";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Docker,
    Podman,
}

pub struct Engine {
    kind: Kind,
    dir: String,
    namespace: String,
    daemon: Child,
    registry: Child,
}

impl Engine {
    pub async fn start(sandbox: &Sandbox, kind: Kind) -> Self {
        let parent = std::env::var("BERTH_TEST_CGROUP").unwrap();
        let dir = sandbox.path("engine").display().to_string();
        // crun refuses hybrid cgroups, and Podman's own limits can exceed what it may set.
        let podman = format!(
            "[containers]\ndefault_ulimits = ['nofile=4096:4096', 'nproc=4096:4096']\n\
             [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'none'\n\
             tmp_dir = '{dir}/tmp'\n[network]\nnetwork_config_dir = '{dir}/networks'\n"
        );
        let docker = serde_json::json!({
            "data-root": format!("{dir}/root"), "exec-root": format!("{dir}/run"),
            "pidfile": format!("{dir}/pid"), "hosts": [format!("unix://{dir}/socket")],
            "cgroup-parent": format!("/{parent}"), "live-restore": true, "log-level": "warn",
            // Otherwise it would filter the bridges of every other test.
            "iptables": sandbox.network.is_some(),
            "deprecated-key-path": format!("{dir}/key.json"),
            "default-ulimits": {"nofile": {"Name": "nofile", "Soft": 4096, "Hard": 4096}},
        });
        let registry = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {dir}/registry}}}}\n\
             http: {{addr: '127.0.0.1:5000'}}\nauth: {{htpasswd: {{realm: test, path: {dir}/htpasswd}}}}"
        );
        let files = [
            ("containers.conf", &*podman),
            ("registries.conf", "[[registry]]\nlocation = '127.0.0.1:5000'\ninsecure = true"),
            ("daemon.json", &docker.to_string()),
            ("registry.yaml", &registry),
            ("htpasswd", HTPASSWD),
        ];
        files.iter().for_each(|(name, text)| sandbox.write(&format!("engine/{name}"), text));
        let network = sandbox.network.as_ref();
        let namespace = network.map_or("/proc/self/ns/net".into(), |it| it.namespace_file(HOST));
        let spawn = |script: &str| shell(&dir, &namespace, script).spawn().unwrap();
        let (daemon, registry) = (
            spawn(kind.daemon()),
            spawn("exec docker-registry serve registry.yaml >registry.log 2>&1"),
        );
        let engine = Self { kind, dir, namespace, daemon, registry };
        engine.until("curl -sS http://127.0.0.1:5000/v2/ && $cli version").await;
        let image = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/system/model.tar");
        engine
            .sh(&format!(
                "pusher='podman --root pusher/root --runroot pusher/run --tmpdir pusher/tmp --storage-driver vfs'
                 $pusher import --change 'ENTRYPOINT [\"/test-model\"]' --change 'CMD [\"default\"]' \
                   --change 'STOPSIGNAL SIGINT' --change 'ENV NVIDIA_VISIBLE_DEVICES=all' {image} {IMAGE}
                 $pusher push --creds '{LOGIN}' {IMAGE}"
            ))
            .await;
        engine
    }

    pub fn socket(&self) -> String {
        format!("{}/socket", self.dir)
    }

    /// On the engine's host. `$cli` is its command line.
    pub async fn try_sh(&self, script: &str) -> Output {
        Sandbox::run(self.shell(script)).await
    }

    pub async fn sh(&self, script: &str) -> String {
        self.try_sh(script).await.ok().trim().into()
    }

    pub async fn until(&self, script: &str) {
        until(script, async || self.try_sh(script).await, |output| output.succeeded).await;
    }

    pub async fn until_no_container(&self) {
        self.until("all=$($cli ps --all --quiet) && test -z \"$all\"").await;
    }

    fn shell(&self, script: &str) -> Command {
        let cli = match self.kind {
            Kind::Docker => "docker --host",
            Kind::Podman => "podman --remote --url",
        };
        shell(
            &self.dir,
            &self.namespace,
            &format!("cli='{cli} unix://{}'\n{script}", self.socket()),
        )
    }

    /// Its containers go on running.
    pub fn stop(&mut self) {
        signal(self.daemon.id(), Signal::SIGTERM);
        self.daemon.wait().unwrap();
    }

    pub fn send(&self, sent: Signal) {
        signal(self.daemon.id(), sent);
    }

    pub async fn start_again(&mut self) {
        self.daemon = self.shell(self.kind.daemon()).spawn().unwrap();
        self.until("$cli version").await;
    }

    pub fn stop_registry(&mut self) {
        let _ = self.registry.kill();
        self.registry.wait().unwrap();
    }
}

impl Kind {
    fn daemon(self) -> &'static str {
        match self {
            Self::Docker => "exec dockerd --config-file daemon.json >>log 2>&1",
            Self::Podman => {
                "exec podman --root $PWD/root --runroot $PWD/run system service --time 0 unix://$PWD/socket >>log 2>&1"
            }
        }
    }
}

/// Stand-ins for NVIDIA's tools go in the sandbox's `bin`.
fn shell(dir: &str, namespace: &str, script: &str) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net={namespace}")).args(["sh", "-ec", script]).current_dir(dir);
    command.env_clear().env("HOME", dir).env("PATH", format!("{dir}/../bin:/usr/sbin:/usr/bin"));
    command.env("CONTAINERS_CONF", format!("{dir}/containers.conf"));
    command.env("CONTAINERS_REGISTRIES_CONF", format!("{dir}/registries.conf"));
    command.stdin(File::open("/dev/null").unwrap());
    command
}

impl Drop for Engine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(Path::new(&self.dir).join("log")).unwrap_or_default();
            eprintln!("--- engine\n{log}");
        }
        self.stop_registry();
        if self.daemon.try_wait().unwrap().is_none() {
            self.send(Signal::SIGCONT);
            let _ = self
                .shell(
                    "$cli kill $($cli ps --quiet) || :; $cli rm --force $($cli ps --all --quiet)",
                )
                .output();
            self.stop();
        }
        let unmount = "findmnt -rno TARGET | grep \"^$PWD/\" | sort -r | xargs -r umount --lazy";
        let _ = self.shell(unmount).output();
    }
}
