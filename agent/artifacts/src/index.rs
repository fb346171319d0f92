//! The entries in a cache's folder, and the space that they take.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::bail;
use berth_model::ids::Name;
use berth_model::spec::Download;
use berth_model::units::Memory;
use berth_wire::clock;
use berth_wire::disk::private_file;
use parking_lot::Mutex;

use crate::entry::{self, Entry, Facts, REMOVED, UNLISTED};
use crate::failure::{Failure, Result};
use crate::listing::Fingerprint;
use crate::room::{self, Disk, Usage};

/// Every report of the host carries them.
const MAX_DOWNLOADS: usize = 128;

pub struct Index {
    pub dir: PathBuf,
    capacity: Option<Memory>,
    entries: Mutex<Vec<Arc<Entry>>>,
    /// Taken to measure and free the disk. It guards the folders that a crash left half removed.
    booking: Mutex<Vec<PathBuf>>,
    _lock: File,
}

impl Index {
    pub fn open(top: &Path, capacity: Option<Memory>) -> anyhow::Result<Self> {
        // A folder that is there already is the operator's, and keeps its mode.
        let missing: Vec<_> = top.ancestors().take_while(|path| !path.exists()).collect();
        for path in missing.into_iter().rev() {
            entry::make_folder(path, UNLISTED)?;
        }
        let lock = private_file().open(top.join("entries.lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another agent has it: give each its own --cache-dir")
            }
            locked => locked?,
        }
        let dir = top.join("entries");
        entry::make_folder(&dir, UNLISTED)?;
        let dir = dir.canonicalize()?;
        let (mut entries, mut leftovers) = (Vec::new(), Vec::new());
        for child in fs::read_dir(&dir)? {
            let path = child?.path();
            let is_ours =
                |name: &str| name.len() == 32 && name.bytes().all(|b| b.is_ascii_hexdigit());
            if path.file_stem().and_then(|name| name.to_str()).is_some_and(is_ours) {
                match path.extension() {
                    None => entries.push(Arc::new(Entry::load(path))),
                    Some(mark) if mark == REMOVED => leftovers.push(path),
                    Some(_) => {}
                }
            }
        }
        Ok(Self { dir, capacity, entries: entries.into(), booking: leftovers.into(), _lock: lock })
    }

    /// The entry with the key of `new`, or else `new`. Where the key cannot tell versions apart, an
    /// entry is trusted only for as long as it stays held.
    pub fn entry_for(&self, new: Facts, is_versioned: bool) -> Arc<Entry> {
        let mut entries = self.entries.lock();
        let matches = |entry: &&Arc<Entry>| {
            (is_versioned || entry.usage().held) && entry.facts.lock().key == new.key
        };
        if let Some(entry) = entries.iter().filter(matches).max_by_key(|entry| entry.usage().used) {
            return entry.clone();
        }
        let entry = Arc::new(Entry::new(&self.dir, new));
        entries.push(entry.clone());
        entry
    }

    /// The complete copy of `source` that `project` was last given.
    pub fn last_copy(&self, source: Fingerprint, project: &Name) -> Option<Arc<Entry>> {
        let entries = self.entries.lock();
        let copies = entries.iter().filter_map(|entry| {
            let facts = entry.facts.lock();
            let is_copy = facts.complete && facts.key.source == source;
            Some((*facts.confirmed.get(project).filter(|_| is_copy)?, entry))
        });
        copies.max_by_key(|(confirmed, _)| *confirmed).map(|(_, entry)| entry.clone())
    }

    pub fn holding(&self, path: &Path) -> Option<Arc<Entry>> {
        let holds = |entry: &&Arc<Entry>| entry.usage().complete && path.starts_with(entry.files());
        self.entries.lock().iter().find(holds).cloned()
    }

    pub fn downloads(&self) -> BTreeSet<Download> {
        let of_complete = |entry: &Arc<Entry>| {
            let Usage { complete, held, used, .. } = entry.usage();
            Some((Reverse((held, used)), entry.facts.lock().download.filter(|_| complete)?))
        };
        let by_use: BTreeSet<_> = self.entries.lock().iter().filter_map(of_complete).collect();
        by_use.into_iter().take(MAX_DOWNLOADS).map(|(_, download)| download).collect()
    }

    /// Makes room for `entry` to grow to `bytes`. Blocks.
    pub fn book(&self, entry: &Arc<Entry>, bytes: u64) -> Result<()> {
        let mut leftovers = self.booking.lock();
        for path in leftovers.drain(..) {
            if let Err(error) = fs::remove_dir_all(&path) {
                tracing::warn!("cannot remove {}: {error}", path.display());
            }
        }
        let disk = self.measure().map_err(Failure::disk(&self.dir))?;
        let mut entries = self.entries.lock();
        let others: Vec<_> = entries.iter().filter(|other| !Arc::ptr_eq(other, entry)).collect();
        let usages: Vec<_> = others.iter().map(|other| other.usage()).collect();
        let wanted = Usage { bytes, ..entry.usage() };
        let chosen = room::evictions(wanted, &usages, self.capacity, disk, clock::wall_now())
            .map_err(|shortage| Failure::Fatal(shortage.to_string()))?;
        let evicted: Vec<_> = chosen.into_iter().map(|index| others[index].clone()).collect();
        entries.retain(|other| !evicted.iter().any(|gone| Arc::ptr_eq(gone, other)));
        entry.facts.lock().bytes = bytes;
        drop(entries);
        let outcomes: Vec<_> = evicted.iter().map(|gone| gone.remove()).collect();
        outcomes.into_iter().collect::<io::Result<()>>().map_err(Failure::disk(&self.dir))
    }

    fn measure(&self) -> io::Result<Disk> {
        // Someone may have emptied the cache by hand.
        entry::make_folder(&self.dir, UNLISTED)?;
        let found = nix::sys::statvfs::statvfs(&self.dir)?;
        let bytes = |blocks| blocks * found.fragment_size();
        Ok(Disk { size: bytes(found.blocks()), free: bytes(found.blocks_available()) })
    }
}
