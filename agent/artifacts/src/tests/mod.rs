mod buckets;
mod local;
mod properties;
mod server;
mod sharing;
mod space;
mod transfers;
mod web;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_model::access::Secret;
use berth_model::spec::Artifact;
use tempfile::TempDir;
use tokio::sync::watch;

use crate::tuning::Tuning;
use crate::{Cache, Held, Rules};

const PIECE: usize = 1000;

/// A cache in a folder of its own.
struct Host {
    cache: Cache,
    dir: TempDir,
}

impl Host {
    fn new() -> Self {
        Self::with(unrestricted(), quick())
    }

    fn with(rules: Rules, tuning: Tuning) -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { cache: Cache::open_tuned(&dir.path().join("cache"), rules, tuning).unwrap(), dir }
    }

    /// Waits for the old cache's last disk work to let go of the folder.
    async fn restart(self, rules: Rules) -> Self {
        let Self { cache, dir } = self;
        drop(cache);
        let open = || Cache::open_tuned(&dir.path().join("cache"), rules.clone(), quick()).ok();
        Self { cache: until(open).await, dir }
    }

    async fn fetch_as(
        &self,
        project: &str,
        artifact: &Artifact,
        secret: Option<&str>,
    ) -> Result<Held, String> {
        let (project, secret) = (project.parse().unwrap(), secret.map(|text| Secret(text.into())));
        let fetched =
            self.cache.fetch(&project, artifact, secret.as_ref().into(), watch::Sender::default());
        fetched.await.map_err(|error| format!("{error:#}"))
    }

    async fn fetch(&self, artifact: &Artifact) -> Held {
        self.fetch_as("p", artifact, None).await.unwrap()
    }

    async fn read(&self, artifact: &Artifact) -> Vec<u8> {
        fs::read(self.fetch(artifact).await.path()).unwrap()
    }

    async fn refusal(&self, artifact: &Artifact) -> String {
        self.fetch_as("p", artifact, None).await.unwrap_err()
    }

    fn entries(&self) -> Vec<PathBuf> {
        let children = fs::read_dir(self.dir.path().join("cache/entries")).unwrap();
        children.map(|child| child.unwrap().path()).collect()
    }
}

fn unrestricted() -> Rules {
    Rules { unrestricted: true, ..Rules::default() }
}

/// Timeouts stay long, so that a busy machine trips none.
fn quick() -> Tuning {
    Tuning {
        piece_bytes: PIECE as u64,
        first_answer: Duration::from_secs(60),
        backoff: Duration::from_millis(1),
        checkpoint_every: Duration::from_millis(5),
        trusted: rustls::RootCertStore::empty,
        ..Tuning::default()
    }
}

fn at(from: impl Into<String>) -> Artifact {
    Artifact { from: from.into(), ..Artifact::default() }
}

/// No two pieces of it are alike, nor any two seeds' bytes at one place.
fn content(seed: u8, bytes: usize) -> Vec<u8> {
    (0..bytes).map(|index| ((index % 251) as u8).wrapping_add(seed)).collect()
}

/// Every path in a folder, in order. Folders end with a slash.
fn tree(top: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for child in fs::read_dir(top).unwrap().map(Result::unwrap) {
        let name = child.file_name().into_string().unwrap();
        if child.file_type().unwrap().is_dir() {
            found.extend(tree(&child.path()).iter().map(|inside| format!("{name}/{inside}")));
            found.push(format!("{name}/"));
        } else {
            found.push(name);
        }
    }
    found.sort();
    found
}

async fn until<T>(mut check: impl FnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            match check() {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(2)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), polling).await.expect("it should come to pass")
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
