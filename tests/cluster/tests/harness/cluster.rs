//! `berth dev`, clusters of separate processes, and the CLI that drives either.

use std::ops::Deref;

use berth_model::api::{DeploymentStatus, Presence, RaftRole, Status};
use berth_model::format;
use berth_model::state::State;
use berth_wire::cipher::CipherKey;
use berth_wire::disk;

use super::{Caller, Output, Sandbox, Service, until, until_true};

/// The CLI, pointed at one cluster.
pub struct Berth {
    pub sandbox: Sandbox,
    pub config: &'static str,
}

impl Berth {
    pub async fn run(&self, words: &str) -> Output {
        let mut command = self.sandbox.command(words);
        command.env("BERTH_CONFIG", self.config);
        Sandbox::run(command).await
    }

    pub async fn run_as(&self, token: &str, words: &str) -> Output {
        let mut command = self.sandbox.command(words);
        command.env("BERTH_CONFIG", self.config).env("BERTH_TOKEN", token.trim());
        Sandbox::run(command).await
    }

    pub async fn run_with_input(&self, words: &str, input: &str) -> Output {
        self.sandbox.write("input", input);
        let mut command = self.sandbox.command(words);
        command
            .env("BERTH_CONFIG", self.config)
            .stdin(std::fs::File::open(self.sandbox.path("input")).unwrap());
        Sandbox::run(command).await
    }

    pub async fn try_apply(&self, spec: &str, flags: &str) -> Output {
        self.sandbox.write("specs/spec.yaml", spec);
        self.run(&format!("apply -f specs/spec.yaml {flags}")).await
    }

    /// Deploys the test model.
    pub async fn deploy(&self, name: &str, rest: &str) -> DeploymentStatus {
        self.try_apply(&self.sandbox.spec(name, rest), "").await.ok();
        self.deployment(name).await
    }

    pub async fn status(&self) -> Status {
        let answer =
            until("status answers", async || self.run("status --json").await, |it| it.succeeded)
                .await;
        serde_json::from_str(&answer.stdout).unwrap()
    }

    pub async fn until_status(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        until(what, async || self.status().await, holds).await
    }

    pub async fn deployment(&self, name: &str) -> DeploymentStatus {
        self.until(name, "it exists", |_| true).await
    }

    pub async fn until(
        &self,
        name: &str,
        what: &str,
        holds: impl Fn(&DeploymentStatus) -> bool,
    ) -> DeploymentStatus {
        let find = async || {
            self.status().await.deployments.into_iter().find(|it| it.name.as_str() == name)
        };
        until(what, find, |found| found.as_ref().is_some_and(&holds)).await.unwrap()
    }

    pub async fn until_at_zero(&self, name: &str) -> DeploymentStatus {
        self.until(name, "it is at zero", |it| it.desired == 0 && it.replicas.is_empty()).await
    }

    pub async fn until_waiting(&self, name: &str, count: usize) -> DeploymentStatus {
        let what = format!("{count} requests wait");
        self.until(name, &what, |it| it.waiting.map(f64::round) == Some(count as f64)).await
    }

    /// One of the variables that `berth env` prints.
    pub async fn env(&self, name: &str) -> String {
        let (exports, prefix) = (self.run("env").await.ok(), format!("export {name}="));
        exports.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().into()
    }

    pub async fn ca(&self) -> Vec<u8> {
        berth_wire::tls::certificate_from_pem(
            &std::fs::read(self.env("BERTH_CA_FILE").await).unwrap(),
        )
        .unwrap()
    }

    pub async fn caller_at(&self, address: &str) -> Caller {
        Caller::new(address, Some(&self.ca().await), &self.env("BERTH_TOKEN").await)
    }

    /// Through a scheduler's own port.
    pub async fn caller(&self) -> Caller {
        self.caller_at(self.env("BERTH_API").await.trim_start_matches("https://")).await
    }

    /// The replicated state, and the cluster key.
    pub async fn export(&self) -> (State, CipherKey) {
        let caller = self.caller().await;
        let export = caller.send(caller.request("GET", "/api/v1/export", Default::default())).await;
        let export = http_body_util::BodyExt::collect(export).await.unwrap().to_bytes();
        let (state, _ca, key): (_, Vec<u8>, _) = disk::unseal(format::LATEST, &export).unwrap();
        (state, key)
    }

    pub async fn join_token(&self, role: &str) -> String {
        self.run(&format!("token join --role {role}")).await.ok().trim().into()
    }
}

pub fn pids(deployment: &DeploymentStatus) -> Vec<u32> {
    deployment.replicas.iter().map(|replica| replica.pid.unwrap()).collect()
}

/// What it has been resized to, oldest first.
pub fn counts(deployment: &DeploymentStatus) -> Vec<u32> {
    deployment.resizes.iter().map(|resize| resize.to).collect()
}

pub fn last_resize(deployment: &DeploymentStatus) -> &str {
    &deployment.resizes.last().unwrap().reason
}

/// Fields drop in order, so services end before the sandbox is cleared.
pub struct Dev {
    pub service: Service,
    berth: Berth,
}

impl Deref for Dev {
    type Target = Berth;

    fn deref(&self) -> &Berth {
        &self.berth
    }
}

impl Dev {
    pub async fn start(flags: &str) -> Self {
        Self::start_in(Sandbox::new(), flags).await
    }

    pub async fn start_in(sandbox: Sandbox, flags: &str) -> Self {
        let service = Self::serve(&sandbox, flags).await;
        Self { service, berth: Berth { sandbox, config: "dev/client.toml" } }
    }

    pub async fn start_again(&mut self, flags: &str) {
        self.service.kill();
        self.service = Self::serve(&self.sandbox, flags).await;
    }

    async fn serve(sandbox: &Sandbox, flags: &str) -> Service {
        let service = sandbox
            .start("dev", &format!("dev --data-dir dev --http-port 0 --https-port 0 {flags}"));
        service.until_logged("berth is serving").await;
        service
    }
}

pub struct Cluster {
    pub schedulers: Vec<Service>,
    pub agents: Vec<Service>,
    pub gateways: Vec<Service>,
    pub berth: Berth,
}

impl Deref for Cluster {
    type Target = Berth;

    fn deref(&self) -> &Berth {
        &self.berth
    }
}

impl Cluster {
    /// With one agent in each of `zones`.
    pub async fn start(schedulers: usize, zones: &[&str]) -> Self {
        Self::start_in(Sandbox::new(), schedulers, zones).await
    }

    pub async fn start_in(sandbox: Sandbox, schedulers: usize, zones: &[&str]) -> Self {
        let berth = Berth { sandbox, config: "s0/client.toml" };
        let mut cluster =
            Self { schedulers: Vec::new(), agents: Vec::new(), gateways: Vec::new(), berth };
        for _ in 0..schedulers {
            cluster.add_scheduler().await;
        }
        for zone in zones {
            cluster.add_agent(&format!("--zone {zone}")).await;
        }
        cluster
    }

    pub fn scheduler_address(&self, index: usize) -> String {
        format!("{}:{}", self.sandbox.ip_of(&format!("s{index}")), 7400 + index)
    }

    /// Returns once it votes, if the group's size lets it.
    pub async fn add_scheduler(&mut self) {
        let index = self.schedulers.len();
        let entry = match index {
            0 => "--init".into(),
            _ => format!("--join {}", self.join_token("scheduler").await),
        };
        let (name, address) = (format!("s{index}"), self.scheduler_address(index));
        let words = format!("scheduler --data-dir {name} --name {name} --listen {address} {entry}");
        self.schedulers.push(self.sandbox.start(&name, &words));
        let config = || std::fs::read_to_string(self.sandbox.path(self.config)).unwrap_or_default();
        until_true("client.toml lists it", || config().contains(&address)).await;
        self.until_status("the voters are odd", |status| {
            status.schedulers.iter().filter(|it| it.role == RaftRole::Learner).count() == index % 2
        })
        .await;
    }

    pub async fn add_agent(&mut self, flags: &str) {
        let (name, token) = (format!("a{}", self.agents.len()), self.join_token("agent").await);
        let words =
            format!("agent --data-dir {name} --name {name} --cpus 8 --join {token} {flags}");
        self.agents.push(self.sandbox.start(&name, &words));
        self.until_status("the host is ready", |status| {
            status
                .hosts
                .iter()
                .any(|host| host.name.as_str() == name && host.state == Presence::Ready)
        })
        .await;
    }

    pub async fn add_gateway(&mut self) -> Caller {
        let (index, token) = (self.gateways.len(), self.join_token("gateway").await);
        let name = format!("g{index}");
        let address = format!("{}:{}", self.sandbox.ip_of(&name), 7500 + index);
        let words =
            format!("gateway --data-dir {name} --name {name} --listen {address} --join {token}");
        self.gateways.push(self.sandbox.start(&name, &words));
        self.gateways[index].until_logged("serving").await;
        self.caller_at(&address).await
    }

    pub async fn leader(&self) -> usize {
        let leader =
            |status: &Status| status.schedulers.iter().position(|it| it.role == RaftRole::Leader);
        leader(
            &self.until_status("there is a leader", |it| !it.stale && leader(it).is_some()).await,
        )
        .unwrap()
    }
}
