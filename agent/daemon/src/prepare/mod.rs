//! Getting a replica's devices, image and files ready, before its supervisor is started.

mod containers;
mod images;
mod ledger;
mod mounts;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use berth_artifacts::{Cache, Credentials, Held, Progress, Rules, Storage};
use berth_engine::{Bind, Engine, Login, Pulled, gpus};
use berth_model::access::Secret;
use berth_model::assignment::Assignment;
use berth_model::hardware::DeviceId;
use berth_model::ids::{Name, NodeId};
use berth_model::spec::{Artifact, Container, Download, Origin};
use berth_model::units::Memory;
use berth_supervisor::protocol::{ContainerPlan, Fetched, Launch};
use futures_util::future::{try_join_all, try_join3};
use tokio::sync::watch;

use self::containers::{Availability, Upkeep};
use self::images::Images;
use crate::Hosting;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
const ARTIFACTS_INSIDE: &str = "/berth/artifacts";

pub struct Preparer {
    hosting: Hosting,
    engine: watch::Receiver<Availability>,
    images: Arc<Images>,
    artifacts: Cache,
    cache_folders: PathBuf,
}

impl Preparer {
    pub async fn start(data_dir: &Path, host: NodeId, hosting: Hosting) -> Result<Self> {
        let cache_dir = hosting.cache_dir.clone().unwrap_or(data_dir.join("cache"));
        let cache_dir = std::path::absolute(cache_dir)?;

        let rules = Rules {
            capacity: hosting.cache_size,
            roots: hosting.allowed_paths.iter().map(|allowed| allowed.root.clone()).collect(),
            plain_http: hosting.plain_http.clone(),
            unrestricted: hosting.dev,
            host_identity: hosting.cloud_identity,
        };
        let artifacts = Cache::open(&cache_dir.join("artifacts"), rules)?;
        mounts::check_clear_of(&hosting.allowed_paths, &[data_dir, &cache_dir])?;
        let images = Arc::new(Images::open(data_dir)?);
        let upkeep = Upkeep {
            hosting: hosting.clone(),
            host,
            data_dir: data_dir.into(),
            images: images.clone(),
        };
        let cache_folders = cache_dir.join("folders");
        Ok(Self { engine: upkeep.start().await, hosting, images, artifacts, cache_folders })
    }

    pub fn engine(&self) -> Result<String, String> {
        self.engine.borrow().as_ref().map(|engine| engine.name.clone()).map_err(Clone::clone)
    }

    pub fn storage(&self) -> Storage {
        let open = self.hosting.allowed_paths.iter().filter(|allowed| allowed.writable);
        let anywhere = self.hosting.dev.then(|| "/".into());
        self.artifacts.storage(open.map(|it| it.root.clone()).chain(anywhere).collect())
    }

    pub fn downloads(&self) -> BTreeSet<Download> {
        &self.images.downloads() | &self.artifacts.downloads()
    }

    /// Keeps an adopted replica's files in the cache.
    pub fn hold_again(&self, launch: &Launch) -> Vec<Held> {
        launch.artifacts.values().filter_map(|fetched| self.artifacts.hold(&fetched.path)).collect()
    }

    /// Completes `launch`, and returns its hold on its files. A start that takes long is described
    /// to `tell` as it goes.
    pub async fn prepare(
        &self,
        launch: &mut Launch,
        assignment: &Assignment,
        devices: impl Future<Output = Result<Vec<DeviceId>, String>>,
        tell: impl Fn(String),
    ) -> Result<Vec<Held>> {
        let model = &launch.template.model;
        // First, so that a refusal costs no download.
        let binds =
            model.container.as_ref().map(|it| self.binds(it, &assignment.project)).transpose()?;
        let pull = model.container.as_ref().map(|it| (&*it.image, self.images.pull_of(&it.image)));
        let fetches: Vec<_> = model.artifacts.keys().map(|_| watch::Sender::default()).collect();
        let files = model.artifacts.iter().zip(&fetches);
        let files =
            files.map(|((name, it), progress)| self.fetch(name, it, assignment, progress.clone()));
        let work = try_join3(
            async { devices.await.map_err(|why| anyhow!(why)) },
            timed(async {
                let Some(container) = &model.container else { return Ok(None) };
                self.pull(container, assignment).await.map(Some)
            }),
            timed(try_join_all(files)),
        );
        let telling = async {
            loop {
                tokio::time::sleep(PROGRESS_INTERVAL).await;
                let pulled = pull
                    .as_ref()
                    .and_then(|(image, pull)| Some((*image, (*pull.progress.borrow())?)));
                tell(describe(pulled, fetches.iter().map(|it| *it.borrow())));
            }
        };
        let (devices, (image, pull_time), (held, fetch_time)) = tokio::select! {
            done = work => done?,
            never = telling => never,
        };

        let in_container = image.is_some();
        let located = model.artifacts.keys().zip(&held);
        let artifacts: BTreeMap<_, _> = located
            .map(|(name, held)| (name.clone(), locate(name, held.path(), in_container)))
            .collect();
        if let Some(((engine, image_id), mut binds)) = image.zip(binds) {
            binds.extend(artifacts.values().map(|it| Bind {
                source: it.path.clone(),
                target: it.seen_at.clone(),
                writable: false,
            }));
            let gpus = match launch.host.simulated {
                true => gpus::Route::None,
                false => engine.route_to(&launch.booking, &devices).await?,
            };
            let (socket, reach) = (engine.socket.clone(), containers::reach(&self.hosting));
            launch.container = Some(ContainerPlan { socket, image_id, reach, binds, gpus });
        }
        (launch.devices, launch.artifacts) = (devices, artifacts);
        (launch.startup.pull, launch.startup.fetch) = (pull_time, fetch_time);
        Ok(held)
    }

    fn binds(&self, container: &Container, project: &Name) -> Result<Vec<Bind>> {
        let allowed = (!self.hosting.dev).then_some(&self.hosting.allowed_paths[..]);
        let mounts = container.mounts.iter().map(|mount| {
            mounts::of_host(mount, allowed).with_context(|| format!("cannot mount {}", mount.host))
        });
        let caches = container
            .cache
            .iter()
            .map(|inside| mounts::cache(&self.cache_folders, project, inside));
        mounts.chain(caches).collect()
    }

    async fn pull(
        &self,
        container: &Container,
        assignment: &Assignment,
    ) -> Result<(Engine, String)> {
        let engine = self
            .engine
            .borrow()
            .clone()
            .map_err(|why| anyhow!("the host cannot run containers: {why}"))?;
        let pulling = async {
            let login =
                credential(assignment, &container.credentials)?.map(|it| Login::parse(&it.0));
            let login = login.transpose().context("the secret for its registry cannot be read")?;
            let id =
                self.images.obtain(&engine, &container.image, &assignment.project, login).await?;
            anyhow::Ok((engine, id))
        };
        let how = match container.credentials {
            Some(_) => "",
            None => " with no login (`berth project registry` sets one)",
        };
        pulling.await.with_context(|| format!("cannot pull {}{how}", container.image))
    }

    async fn fetch(
        &self,
        name: &str,
        artifact: &Artifact,
        assignment: &Assignment,
        progress: watch::Sender<Progress>,
    ) -> Result<Held> {
        let login = match assignment.host_identity.contains(name) {
            true => Credentials::HostIdentity,
            false => credential(assignment, &artifact.credentials)?.into(),
        };
        let how = match (&login, artifact.origin()) {
            (Credentials::None, Ok(Origin::S3 { .. } | Origin::Gs { .. })) => {
                ", with no key (`berth project bucket` sets one)"
            }
            _ => "",
        };
        let fetched = self.artifacts.fetch(&assignment.project, artifact, login, progress).await;
        fetched.with_context(|| format!("artifact {name}{how}"))
    }
}

fn credential<'a>(assignment: &'a Assignment, name: &Option<Name>) -> Result<Option<&'a Secret>> {
    let find = |name| {
        assignment.credentials.get(name).with_context(|| format!("the secret {name} is gone"))
    };
    name.as_ref().map(find).transpose()
}

async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<(T, Duration)> {
    let began = Instant::now();
    Ok((work.await?, began.elapsed()))
}

fn locate(variable: &str, path: &Path, in_container: bool) -> Fetched {
    let seen_at = match path.file_name().filter(|_| path.is_file()) {
        _ if !in_container => path.into(),
        // Loaders go by a file's extension.
        Some(file) => Path::new(ARTIFACTS_INSIDE).join(variable).join(file),
        None => Path::new(ARTIFACTS_INSIDE).join(variable),
    };
    Fetched { path: path.into(), seen_at: seen_at.display().to_string() }
}

fn describe(pull: Option<(&str, Pulled)>, fetches: impl Iterator<Item = Progress>) -> String {
    let amount = |done, total: Option<u64>| match total.filter(|total| *total > 0) {
        Some(total) => format!(": {} of {}", Memory(done), Memory(total)),
        None if done > 0 => format!(": {}", Memory(done)),
        None => String::new(),
    };
    let fetch = fetches.reduce(|a, b| Progress {
        done: a.done + b.done,
        total: a.total.zip(b.total).map(|(a, b)| a + b),
    });
    let parts = [
        pull.map(|(image, it)| format!("pulling {image}{}", amount(it.done, Some(it.total)))),
        fetch.map(|it| format!("fetching artifacts{}", amount(it.done, it.total))),
    ];
    let parts = parts.into_iter().flatten().reduce(|pull, fetch| format!("{pull}; {fetch}"));
    parts.unwrap_or("preparing".into())
}
