//! Replicas in containers. Each scenario runs on a real dockerd and on a real Podman.

mod confinement;
mod engine;
mod gpus;
mod life;
mod vertex;

use std::ops::Deref;

use berth_model::api::DeploymentStatus;

use self::engine::{Engine, IMAGE, Kind, LOGIN};
use crate::harness::{Cluster, Network, Sandbox};

macro_rules! on_both_engines {
    ($($scenario:ident),+) => {$(
        mod $scenario {
            #[tokio::test]
            async fn docker() {
                super::$scenario(super::Kind::Docker).await;
            }

            #[tokio::test]
            async fn podman() {
                super::$scenario(super::Kind::Podman).await;
            }
        }
    )+};
}
use on_both_engines;

/// A scheduler, and an agent whose host has an engine. The engine is stopped first.
struct Site {
    engine: Engine,
    cluster: Cluster,
}

impl Deref for Site {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Site {
    async fn start(kind: Kind, flags: &str) -> Self {
        Self::start_in(Sandbox::new(), kind, flags).await
    }

    async fn start_in(mut sandbox: Sandbox, kind: Kind, flags: &str) -> Self {
        sandbox.network = Some(Network::new());
        sandbox.write("m/.keep", "");
        let engine = Engine::start(&sandbox, kind).await;
        let mut site = Self { engine, cluster: Cluster::start_in(sandbox, 1, &[]).await };
        let (socket, control) = (site.engine.socket(), site.sandbox.path("m"));
        let flags =
            format!("--zone a --engine {socket} --allow-path {} {flags}", control.display());
        site.cluster.add_agent(&flags).await;
        site.run_with_input("secret set registry", LOGIN).await.ok();
        site
    }

    /// Its control files are in the sandbox's `m`. `rest` may begin with more variables.
    fn spec(&self, name: &str, rest: &str) -> String {
        format!(
            "name: {name}\nimage: {{name: '{IMAGE}', credentials: {{secret: registry}}}}\n\
             mounts: [{{host: {:?}, path: /control}}]\n\
             env:\n  CONTROL: /control\n  LISTEN: 0.0.0.0\n{rest}\n",
            self.sandbox.path("m")
        )
    }

    async fn deploy(&self, name: &str, rest: &str) -> DeploymentStatus {
        self.try_apply(&self.spec(name, rest), "").await.ok();
        self.deployment(name).await
    }

    /// Runs a script inside the container that `pid` is in.
    async fn inside(&self, pid: Option<u32>, script: &str) -> crate::harness::Output {
        let mut enter = std::process::Command::new("nsenter");
        enter.args([
            "--target",
            &pid.unwrap().to_string(),
            "--mount",
            "--net",
            "/bin/sh",
            "-ec",
            script,
        ]);
        Sandbox::run(enter).await
    }
}
