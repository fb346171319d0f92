//! The life of one container.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use berth_model::ids::{NodeId, ReplicaId};
use bollard::container::LogOutput;
use bollard::exec::{CreateExecOptions, StartExecResults};
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, KillContainerOptions, ListContainersOptions,
    RemoveContainerOptions,
};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, future};

use crate::recipe::{HOST_LABEL, REPLICA_LABEL};
use crate::{Engine, Reach, Recipe, network, plain, raw, unless_missing};

pub struct Running {
    /// Its first process, as the host numbers it.
    pub pid: u32,
    /// As the image names it, if it does.
    pub stop_signal: Option<String>,
    /// By the port inside.
    pub addresses: BTreeMap<u16, SocketAddr>,
}

pub struct Exit {
    pub code: i64,
    pub out_of_memory: bool,
}

pub struct Listed {
    pub replica: ReplicaId,
    pub image_id: String,
}

impl Engine {
    /// Replaces any container that an earlier run of the replica left.
    pub async fn create(&self, recipe: &Recipe) -> Result<()> {
        let subnet = match recipe.reach {
            Reach::Bridge => Some(self.make_network().await?),
            Reach::Published => None,
        };
        let guarding = async {
            let Some(subnet) = subnet else { return Ok(()) };
            network::guard_network(subnet).await
        };
        let creating = async {
            let name = recipe.name();
            self.remove(&name).await?;
            if self.is_podman {
                return raw::create_podman_container(&self.socket, &recipe.for_podman()).await;
            }
            let options = CreateContainerOptions { name: Some(name), ..Default::default() };
            self.api
                .create_container(Some(options), recipe.for_docker())
                .await
                .map(drop)
                .map_err(plain)
        };
        let (guarded, created) = tokio::join!(guarding, creating);
        guarded.and(created)
    }

    /// Its output from now on. The stream ends when the container or the engine stops.
    pub async fn output(&self, name: &str) -> Result<BoxStream<'static, Bytes>> {
        let options = AttachContainerOptions {
            stream: true,
            stdout: true,
            stderr: true,
            ..Default::default()
        };
        let attached = self.api.attach_container(name, Some(options)).await.map_err(plain)?;
        // Podman takes the closing of the input for a wish to leave.
        let chunks = attached
            .output
            .scan(attached.input, |_, chunk| future::ready(chunk.ok().map(LogOutput::into_bytes)));
        Ok(chunks.boxed())
    }

    /// `None` if it has already exited.
    pub async fn start(&self, recipe: &Recipe) -> Result<Option<Running>> {
        let name = recipe.name();
        self.api.start_container(&name, None).await.map_err(plain)?;
        let seen = self.api.inspect_container(&name, None).await.map_err(plain)?;
        let state = seen.state.filter(|state| state.running == Some(true));
        let Some(pid) = state.and_then(|state| state.pid) else { return Ok(None) };
        let settings = seen.network_settings.unwrap_or_default();
        let address = |port: u16| match recipe.reach {
            Reach::Bridge => {
                let ip = settings.networks.as_ref()?.get(network::NAME)?.ip_address.as_ref()?;
                Some(SocketAddr::new(ip.parse::<IpAddr>().ok()?, port))
            }
            Reach::Published => {
                let bindings = settings.ports.as_ref()?.get(&format!("{port}/tcp"))?.as_ref()?;
                let outside = bindings.first()?.host_port.as_ref()?.parse().ok()?;
                Some((Ipv4Addr::LOCALHOST, outside).into())
            }
        };
        let addresses = recipe.ports.iter().map(|port| Some((*port, address(*port)?)));
        let addresses =
            addresses.collect::<Option<_>>().context("the engine gave it no address")?;
        Ok(Some(Running {
            pid: pid as u32,
            stop_signal: seen.config.and_then(|it| it.stop_signal),
            addresses,
        }))
    }

    pub async fn wait(&self, name: &str) -> Result<Exit> {
        // A failing exit arrives as an error, and the state says more in any case.
        self.api.wait_container(name, None).next().await;
        let seen = self.api.inspect_container(name, None).await.map_err(plain)?;
        let state = seen.state.filter(|state| state.running == Some(false));
        let state = state.context("the engine does not say how it ended")?;
        Ok(Exit {
            code: state.exit_code.unwrap_or(-1),
            out_of_memory: state.oom_killed == Some(true),
        })
    }

    pub async fn signal(&self, name: &str, signal: i32) -> Result<()> {
        self.api
            .kill_container(name, Some(KillContainerOptions { signal: signal.to_string() }))
            .await
            .map_err(plain)
    }

    pub async fn exists(&self, name: &str) -> Result<bool> {
        Ok(unless_missing(self.api.inspect_container(name, None).await)?.is_some())
    }

    /// Kills it if it runs. Once this succeeds, it has no process.
    pub async fn remove(&self, name: &str) -> Result<()> {
        if !self.exists(name).await? {
            return Ok(());
        }
        // Podman's forced removal would first wait ten seconds. This fails if it has stopped.
        let _ = self.api.kill_container(name, None).await;
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        unless_missing(self.api.remove_container(name, Some(options)).await).map(drop)
    }

    /// Returns the id under which to [run](Self::run_exec) a command inside.
    pub async fn create_exec(&self, name: &str, command: &[String]) -> Result<String> {
        let options = CreateExecOptions {
            cmd: Some(command.to_vec()),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        Ok(self.api.create_exec(name, options).await.map_err(plain)?.id)
    }

    /// Returns its exit code. Dropping this does not stop the command.
    pub async fn run_exec(&self, id: &str) -> Result<i64> {
        let started = self.api.start_exec(id, None).await.map_err(plain)?;
        if let StartExecResults::Attached { mut output, input: _open } = started {
            while let Some(Ok(_)) = output.next().await {}
        }
        loop {
            let seen = self.api.inspect_exec(id).await.map_err(plain)?;
            if let (Some(false), Some(code)) = (seen.running, seen.exit_code) {
                return Ok(code);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// As the host numbers it, while the command runs.
    pub async fn exec_pid(&self, id: &str) -> Result<Option<u32>> {
        let seen =
            unless_missing(self.api.inspect_exec(id).await)?.filter(|it| it.running == Some(true));
        Ok(seen.and_then(|it| it.pid).filter(|pid| *pid > 0).map(|pid| pid as u32))
    }

    /// Every container that was made for this host's replicas, running or not.
    pub async fn containers_of(&self, host: NodeId) -> Result<Vec<Listed>> {
        let filters = [("label".into(), vec![format!("{HOST_LABEL}={host}")])].into();
        let options =
            ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        let all = self.api.list_containers(Some(options)).await.map_err(plain)?;
        let ours = all.into_iter().filter_map(|it| {
            let replica = it.labels?.get(REPLICA_LABEL)?.parse().ok()?;
            Some(Listed { replica, image_id: it.image_id? })
        });
        Ok(ours.collect())
    }
}
