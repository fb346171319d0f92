//! Turns an artifact into a local path.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use berth_model::ids::Name;
use berth_model::spec::{Artifact, Download};
use tokio::sync::watch;

use crate::entry::{Entry, Facts, Key};
use crate::failure::{Failure, Result};
use crate::index::Index;
use crate::listing::{Fingerprint, Listing};
use crate::sources::storage::Storage;
use crate::sources::{Source, Sources};
use crate::transfer::Job;
use crate::tuning::Tuning;
use crate::{Credentials, Progress, Rules, blocking};

/// How often a fetch starts over because its source changed under it.
const FRESH_STARTS: u32 = 2;

#[derive(Clone)]
pub struct Cache {
    index: Arc<Index>,
    sources: Arc<Sources>,
    tuning: Tuning,
}

/// A complete file or folder, which is not evicted while this lives.
#[derive(Clone)]
pub struct Held {
    entry: Arc<Entry>,
    path: PathBuf,
}

impl Held {
    fn of(entry: Arc<Entry>) -> Self {
        let path = entry.files().join(&entry.facts.lock().name);
        Self { entry, path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.entry.touch();
    }
}

impl std::fmt::Debug for Held {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

/// One call of [`Cache::fetch`].
struct Request<'a> {
    project: &'a Name,
    artifact: &'a Artifact,
    source: Arc<Source>,
    fingerprint: Fingerprint,
    progress: &'a watch::Sender<Progress>,
}

impl Cache {
    /// Removes nothing. Before the first fetch, [`Self::hold`] what running replicas use.
    pub fn open(dir: &Path, rules: Rules) -> anyhow::Result<Self> {
        Self::open_tuned(dir, rules, Tuning::default())
    }

    pub(crate) fn open_tuned(dir: &Path, rules: Rules, tuning: Tuning) -> anyhow::Result<Self> {
        let index = Index::open(&std::path::absolute(dir)?, rules.capacity)
            .with_context(|| format!("cannot use {} as the cache of model files", dir.display()))?;
        let sources = Sources::new(rules, index.dir.clone(), tuning)?;
        Ok(Self { index: index.into(), sources: sources.into(), tuning })
    }

    /// For batch jobs, under the same rules. They may write under the `writable` folders.
    pub fn storage(&self, writable: Vec<PathBuf>) -> Storage {
        Storage::new(self.sources.clone(), writable)
    }

    /// If it is cancelled, another caller or a later one carries on from what was fetched.
    pub async fn fetch(
        &self,
        project: &Name,
        artifact: &Artifact,
        credentials: Credentials<'_>,
        progress: watch::Sender<Progress>,
    ) -> anyhow::Result<Held> {
        // An address that is not sound may have a password in it.
        let origin = artifact.origin().map_err(anyhow::Error::msg)?;
        let shown = artifact.from.split('?').next().unwrap_or_default();
        let fetched = async {
            let source = self.sources.open(origin, artifact, credentials).await?;
            // Without credentials, every project has the same access, so they share entries.
            let owner =
                if matches!(credentials, Credentials::None) { "" } else { project.as_str() };
            let sum = artifact.sha256.as_deref().unwrap_or_default();
            let fingerprint = Fingerprint::of([owner, &artifact.from, source.endpoint(), sum]);
            let source = source.into();
            let request = Request { project, artifact, source, fingerprint, progress: &progress };
            match self.fetch_current(&request).await {
                Err(failure @ Failure::Unreachable(_)) => {
                    let copy = self.last_copy(&request).await.ok_or(failure.clone())?;
                    tracing::warn!("using the last copy of {shown}: {failure}");
                    Ok(copy)
                }
                outcome => outcome,
            }
        };
        let held = fetched.await.map_err(|why| anyhow::anyhow!("cannot fetch {shown}: {why}"))?;
        let bytes = held.entry.facts.lock().bytes;
        progress.send_replace(Progress { done: bytes, total: Some(bytes) });
        Ok(held)
    }

    /// Takes a path that a [`Held`] gave before the agent restarted.
    pub fn hold(&self, path: &Path) -> Option<Held> {
        self.index.holding(path).map(|entry| Held { entry, path: path.into() })
    }

    /// Those that are complete. If there are many, the ones used last.
    pub fn downloads(&self) -> BTreeSet<Download> {
        self.index.downloads()
    }

    async fn fetch_current(&self, request: &Request<'_>) -> Result<Held> {
        for _ in 0..=FRESH_STARTS {
            match self.fill(request, self.list(request).await?).await {
                Err(Failure::Changed) => {}
                outcome => return outcome,
            }
        }
        Err(Failure::Changed)
    }

    async fn list(&self, request: &Request<'_>) -> Result<Listing> {
        let source = &request.source;
        if self.last_copy(request).await.is_some() {
            let silence = async {
                tokio::time::sleep(self.tuning.first_answer).await;
                !source.has_answered()
            };
            return tokio::select! {
                listed = source.list() => listed,
                true = silence => Err(Failure::Unreachable("the source does not answer".into())),
            };
        }
        let mut failures = 0;
        loop {
            match source.list().await {
                Err(Failure::Unreachable(_)) if self.tuning.back_off(&mut failures).await => {}
                listed => return listed,
            }
        }
    }

    async fn last_copy(&self, request: &Request<'_>) -> Option<Held> {
        let copy = Held::of(self.index.last_copy(request.fingerprint, request.project)?);
        blocking(move || copy.path.exists().then_some(copy)).await
    }

    async fn fill(&self, request: &Request<'_>, listing: Listing) -> Result<Held> {
        let Artifact { from, sha256, .. } = request.artifact;
        if sha256.is_some() && listing.is_folder() {
            return Err(Failure::Fatal(
                "it is a folder, and sha256 is for one file: remove it".into(),
            ));
        }
        let (version, listing) = blocking(move || (listing.fingerprint(), listing)).await;
        let facts = Facts {
            key: Key { source: request.fingerprint, version },
            download: Some(Download::of(from)),
            name: listing.name.clone(),
            ..Facts::default()
        };
        let entry = self.index.entry_for(facts, listing.is_versioned() || sha256.is_some());
        let mut shared = entry.progress.subscribe();
        let job = Job {
            index: self.index.clone(),
            entry: entry.clone(),
            source: request.source.clone(),
            listing,
            sha256: sha256.clone(),
            tuning: self.tuning,
        };
        let mut running = std::pin::pin!(job.run(request.project));
        loop {
            request.progress.send_replace(*shared.borrow_and_update());
            tokio::select! {
                outcome = &mut running => return outcome.map(|()| Held::of(entry)),
                _ = shared.changed() => {}
            }
        }
    }
}
