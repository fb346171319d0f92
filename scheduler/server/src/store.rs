//! The Raft log on disk, in redb.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_model::format;
use berth_wire::disk;
use protobuf::Message;
use raft::eraftpb::Entry;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use crate::consensus::{Stored, Write};

const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
const IMAGE: &str = "image";
const HARD_STATE: &str = "hard state";

pub struct Store {
    path: PathBuf,
    database: Database,
}

impl Store {
    pub fn path_in(dir: &Path) -> PathBuf {
        dir.join("raft.redb")
    }

    /// Creates the file if it is missing.
    pub fn open(path: PathBuf) -> Result<Self> {
        let open = || {
            disk::private_file().open(&path)?;
            // It is read only at start, so a large cache would be wasted.
            let database = Database::builder()
                .set_cache_size(1 << 20)
                .set_check_integrity_on_open(true)
                .create(&path)?;
            let transaction = begin_write(&database)?;
            drop((transaction.open_table(ENTRIES)?, transaction.open_table(META)?));
            transaction.commit()?;
            anyhow::Ok(database)
        };
        let database = open().with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { path, database })
    }

    pub fn load(&self) -> Result<Stored> {
        let load = || {
            let transaction = self.database.begin_read()?;
            let meta = transaction.open_table(META)?;
            let mut stored = Stored::default();
            if let Some(bytes) = meta.get(IMAGE)? {
                stored.image = disk::unseal(format::LATEST, bytes.value())?;
            }
            if let Some(bytes) = meta.get(HARD_STATE)? {
                stored.hard_state.merge_from_bytes(bytes.value())?;
            }
            let mut last = stored.image.index();
            for row in transaction.open_table(ENTRIES)?.iter()? {
                let entry = Entry::parse_from_bytes(row?.1.value())?;
                last += 1;
                ensure!(entry.index == last, "entry {last} is missing");
                stored.entries.push(entry);
            }
            ensure!(stored.hard_state.commit <= last, "committed entries are missing");
            anyhow::Ok(stored)
        };
        load().with_context(|| format!("cannot read {}", self.path.display()))
    }

    /// One transaction for all of them.
    pub fn commit(&self, writes: &[Write]) -> Result<()> {
        let transaction = begin_write(&self.database)?;
        {
            let (mut entries, mut meta) =
                (transaction.open_table(ENTRIES)?, transaction.open_table(META)?);
            for write in writes {
                if let Some(image) = &write.image {
                    meta.insert(IMAGE, &image.seal()[..])?;
                    entries.retain_in(..=image.index(), |_, _| false)?;
                }
                if let Some(index) = write.truncate_from {
                    entries.retain_in(index.., |_, _| false)?;
                }
                for entry in &write.entries {
                    entries.insert(entry.index, &entry.write_to_bytes()?[..])?;
                }
            }
            if let Some(last) = writes.last() {
                meta.insert(HARD_STATE, &last.hard_state.write_to_bytes()?[..])?;
            }
        }
        Ok(transaction.commit()?)
    }

    /// Blocks, committing what arrives and passing on the number of each batch's last write, or
    /// why it is not written yet. What arrives during one sync shares the next.
    pub fn commit_all(
        mut self,
        writes: &mpsc::Receiver<Write>,
        outcome: impl Fn(Result<u64, String>),
    ) {
        while let Ok(first) = writes.recv() {
            let batch: Vec<_> = std::iter::once(first).chain(writes.try_iter()).collect();
            while let Err(error) = self.commit(&batch) {
                let fault = format!("cannot write {}: {error:#}", self.path.display());
                tracing::error!("{fault}; trying again");
                outcome(Err(fault));
                self = self.reopen();
            }
            outcome(Ok(batch[batch.len() - 1].number));
        }
    }

    /// redb refuses every write after a failed one until it has been opened again.
    fn reopen(self) -> Self {
        let Self { path, database } = self;
        drop(database);
        loop {
            std::thread::sleep(Duration::from_secs(1));
            match Self::open(path.clone()) {
                Ok(store) => return store,
                Err(error) => tracing::debug!("{error:#}"),
            }
        }
    }
}

/// With one phase, redb takes damage to the last commit for a torn write, and silently undoes it.
fn begin_write(database: &Database) -> Result<WriteTransaction> {
    let mut transaction = database.begin_write()?;
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consensus::Image;

    fn append(indexes: std::ops::RangeInclusive<u64>, term: u64) -> Write {
        let truncate_from = Some(*indexes.start());
        let entries = indexes.map(|index| Entry { index, term, ..Entry::default() }).collect();
        Write { truncate_from, entries, ..Write::default() }
    }

    #[test]
    fn overwritten_and_compacted_entries_stay_gone_after_reopening() {
        let dir = tempfile::tempdir().unwrap();
        let mut image = Image::default();
        image.state.stamp.revision = 2;
        let mut compaction = Write { image: Some(image.clone()), ..Write::default() };
        compaction.hard_state.vote = 9;
        let store = Store::open(Store::path_in(dir.path())).unwrap();
        store.commit(&[append(1..=6, 1)]).unwrap();
        store.commit(&[append(4..=5, 2), compaction]).unwrap();
        drop(store);

        let stored = Store::open(Store::path_in(dir.path())).unwrap().load().unwrap();
        let entries: Vec<_> =
            stored.entries.iter().map(|entry| (entry.index, entry.term)).collect();
        assert_eq!(entries, [(3, 1), (4, 2), (5, 2)]);
        assert_eq!((stored.image, stored.hard_state.vote), (image, 9));
    }
}
