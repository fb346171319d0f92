//! Fills one entry from its source, many pieces at once.

use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use berth_model::ids::Name;
use berth_wire::clock;
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::{Mutex, RwLock};
use ring::digest::{Context, SHA256};
use tokio::sync::OwnedMutexGuard;
use tokio::task::JoinSet;

use crate::entry::{self, Entry, READABLE};
use crate::failure::{Failure, Result};
use crate::index::Index;
use crate::listing::{Listing, Piece};
use crate::sources::Source;
use crate::tuning::Tuning;
use crate::{Progress, blocking, hex, joined};

/// Gathered for each trip to the disk.
const WRITE_BYTES: usize = 1 << 20;
/// Hashed in one go, so that a cancelled check soon stops.
const HASH_BYTES: u64 = 64 << 20;
/// Beyond this many, it is quicker to sync the whole file system.
const MAX_SINGLE_SYNCS: usize = 64;

pub struct Job {
    pub index: Arc<Index>,
    pub entry: Arc<Entry>,
    pub source: Arc<Source>,
    pub listing: Listing,
    pub sha256: Option<String>,
    pub tuning: Tuning,
}

/// Its disk work shares it, so the entry's turn ends only when the last write has, even if the
/// fetch is cancelled.
struct Transfer {
    job: Job,
    turn: Mutex<OwnedMutexGuard<Option<(Instant, Failure)>>>,
    unsynced: Mutex<Vec<Piece>>,
    /// Read by each write, so that none lands after a failure is cleared up.
    failed: RwLock<bool>,
}

impl Job {
    /// Returns once the entry is complete, whether by this call or by another.
    pub async fn run(self, project: &Name) -> Result<()> {
        let asked = Instant::now();
        let turn = self.entry.turn.clone().lock_owned().await;
        // A refusal may be of the other caller's credentials alone.
        if let Some((_, failure)) = turn.as_ref().filter(|(ended, _)| *ended > asked)
            && !matches!(failure, Failure::Refused(_))
        {
            return Err(failure.clone());
        }
        let (unsynced, failed) = Default::default();
        let transfer = Arc::new(Transfer { job: self, turn: turn.into(), unsynced, failed });
        let outcome = transfer.fill().await;
        let project = project.clone();
        blocking(move || transfer.conclude(project, outcome)).await
    }
}

impl Transfer {
    async fn fill(self: &Arc<Self>) -> Result<()> {
        if self.on_disk(Self::is_whole).await? {
            return Ok(());
        }
        let Job { listing, tuning, sha256, .. } = &self.job;
        self.book(listing.bytes().unwrap_or(0)).await?;
        let pieces = self.on_disk(Self::prepare).await?;
        let count = pieces.len().min(tuning.workers);
        let queue = Arc::new(Mutex::new(pieces.into_iter()));
        let mut workers: JoinSet<_> =
            (0..count).map(|_| self.clone().work(queue.clone())).collect();
        let mut due = tokio::time::Instant::now() + tuning.checkpoint_every;
        loop {
            match tokio::time::timeout_at(due, workers.join_next()).await {
                Ok(Some(outcome)) => joined(outcome).await?,
                Ok(None) => break,
                Err(_) => {
                    due = tokio::time::Instant::now() + tuning.checkpoint_every;
                    self.on_disk(Self::checkpoint).await?;
                }
            }
        }
        let check = async {
            match sha256 {
                Some(stated) => self.check_sum(stated).await,
                None => Ok(()),
            }
        };
        let (synced, checked) = tokio::join!(self.on_disk(Self::checkpoint), check);
        synced.and(checked)?;
        self.on_disk(|this| this.job.entry.publish()).await
    }

    fn conclude(&self, project: Name, outcome: Result<()>) -> Result<()> {
        let entry = &self.job.entry;
        let tidied = match &outcome {
            Ok(()) => {
                entry.facts.lock().confirmed.insert(project, clock::wall_now());
                entry.save()
            }
            Err(failure) => {
                *self.failed.write() = true;
                let may_resume = matches!(failure, Failure::Unreachable(_) | Failure::Refused(_))
                    && self.checkpoint().is_ok()
                    && !entry.facts.lock().done.is_empty();
                if may_resume { Ok(()) } else { entry.remove() }
            }
        };
        if let Err(error) = tidied {
            tracing::warn!("cannot update {}: {error}", self.job.index.dir.display());
        }
        **self.turn.lock() = outcome.clone().err().map(|failure| (Instant::now(), failure));
        outcome
    }

    /// Empties an entry that has lost a file since it was completed.
    fn is_whole(&self) -> io::Result<bool> {
        let Job { entry, listing, .. } = &self.job;
        if !entry.facts.lock().complete {
            return Ok(false);
        }
        let is_whole = listing.files.iter().all(|file| {
            let found = entry.files().join(&file.path).metadata();
            found.is_ok_and(|found| file.size.is_none_or(|size| size == found.len()))
        });
        if !is_whole {
            entry.remove()?;
        }
        Ok(is_whole)
    }

    /// Makes the folders, and returns the pieces that are still to be read.
    fn prepare(&self) -> io::Result<Vec<Piece>> {
        let Job { entry, listing, tuning, .. } = &self.job;
        let saved = entry.facts.lock().done.clone();
        let is_there = |piece: &Piece| {
            let length = || entry.partial().join(&listing.files[piece.file].path).metadata().ok();
            saved.contains(piece)
                && length().zip(piece.end).is_some_and(|(found, end)| found.len() >= end)
        };
        let (done, wanted): (Vec<_>, _) = listing.pieces(tuning.piece_bytes).partition(is_there);
        let progress =
            Progress { done: done.iter().map(Piece::bytes).sum(), total: listing.bytes() };
        entry.progress.send_replace(progress);
        entry.facts.lock().done = done.into_iter().collect();
        entry.create()?;
        for folder in &listing.folders {
            entry::make_folder(&entry.partial().join(folder), READABLE)?;
        }
        self.sync(listing.folders.iter().map(|folder| &**folder))?;
        Ok(wanted)
    }

    async fn work(self: Arc<Self>, queue: Arc<Mutex<std::vec::IntoIter<Piece>>>) -> Result<()> {
        let next = || queue.lock().next();
        while let Some(piece) = next() {
            self.copy_with_retries(piece).await?;
            self.unsynced.lock().push(piece);
        }
        Ok(())
    }

    async fn copy_with_retries(self: &Arc<Self>, piece: Piece) -> Result<()> {
        let Job { entry, listing, tuning, .. } = &self.job;
        let (mut offset, mut failures) = (piece.start, 0);
        loop {
            let before = offset;
            let failure = match self.copy(piece, &mut offset).await {
                Err(failure @ Failure::Unreachable(_)) => failure,
                outcome => return outcome,
            };
            if !listing.files[piece.file].ranged {
                entry.progress.send_modify(|progress| progress.done -= offset);
                offset = 0;
            } else if offset > before {
                failures = 0;
            }
            if !tuning.back_off(&mut failures).await {
                return Err(failure);
            }
        }
    }

    /// Copies the rest of a piece, moving `offset` past what is written.
    async fn copy(self: &Arc<Self>, piece: Piece, offset: &mut u64) -> Result<()> {
        let Job { source, listing, .. } = &self.job;
        if piece.end == Some(*offset) {
            return self.write(piece, offset, Vec::new()).await;
        }
        let file = &listing.files[piece.file];
        let part = piece
            .end
            .map(|end| *offset..end)
            .filter(|part| Some(part.end - part.start) != file.size);
        let mut body = source.read(file, part).await?;
        let (mut chunks, mut reached) = (Vec::new(), *offset);
        let outcome = loop {
            match body.next().await {
                Some(Ok(chunk)) => {
                    reached += chunk.len() as u64;
                    if piece.end.is_some_and(|end| reached > end) {
                        return Err(Failure::Changed);
                    }
                    chunks.push(chunk);
                    if reached - *offset >= WRITE_BYTES as u64 {
                        self.write(piece, offset, std::mem::take(&mut chunks)).await?;
                    }
                }
                Some(Err(failure)) => break Err(failure),
                None if piece.end.is_none_or(|end| reached == end) => break Ok(()),
                None => break Err(Failure::Unreachable("the source stopped part-way".into())),
            }
        };
        self.write(piece, offset, chunks).await.and(outcome)
    }

    async fn write(
        self: &Arc<Self>,
        piece: Piece,
        offset: &mut u64,
        chunks: Vec<Bytes>,
    ) -> Result<()> {
        let start = *offset;
        let bytes: u64 = chunks.iter().map(|chunk| chunk.len() as u64).sum();
        if piece.end.is_none() {
            self.book(start + bytes).await?;
        }
        self.on_disk(move |this| {
            let failed = this.failed.read();
            if *failed {
                return Ok(());
            }
            let Job { entry, listing, .. } = &this.job;
            let item = &listing.files[piece.file];
            let mut file = File::options()
                .write(true)
                .create(true)
                .truncate(start == 0 && !item.ranged)
                .open(entry.partial().join(&item.path))?;
            if start == 0 {
                file.set_permissions(Permissions::from_mode(if item.executable {
                    0o755
                } else {
                    0o644
                }))?;
            }
            file.seek(SeekFrom::Start(start))?;
            let mut file = BufWriter::with_capacity(128 << 10, file);
            chunks.iter().try_for_each(|chunk| file.write_all(chunk))?;
            entry.progress.send_modify(|progress| progress.done += bytes);
            file.flush()
        })
        .await?;
        *offset += bytes;
        Ok(())
    }

    /// Syncs the finished pieces, and only then records them.
    fn checkpoint(&self) -> io::Result<()> {
        let Job { entry, listing, .. } = &self.job;
        let pieces = std::mem::take(&mut *self.unsynced.lock());
        if pieces.is_empty() {
            return Ok(());
        }
        self.sync(pieces.iter().map(|piece| &*listing.files[piece.file].path))?;
        entry.facts.lock().done.extend(pieces);
        entry.save()
    }

    /// Also syncs the folders that name them.
    fn sync<'a>(&self, paths: impl Iterator<Item = &'a Path>) -> io::Result<()> {
        let partial = self.job.entry.partial();
        let paths: BTreeSet<_> = paths.flat_map(|path| path.ancestors().take(2)).collect();
        if paths.len() > MAX_SINGLE_SYNCS {
            return Ok(nix::unistd::syncfs(File::open(partial)?)?);
        }
        paths.into_iter().try_for_each(|path| entry::sync(&partial.join(path)))
    }

    async fn check_sum(self: &Arc<Self>, stated: &str) -> Result<()> {
        let (mut sum, mut offset) = (Context::new(&SHA256), 0);
        loop {
            let hash_more = move |this: &Self| {
                let mut file = File::open(this.job.entry.partial().join(&this.job.listing.name))?;
                file.seek(SeekFrom::Start(offset))?;
                let (mut part, mut buffer) = (file.take(HASH_BYTES), vec![0; WRITE_BYTES]);
                while let read @ 1.. = part.read(&mut buffer)? {
                    sum.update(&buffer[..read]);
                }
                Ok((sum, part.limit() > 0))
            };
            let at_end;
            (sum, at_end) = self.on_disk(hash_more).await?;
            offset += HASH_BYTES;
            if at_end {
                break;
            }
        }
        match hex(sum.finish().as_ref()) {
            found if found == stated => Ok(()),
            found => {
                Err(Failure::Fatal(format!("its sha256 is {found}, not the {stated} in the spec")))
            }
        }
    }

    async fn book(self: &Arc<Self>, bytes: u64) -> Result<()> {
        let this = self.clone();
        blocking(move || this.job.index.book(&this.job.entry, bytes)).await
    }

    async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        blocking(move || work(&this).map_err(Failure::disk(&this.job.index.dir))).await
    }
}
