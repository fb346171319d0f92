//! A place in a bucket.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use berth_model::batch::Place;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;

use super::{Object, Store, Writer, check_picked};
use crate::failure::{Failure, Result};
use crate::sources::bucket::{parse_key, version};

/// Stores take no part under 5 MiB.
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 2;

pub struct Objects {
    pub store: Arc<dyn ObjectStore>,
    pub key: String,
    pub place: Place,
}

impl Objects {
    /// The library drops a first or last slash.
    fn key(&self, name: &str) -> Result<Key> {
        parse_key(&format!("{}/{name}", self.key))
    }
}

fn object(name: &str, found: &ObjectMeta) -> Object {
    Object { name: name.into(), size: found.size, version: version(found) }
}

#[async_trait]
impl Store for Objects {
    async fn look_up(&self, name: &str) -> Result<Object> {
        Ok(object(name, &self.store.head(&self.key(name)?).await?))
    }

    async fn pick(&self) -> Result<Vec<Object>> {
        let (folder, picks) = (self.key("")?, self.place.matcher().map_err(Failure::Fatal)?);
        let (mut listed, mut files) = (self.store.list(Some(&folder)), Vec::new());
        while let Some(found) = listed.try_next().await? {
            let parts = found.location.prefix_match(&folder).into_iter().flatten();
            let name = parts.map(|part| part.as_ref().to_owned()).collect::<Vec<_>>().join("/");
            if !name.is_empty() && picks(&name) {
                files.push(object(&name, &found));
                check_picked(&files)?;
            }
        }
        Ok(files)
    }

    async fn read(&self, file: &Object, part: Range<u64>) -> Result<Bytes> {
        let options = GetOptions { range: Some(part.into()), ..GetOptions::default() };
        let found = self.store.get_opts(&self.key(&file.name)?, options).await?;
        let now = object(&file.name, &found.meta);
        if now.size != file.size || (file.version.is_some() && now.version != file.version) {
            return Err(Failure::Changed);
        }
        Ok(found.bytes().await?)
    }

    async fn make_folder(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn create(&self, name: &str) -> Result<Box<dyn Writer>> {
        let upload = BufWriter::with_capacity(self.store.clone(), self.key(name)?, PART_BYTES);
        Ok(Box::new(Upload(Some(upload.with_max_concurrency(PARTS_AT_ONCE)))))
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        Ok(self.store.rename(&self.key(from)?, &self.key(to)?).await?)
    }

    async fn remove_folder(&self, name: &str) -> Result<()> {
        let keys = self.store.list(Some(&self.key(name)?)).map_ok(|found| found.location);
        let mut removals = self.store.delete_stream(keys.boxed()).map_err(Failure::from);
        while let Some(removal) = removals.next().await {
            match removal {
                Ok(_) | Err(Failure::Missing(_)) => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }
}

/// Holds a writer until it is dropped.
struct Upload(Option<BufWriter>);

#[async_trait]
impl Writer for Upload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        Ok(self.0.as_mut().expect("it is not dropped").put(bytes).await?)
    }

    async fn finish(&mut self) -> Result<()> {
        let finished = self.0.as_mut().expect("it is not dropped").shutdown().await;
        finished.map_err(|error| match error.downcast::<object_store::Error>() {
            Ok(error) => error.into(),
            Err(error) => Failure::Fatal(error.to_string()),
        })
    }
}

impl Drop for Upload {
    /// A store keeps, and bills for, the parts of an upload that is merely left.
    fn drop(&mut self) {
        if let Some((mut upload, runtime)) =
            self.0.take().zip(tokio::runtime::Handle::try_current().ok())
        {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}
