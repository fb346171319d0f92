//! The files that batch jobs read and write, in a bucket or on the host.

mod disk;
mod objects;
mod writing;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use berth_model::batch::Place;
use berth_model::limits::MAX_FILES_PER_JOB;
use berth_model::project::{BucketAccess, BucketLogin, ProjectSettings};
use berth_model::spec::{Artifact, Origin};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use self::disk::Disk;
use self::objects::Objects;
use super::Sources;
use super::bucket::{Access, Bucket};
use crate::failure::{Failure, Result};

/// With the library's back-off, this outlasts about half a minute of errors.
const RETRIES: usize = 10;

#[derive(Clone)]
pub struct Storage {
    sources: Arc<Sources>,
    writable: Arc<[PathBuf]>,
}

/// A file as it was when it was looked up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub name: String,
    pub size: u64,
    pub version: Option<String>,
}

/// One place. Names are paths in it, and the empty name is the place itself.
#[async_trait]
pub trait Store: Send + Sync {
    async fn look_up(&self, name: &str) -> Result<Object>;

    /// The files that the place's pattern picks, in any order.
    async fn pick(&self) -> Result<Vec<Object>>;

    /// Fails rather than give bytes of another version.
    async fn read(&self, file: &Object, part: Range<u64>) -> Result<Bytes>;

    /// With the place itself, and what leads to it.
    async fn make_folder(&self, name: &str) -> Result<()>;

    async fn create(&self, name: &str) -> Result<Box<dyn Writer>>;

    /// Nobody sees a part of `to`.
    async fn rename(&self, from: &str, to: &str) -> Result<()>;

    /// With its files, if it is there. Earlier renames are made durable first.
    async fn remove_folder(&self, name: &str) -> Result<()>;
}

#[async_trait]
pub trait Writer: Send {
    async fn write(&mut self, bytes: Bytes) -> Result<()>;

    /// The file is then whole and durable.
    async fn finish(&mut self) -> Result<()>;
}

impl Storage {
    pub(crate) fn new(sources: Arc<Sources>, writable: Vec<PathBuf>) -> Self {
        Self { sources, writable: writable.into() }
    }

    /// Contacts nothing.
    pub async fn open(&self, place: &Place, project: &ProjectSettings) -> Result<Arc<dyn Store>> {
        let BucketAccess { login, endpoint, region } =
            project.access_to(&place.path).cloned().unwrap_or_default();
        let artifact = Artifact { endpoint, region, ..Artifact::default() };
        let secret = match &login {
            BucketLogin::Key(key) => Some(berth_web::secret_text(&key.0).map_err(Failure::Fatal)?),
            BucketLogin::Anonymous | BucketLogin::HostIdentity => None,
        };
        // The agent's own opt-in is for reading artifacts, and lets no job write.
        let access = Access::choose(&artifact, secret, login == BucketLogin::HostIdentity);
        let (open, bucket, key): (fn(_, _, _, _, _) -> _, _, _) = match place.path.origin() {
            Origin::File { path } => return Ok(Arc::new(Disk::new(self, place, path))),
            Origin::S3 { bucket, key } => (Bucket::s3, bucket, key),
            Origin::Gs { bucket, key } => (Bucket::gs, bucket, key),
            Origin::Web { .. } => unreachable!("no storage path is one"),
        };
        let mut http = self.sources.http().await?.clone();
        http.retries = RETRIES;
        let store = open(bucket, key, &artifact, access, http)?.store();
        Ok(Arc::new(Objects { store, key: key.into(), place: place.clone() }))
    }
}

fn check_picked(files: &[Object]) -> Result<()> {
    match files.len() <= MAX_FILES_PER_JOB {
        true => Ok(()),
        false => Err(Failure::Fatal(format!("it picks more than {MAX_FILES_PER_JOB} files"))),
    }
}
