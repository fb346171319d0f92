//! A place on the host. The library's own store for these follows links anywhere, and the agent
//! may be root.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use berth_model::batch::Place;
use berth_model::spec::Origin;
use bytes::Bytes;

use super::{Object, Storage, Store, Writer, check_picked};
use crate::blocking;
use crate::failure::{Failure, Result};
use crate::sources::local::{Found, MAX_DEPTH, unreadable, version, within};

#[derive(Clone)]
pub struct Disk {
    pub(super) storage: Storage,
    place: Arc<Place>,
    pub(super) path: PathBuf,
}

impl Disk {
    pub fn new(storage: &Storage, place: &Place, path: &str) -> Self {
        Self { storage: storage.clone(), place: place.clone().into(), path: path.into() }
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.path.iter().chain(Path::new(name)).collect()
    }

    /// Within what both the host's operator and the project's admin allow.
    pub(super) fn find(&self, path: &Path) -> Result<Found> {
        let found = self.storage.sources.roots.find(path)?;
        if let Some(Origin::File { path: root }) = self.place.root.as_ref().map(|it| it.origin())
            && !lies_under(&found.real, root.as_ref())
        {
            return Err(Failure::Fatal(format!("{path:?} leads outside the storage root {root}")));
        }
        Ok(found)
    }

    fn find_file(&self, name: &str) -> Result<(Found, Object)> {
        let path = self.path_of(name);
        let found = self.find(&path)?;
        let Some(version) = version(&found.real, &found.metadata) else {
            let advice =
                if found.metadata.is_dir() { ": add /* to read the files in it" } else { "" };
            return Err(Failure::Missing(format!("{path:?} is not a plain file{advice}")));
        };
        let size = found.metadata.len();
        Ok((found, Object { name: name.into(), size, version: Some(version) }))
    }

    /// Links to files are followed, and links to folders are not.
    fn walk(&self) -> Result<Vec<Object>> {
        let picks = self.place.matcher().map_err(Failure::Fatal)?;
        let pattern = self.place.pattern.as_deref().unwrap_or_default();
        let deepest = if pattern.contains("**") { MAX_DEPTH } else { pattern.matches('/').count() };
        let (mut folders, mut files) = (vec![(String::new(), 0)], Vec::new());
        while let Some((folder, depth)) = folders.pop() {
            let path = self.path_of(&folder);
            let found = self.find(&path)?;
            for child in fs::read_dir(found.pinned()).map_err(unreadable(&path))? {
                let child = child.map_err(unreadable(&path))?;
                let name = format!("{folder}{}", child.file_name().to_string_lossy());
                if child.file_type().map_err(unreadable(&path))?.is_dir() {
                    folders.extend((depth < deepest).then(|| (name + "/", depth + 1)));
                } else if picks(&name) && !self.find(&self.path_of(&name))?.metadata.is_dir() {
                    files.push(self.find_file(&name)?.1);
                    check_picked(&files)?;
                }
            }
        }
        Ok(files)
    }

    fn read_into(&self, mut block: Vec<u8>, file: &Object, offset: u64) -> Result<Bytes> {
        let (found, _) = self.find_file(&file.name)?;
        let failed = unreadable(&found.real);
        let opened = File::open(found.pinned()).map_err(&failed)?;
        let read = opened.read_exact_at(&mut block, offset);
        if version(&found.real, &opened.metadata().map_err(&failed)?) != file.version {
            return Err(Failure::Changed);
        }
        read.map(|()| block.into()).map_err(failed)
    }
}

/// `real` has no link in it.
pub(super) fn lies_under(real: &Path, root: &Path) -> bool {
    root.canonicalize().is_ok_and(|root| real.starts_with(root))
}

#[async_trait]
impl Store for Disk {
    async fn look_up(&self, name: &str) -> Result<Object> {
        let (disk, name) = (self.clone(), name.to_owned());
        within(self.storage.sources.tuning.stall, move || Ok(disk.find_file(&name)?.1)).await
    }

    async fn pick(&self) -> Result<Vec<Object>> {
        let disk = self.clone();
        blocking(move || disk.walk()).await
    }

    async fn read(&self, file: &Object, part: Range<u64>) -> Result<Bytes> {
        let (disk, file) = (self.clone(), file.clone());
        // Here, since each of the many blocking threads would keep freed blocks in its own arena.
        let block = vec![0; (part.end - part.start) as usize];
        within(self.storage.sources.tuning.stall, move || disk.read_into(block, &file, part.start))
            .await
    }

    async fn make_folder(&self, name: &str) -> Result<()> {
        let (disk, name) = (self.clone(), name.to_owned());
        blocking(move || disk.made(&disk.path)?.make(name.as_ref()).map(drop)).await
    }

    async fn create(&self, name: &str) -> Result<Box<dyn Writer>> {
        let (disk, name) = (self.clone(), name.to_owned());
        let made = blocking(move || disk.holder_of(&name).and_then(|(it, name)| it.create(name)));
        Ok(Box::new(made.await?))
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let (disk, from, to) = (self.clone(), from.to_owned(), to.to_owned());
        blocking(move || {
            let ((source, from), (target, to)) = (disk.holder_of(&from)?, disk.holder_of(&to)?);
            source.rename(from, &target, to)
        })
        .await
    }

    async fn remove_folder(&self, name: &str) -> Result<()> {
        let (disk, name) = (self.clone(), name.to_owned());
        match blocking(move || disk.holder_of(&name).and_then(|(it, name)| it.remove(name))).await {
            Err(Failure::Missing(_)) => Ok(()),
            removed => removed,
        }
    }
}
