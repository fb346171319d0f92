//! What a container is made from, and how each engine is asked for it.

use std::collections::HashMap;
use std::path::PathBuf;

use berth_model::ids::{NodeId, ReplicaId};
use berth_model::limits::CPU_PERIOD_MICROS;
use berth_model::units::{Cpu, Memory};
use bollard::models::{
    ContainerCreateBody, DeviceMapping, DeviceRequest, HealthConfig, HostConfig,
    HostConfigLogConfig, Mount, MountBindOptions, MountType, PortBinding,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::gpus::Route;
use crate::network;

pub(crate) const HOST_LABEL: &str = "berth.host";
pub(crate) const REPLICA_LABEL: &str = "berth.replica";

/// Stops a fork bomb. Podman's own 2048 is too few threads for a server on a large host.
const MOST_TASKS: i64 = 32_768;
/// Without raw sockets a container cannot forge its address, and without MKNOD make a device.
const DROPPED: [&str; 2] = ["NET_RAW", "MKNOD"];
/// The firewall goes by IPv4 address, and link-local IPv6 would pass it by.
const NO_IPV6: (&str, &str) = ("net.ipv6.conf.all.disable_ipv6", "1");

pub struct Recipe {
    pub host: NodeId,
    pub replica: ReplicaId,
    pub image_id: String,
    /// Replaces the image's entrypoint and its arguments, unless it is empty.
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub ports: Vec<u16>,
    pub reach: Reach,
    pub binds: Vec<Bind>,
    pub gpus: Route,
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    pub shared_memory: Memory,
}

/// How the supervisor reaches the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    /// At its address on berth's bridge, which a firewall shuts to all but this host.
    Bridge,
    /// Through the engine's proxy on 127.0.0.1, for a user who cannot make a firewall.
    Published,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: String,
    pub writable: bool,
}

impl Recipe {
    pub fn name_for(host: NodeId, replica: &ReplicaId) -> String {
        format!("berth-{replica}-{host}")
    }

    pub fn name(&self) -> String {
        Self::name_for(self.host, &self.replica)
    }

    fn labels(&self) -> HashMap<String, String> {
        let labels =
            [(HOST_LABEL, self.host.to_string()), (REPLICA_LABEL, self.replica.to_string())];
        labels.map(|(name, value)| (name.into(), value)).into()
    }

    /// CUDA images set the variable to `all`, which NVIDIA's runtime would obey.
    fn variables(&self) -> impl Iterator<Item = (&str, String)> {
        let visible = match &self.gpus {
            Route::Request { uuids, .. } => uuids.join(","),
            Route::None | Route::Cdi(_) => "void".into(),
        };
        let own = self.env.iter().map(|(name, value)| (&**name, value.clone()));
        own.chain([("NVIDIA_VISIBLE_DEVICES", visible)])
    }

    fn published(&self) -> impl Iterator<Item = u16> {
        self.ports.iter().copied().filter(|_| self.reach == Reach::Published)
    }

    fn sysctls(&self) -> HashMap<String, String> {
        let applies =
            self.reach == Reach::Bridge && std::fs::exists("/proc/sys/net/ipv6").is_ok_and(|it| it);
        applies.then(|| (NO_IPV6.0.into(), NO_IPV6.1.into())).into_iter().collect()
    }

    pub(crate) fn for_docker(&self) -> ContainerCreateBody {
        let request = |driver: &str, ids: &[String], capabilities| DeviceRequest {
            driver: Some(driver.into()),
            device_ids: Some(ids.to_vec()),
            capabilities,
            ..DeviceRequest::default()
        };
        let (request, files) = match &self.gpus {
            Route::None => (None, &[][..]),
            Route::Cdi(names) => (Some(request("cdi", names, None)), &[][..]),
            Route::Request { uuids, files } => {
                (Some(request("nvidia", uuids, Some(vec![vec!["gpu".into()]]))), &files[..])
            }
        };
        let devices = files.iter().map(|file| DeviceMapping {
            path_on_host: Some(file.clone()),
            path_in_container: Some(file.clone()),
            cgroup_permissions: Some("rw".into()),
        });
        let mounts = self.binds.iter().map(|bind| Mount {
            typ: Some(MountType::BIND),
            source: Some(bind.source.to_string_lossy().into()),
            target: Some(bind.target.clone()),
            read_only: Some(!bind.writable),
            // Only the top of a recursive bind would be read-only.
            bind_options: Some(MountBindOptions {
                non_recursive: Some(!bind.writable),
                ..MountBindOptions::default()
            }),
            ..Mount::default()
        });
        let loopback = PortBinding { host_ip: Some("127.0.0.1".into()), host_port: None };
        let tcp = |port| format!("{port}/tcp");
        let memory = self.memory.map(|memory| memory.0 as i64);
        let host_config = HostConfig {
            cpu_period: self.cpu.map(|_| CPU_PERIOD_MICROS as i64),
            cpu_quota: self.cpu.map(|cpu| cpu.quota_micros() as i64),
            memory,
            memory_swap: memory,
            shm_size: Some(self.shared_memory.0 as i64),
            pids_limit: Some(MOST_TASKS),
            cap_drop: Some(DROPPED.map(Into::into).into()),
            security_opt: Some(vec!["no-new-privileges".into()]),
            sysctls: Some(self.sysctls()),
            // The supervisor keeps the output, with secrets masked.
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            network_mode: (self.reach == Reach::Bridge).then(|| network::NAME.into()),
            port_bindings: Some(
                self.published().map(|port| (tcp(port), Some(vec![loopback.clone()]))).collect(),
            ),
            mounts: Some(mounts.collect()),
            devices: Some(devices.collect()),
            device_requests: request.map(|request| vec![request]),
            ..HostConfig::default()
        };
        let unless_empty = |words: &Vec<String>| (!words.is_empty()).then(|| words.clone());
        ContainerCreateBody {
            image: Some(self.image_id.clone()),
            entrypoint: unless_empty(&self.command),
            cmd: unless_empty(&self.args),
            env: Some(self.variables().map(|(name, value)| format!("{name}={value}")).collect()),
            labels: Some(self.labels()),
            exposed_ports: Some(self.published().map(tcp).collect()),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".into()]),
                ..HealthConfig::default()
            }),
            host_config: Some(host_config),
            ..ContainerCreateBody::default()
        }
    }

    /// For Podman's own API. Its imitation of Docker's cannot name a CDI device.
    pub(crate) fn for_podman(&self) -> serde_json::Value {
        let devices = match &self.gpus {
            Route::Cdi(names) => names.iter().map(|name| json!({"path": name})).collect(),
            Route::None | Route::Request { .. } => Vec::new(),
        };
        let mounts = self.binds.iter().map(|bind| {
            let options = if bind.writable { ["rbind", "rw"] } else { ["bind", "ro"] };
            json!({"type": "bind", "source": bind.source, "destination": bind.target, "options": options})
        });
        let ports =
            self.published().map(|port| json!({"host_ip": "127.0.0.1", "container_port": port}));
        // SELinux would deny it the devices, and host folders that nobody has relabelled.
        let is_confinable = devices.is_empty() && self.binds.is_empty();
        let on_bridge = self.reach == Reach::Bridge;
        json!({
            "name": self.name(),
            "image": self.image_id,
            "entrypoint": (!self.command.is_empty()).then_some(&self.command),
            "command": (!self.args.is_empty()).then_some(&self.args),
            "env": self.variables().collect::<HashMap<_, _>>(),
            "labels": self.labels(),
            "resource_limits": {
                "cpu": self.cpu.map(|cpu| json!({"quota": cpu.quota_micros(), "period": CPU_PERIOD_MICROS})),
                "memory": self.memory.map(|memory| json!({"limit": memory.0, "swap": memory.0})),
                "pids": on_bridge.then(|| json!({"limit": MOST_TASKS})),
            },
            "shm_size": self.shared_memory.0,
            "cap_drop": DROPPED,
            "no_new_privileges": true,
            "selinux_opts": (!is_confinable).then_some(["disable"]),
            "sysctl": self.sysctls(),
            "log_configuration": {"driver": "none"},
            "healthconfig": {"Test": ["NONE"]},
            "netns": on_bridge.then(|| json!({"nsmode": "bridge"})),
            "networks": on_bridge.then(|| json!({network::NAME: {}})),
            "portmappings": ports.collect::<Vec<_>>(),
            "mounts": mounts.collect::<Vec<_>>(),
            "devices": devices,
        })
    }
}
