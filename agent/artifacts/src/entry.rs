//! One version of one artifact, on disk.
//!
//! An entry's folder has a random name, which only its replicas are told. It holds a record, and
//! either `partial` or, once all of that is synced, the same folder renamed to `files`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use berth_model::ids::Name;
use berth_model::spec::Download;
use berth_model::units::Timestamp;
use berth_wire::clock;
use berth_wire::disk::Record;
use berth_wire::token::random_bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::failure::Failure;
use crate::listing::{Fingerprint, Piece};
use crate::room::Usage;
use crate::{Progress, hex};

/// Others may pass through, but not list.
pub const UNLISTED: u32 = 0o711;
pub const READABLE: u32 = 0o755;
const PRIVATE: u32 = 0o700;
/// Ends the name of a folder that is being removed.
pub const REMOVED: &str = "removed";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    /// The address, and the project too if it takes credentials.
    pub source: Fingerprint,
    pub version: Fingerprint,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Facts {
    pub key: Key,
    pub download: Option<Download>,
    pub name: String,
    pub bytes: u64,
    /// The pieces of `partial` that are synced.
    pub done: BTreeSet<Piece>,
    /// When each project last found the source to be this version.
    pub confirmed: BTreeMap<Name, Timestamp>,
    pub used: Timestamp,
    #[serde(skip)]
    pub complete: bool,
}

impl Record for Facts {
    const FILE: &str = "record";
    const VERSION: u8 = 1;
}

/// Anything but the index that has an `Arc` of it keeps it from eviction.
pub struct Entry {
    pub dir: PathBuf,
    pub facts: Mutex<Facts>,
    /// Taken to change the folder. It guards the last transfer's failure, for those who waited.
    pub turn: Arc<tokio::sync::Mutex<Option<(Instant, Failure)>>>,
    pub progress: watch::Sender<Progress>,
}

impl Entry {
    pub fn new(parent: &Path, facts: Facts) -> Self {
        Self::at(parent.join(hex(&random_bytes::<16>())), facts)
    }

    /// One whose record is unreadable is never matched. It is kept, since a replica may be using it.
    pub fn load(dir: PathBuf) -> Self {
        let known = Facts::load(&dir).ok().flatten();
        let facts = known.unwrap_or_else(|| Facts { bytes: bytes_under(&dir), ..Facts::default() });
        let entry = Self::at(dir, facts);
        entry.facts.lock().complete = entry.files().is_dir();
        entry
    }

    fn at(dir: PathBuf, facts: Facts) -> Self {
        let done = facts.done.iter().map(Piece::bytes).sum();
        let progress = watch::Sender::new(Progress { done, total: None });
        Self { dir, facts: Mutex::new(facts), turn: Arc::default(), progress }
    }

    pub fn partial(&self) -> PathBuf {
        self.dir.join("partial")
    }

    pub fn files(&self) -> PathBuf {
        self.dir.join("files")
    }

    pub fn usage(self: &Arc<Self>) -> Usage {
        let done = self.progress.borrow().done;
        let Facts { bytes, complete, used, .. } = *self.facts.lock();
        let present = if complete { bytes } else { done };
        Usage { bytes, present, complete, held: Arc::strong_count(self) > 1, used }
    }

    pub fn touch(&self) {
        self.facts.lock().used = clock::wall_now();
    }

    pub fn save(&self) -> io::Result<()> {
        self.touch();
        let facts = self.facts.lock().clone();
        facts.save(&self.dir).map_err(|error| error.downcast().unwrap_or_else(io::Error::other))
    }

    pub fn create(&self) -> io::Result<()> {
        make_folder(&self.dir, UNLISTED)?;
        make_folder(&self.partial(), PRIVATE)?;
        self.save()?;
        self.sync_parent()
    }

    /// All that `partial` holds must be synced.
    pub fn publish(&self) -> io::Result<()> {
        fs::set_permissions(self.partial(), Permissions::from_mode(READABLE))?;
        self.save()?;
        fs::rename(self.partial(), self.files())?;
        sync(&self.dir)?;
        let mut facts = self.facts.lock();
        facts.complete = true;
        facts.done.clear();
        Ok(())
    }

    /// Leaves it as if new. A crash part-way cannot leave a part that passes for the whole.
    pub fn remove(&self) -> io::Result<()> {
        let removed = self.dir.with_extension(REMOVED);
        let renamed = fs::rename(&self.dir, &removed);
        let mut facts = self.facts.lock();
        (facts.bytes, facts.complete, facts.done) = (0, false, BTreeSet::new());
        drop(facts);
        self.progress.send_replace(Progress::default());
        match renamed {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            renamed => {
                renamed.and_then(|()| self.sync_parent()).and_then(|()| fs::remove_dir_all(removed))
            }
        }
    }

    fn sync_parent(&self) -> io::Result<()> {
        self.dir.parent().map_or(Ok(()), sync)
    }
}

/// With exactly this mode, whatever the umask.
pub fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn bytes_under(dir: &Path) -> u64 {
    let bytes = |child: fs::DirEntry| match child.metadata() {
        Ok(found) if found.is_dir() => bytes_under(&child.path()),
        found => found.map_or(0, |found| found.len()),
    };
    fs::read_dir(dir).into_iter().flatten().flatten().map(bytes).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fingerprints count too: if they changed, every host would fetch its files again.
    #[test]
    fn version_1_keeps_its_bytes() {
        let facts = Facts {
            key: Key { source: Fingerprint::of(["s"]), version: Fingerprint::of(["v"]) },
            download: Some(Download(2)),
            name: "n".into(),
            bytes: 3,
            done: [Piece { file: 4, start: 5, end: Some(6) }].into(),
            confirmed: [("p".parse().unwrap(), Timestamp(7))].into(),
            used: Timestamp(8),
            complete: true,
        };
        let stored = "3068caa34859f027cc1e87fd3823ccfe8ae74d7476b759e30eccbdb4e4b5b903\
            815d637e99ef83d3fc9d82b9a90f8fe1e8b2a4478ce8a9000be40742f9241f51\
            0102016e0301040501060101700708";
        assert_eq!(hex(&berth_wire::codec::encode(&facts)), stored);
    }
}
