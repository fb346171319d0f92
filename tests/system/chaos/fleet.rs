//! The cluster under test: three schedulers, two gateways, and a GPU host in each of three zones.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use berth_gpu::sim::Machine;
use berth_nvml_standin::StandIn;

use super::gpus::Gpus;
use crate::cluster_of_hosts;
use crate::harness::{Caller, Cluster, Network, Sandbox, Service};

pub const SCHEDULERS: [&str; 3] = ["s0", "s1", "s2"];
pub const AGENTS: [&str; 3] = ["a0", "a1", "a2"];
pub const GATEWAYS: [&str; 2] = ["g0", "g1"];
/// Under load, and never changed.
pub const STEADY: &str = "steady";
/// Under load, and changed all the time.
pub const ROLLING: &str = "rolling";
pub const FIRST_REPLICAS: u32 = 3;
const GPU_TYPE: &str = "l4";
/// Two hosts have room for every replica.
const GPUS_PER_HOST: u32 = 6;
const TAKEN: &str = "control/taken";

pub struct Fleet {
    cluster: Cluster,
    /// Everything that serves inference: the gateways, and the schedulers' own ports.
    pub entrances: BTreeMap<&'static str, Caller>,
    pub gpus: Gpus,
    pub specs: Specs,
    drivers: BTreeMap<&'static str, StandIn>,
}

#[derive(Clone)]
pub struct Specs {
    program: PathBuf,
    control: PathBuf,
}

impl Specs {
    /// Another `release` replaces the replicas. Other bounds only resize.
    pub fn text(&self, name: &str, gpus: u32, release: u32, (min, max): (u32, u32)) -> String {
        serde_json::json!({
            "name": name,
            "command": [self.program],
            "env": {"CONTROL": self.control, "RELEASE": release.to_string()},
            "resources": {"gpu": {"type": GPU_TYPE, "count": gpus}},
            "scaling": {
                "min": min,
                "max": max,
                "utilization": {"gpu": 60, "interval": "1s", "window": "2s"},
            },
        })
        .to_string()
    }
}

impl Fleet {
    pub async fn start() -> Self {
        let mut cluster = cluster_of_hosts(SCHEDULERS.len(), &[]).await;
        let (mut gpus, mut drivers) = (Gpus::default(), BTreeMap::new());
        for (host, zone) in AGENTS.into_iter().zip(["a", "b", "c"]) {
            let kind = GPU_TYPE.parse().unwrap();
            let machine = Machine::new(&format!("chaos-{host}"), &kind, GPUS_PER_HOST).unwrap();
            gpus.add(host, &machine);
            let driver = StandIn::install(&cluster.sandbox.path(&format!("{host}-nvml")), &machine);
            cluster.berth.sandbox.env = driver.env();
            drivers.insert(host, driver);
            cluster.add_agent(&format!("--zone {zone}")).await;
        }
        let mut entrances = BTreeMap::new();
        for (index, name) in SCHEDULERS.into_iter().enumerate() {
            entrances.insert(name, cluster.caller_at(&cluster.scheduler_address(index)).await);
        }
        for name in GATEWAYS {
            entrances.insert(name, cluster.add_gateway().await);
        }
        let sandbox = &cluster.sandbox;
        sandbox.write(TAKEN, "");
        fs::set_permissions(sandbox.path(TAKEN), Permissions::from_mode(0o666)).unwrap();
        let specs = Specs { program: sandbox.path("test-model"), control: sandbox.path("control") };
        for name in [STEADY, ROLLING] {
            let spec = specs.text(name, 1, 0, (FIRST_REPLICAS, FIRST_REPLICAS));
            cluster.try_apply(&spec, "").await.ok();
        }
        Self { cluster, entrances, gpus, specs, drivers }
    }

    pub fn members() -> impl Iterator<Item = &'static str> {
        SCHEDULERS.into_iter().chain(AGENTS).chain(GATEWAYS)
    }

    pub fn schedulers(&self) -> [Caller; 3] {
        SCHEDULERS.map(|name| self.entrances[name].clone())
    }

    pub fn network(&self) -> &Network {
        self.cluster.sandbox.network.as_ref().unwrap()
    }

    pub fn service(&mut self, name: &str) -> &mut Service {
        self.parts(name).1
    }

    pub fn restart(&mut self, name: &str) {
        // Restarting empties the log.
        self.assert_nothing_panicked();
        let driver = self.drivers.get(name).map(StandIn::env);
        let (sandbox, service) = self.parts(name);
        sandbox.env = driver.unwrap_or_default();
        sandbox.restart(service);
    }

    fn parts(&mut self, name: &str) -> (&mut Sandbox, &mut Service) {
        let Cluster { schedulers, agents, gateways, berth } = &mut self.cluster;
        let mut services = schedulers.iter_mut().chain(agents).chain(gateways);
        let index = Self::members().position(|member| member == name).unwrap();
        (&mut berth.sandbox, services.nth(index).unwrap())
    }

    /// In a debug build a panic ends only its task.
    pub fn assert_nothing_panicked(&mut self) {
        for name in Self::members() {
            assert!(!self.service(name).log().contains("panicked"), "{name} panicked");
        }
    }

    /// The model servers' own notes of the requests that reached them.
    pub fn taken(&self) -> String {
        fs::read_to_string(self.cluster.sandbox.path(TAKEN)).unwrap()
    }
}
