//! Keeps track of the host's container engine, and clears up in it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use berth_engine::{Engine, Reach, Recipe};
use berth_model::ids::NodeId;
use tokio::sync::watch;

use super::images::Images;
use crate::hosting::{EngineChoice, Hosting};
use crate::runtime::dir_of;

const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(15);
/// A slower engine is reported when it answers.
const FIRST_LOOK_LIMIT: Duration = Duration::from_secs(2);

pub type Availability = Result<Engine, String>;

/// Only root can make a firewall.
pub fn reach(hosting: &Hosting) -> Reach {
    if hosting.dev && !nix::unistd::geteuid().is_root() { Reach::Published } else { Reach::Bridge }
}

/// The engine, if it can run containers safely.
async fn usable_engine(choice: &EngineChoice, reach: Reach) -> Result<Engine> {
    let engine = connect(choice).await?;
    if reach == Reach::Bridge {
        berth_engine::check_firewall().await?;
    }
    Ok(engine)
}

async fn connect(choice: &EngineChoice) -> Result<Engine> {
    let socket = match choice {
        EngineChoice::None => bail!("its agent runs with --engine none"),
        EngineChoice::Socket(socket) => socket.clone(),
        EngineChoice::Any => berth_engine::find_socket()
            .context("it has no Docker or Podman socket; start docker.service or podman.socket")?,
    };
    Engine::connect(&socket).await
}

pub struct Upkeep {
    pub hosting: Hosting,
    pub host: NodeId,
    pub data_dir: PathBuf,
    pub images: Arc<Images>,
}

impl Upkeep {
    /// Runs until the receiver is dropped.
    pub async fn start(self) -> watch::Receiver<Availability> {
        let (found, mut engine) =
            watch::channel(Err("its container engine has yet to answer".into()));
        tokio::spawn(async move {
            tokio::select! {
                () = self.run(&found) => {}
                () = found.closed() => {}
            }
        });
        let _ = tokio::time::timeout(FIRST_LOOK_LIMIT, engine.changed()).await;
        engine
    }

    async fn run(&self, found: &watch::Sender<Availability>) {
        let mut kept_up: Option<Instant> = None;
        loop {
            let engine = match kept_up {
                None => usable_engine(&self.hosting.engine, reach(&self.hosting)).await,
                Some(_) => connect(&self.hosting.engine).await,
            };
            let _ =
                found.send_replace(engine.as_ref().cloned().map_err(|error| format!("{error:#}")));
            match engine {
                Err(_) => kept_up = None,
                Ok(engine) if kept_up.is_none_or(|at| at.elapsed() >= UPKEEP_INTERVAL) => {
                    if let Err(error) = self.keep_up(&engine).await {
                        tracing::warn!("cannot look after this host's containers: {error:#}");
                    }
                    kept_up = Some(Instant::now());
                }
                Ok(_) => {}
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    async fn keep_up(&self, engine: &Engine) -> Result<()> {
        let mut in_use = BTreeSet::new();
        for container in engine.containers_of(self.host).await? {
            // A replica's folder is made before its container, and outlasts it.
            if dir_of(&self.data_dir, &container.replica).try_exists()? {
                in_use.insert(container.image_id);
            } else {
                engine.remove(&Recipe::name_for(self.host, &container.replica)).await?;
            }
        }
        if !in_use.is_empty() && reach(&self.hosting) == Reach::Bridge {
            engine.guard_network().await?;
        }
        self.images.expire(engine, &in_use, self.hosting.keep_images).await
    }
}
