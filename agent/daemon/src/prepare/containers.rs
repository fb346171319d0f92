//! Keeps track of the host's container engine, and clears up in it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_engine::{Engine, Listed, Reach, Recipe};
use berth_model::ids::NodeId;
use ipnet::Ipv4Net;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::images::Images;
use crate::hosting::{EngineChoice, Hosting};
use crate::runtime::dir_of;

const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(10);
const GUARD_INTERVAL: Duration = Duration::from_secs(10);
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
                never = self.run(&found) => never,
                () = found.closed() => {}
            }
        });
        let _ = tokio::time::timeout(FIRST_LOOK_LIMIT, engine.changed()).await;
        engine
    }

    async fn run(&self, found: &watch::Sender<Availability>) -> ! {
        let guarded = Mutex::new(None);
        let looking = async {
            loop {
                let was_usable = found.borrow().is_ok();
                let engine = match was_usable {
                    true => connect(&self.hosting.engine).await,
                    false => usable_engine(&self.hosting.engine, reach(&self.hosting)).await,
                };
                let _ = found.send_replace(engine.map_err(|error| format!("{error:#}")));
                sleep(LOOK_INTERVAL).await;
            }
        };
        let clearing = async {
            loop {
                let engine = found.subscribe().wait_for(Result::is_ok).await.map(|it| it.clone());
                if let Ok(Ok(engine)) = engine
                    && let Err(error) = self.clear_up(&engine, &guarded).await
                {
                    tracing::warn!("cannot clear up this host's containers: {error:#}");
                }
                sleep(UPKEEP_INTERVAL).await;
            }
        };
        // Apart from the rest, since containers serve on while their engine is down or hung.
        let guarding = async {
            loop {
                sleep(GUARD_INTERVAL).await;
                let subnet = *guarded.lock();
                if let Some(subnet) = subnet
                    && let Err(error) = berth_engine::guard_network(subnet).await
                {
                    tracing::error!("{error:#}");
                }
            }
        };
        tokio::select! {
            never = looking => never,
            never = clearing => never,
            never = guarding => never,
        }
    }

    async fn clear_up(&self, engine: &Engine, guarded: &Mutex<Option<Ipv4Net>>) -> Result<()> {
        // A replica's folder is made before its container, and outlasts it.
        let is_kept =
            |it: &Listed| dir_of(&self.data_dir, &it.replica).try_exists().unwrap_or(true);
        let (kept, left): (Vec<_>, Vec<_>) =
            engine.containers_of(self.host).await?.into_iter().partition(is_kept);
        let needs_guard = !kept.is_empty() && reach(&self.hosting) == Reach::Bridge;
        *guarded.lock() = if needs_guard { engine.subnet().await? } else { None };
        for container in left {
            engine.remove(&Recipe::name_for(self.host, &container.replica)).await?;
        }
        let in_use = kept.into_iter().map(|container| container.image_id).collect();
        self.images.expire(engine, &in_use, self.hosting.keep_images).await
    }
}
