//! Files on the host. The agent may be root, and others may be changing the folders that it reads.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::sys::stat::Mode;

use super::Body;
use crate::blocking;
use crate::failure::{Failure, Result};
use crate::listing::{Item, Listing, check_count};

const READ_BYTES: u64 = 1 << 20;
/// Looked at in one go, and so within one timeout.
const BATCH: usize = 256;
pub(super) const MAX_DEPTH: usize = 64;

pub struct Roots {
    pub allowed: Vec<PathBuf>,
    /// Holds other projects' files, so it is out of bounds even under a root.
    pub cache: PathBuf,
}

/// A handle that cannot read, so taking it neither waits on a FIFO nor wakes a device.
pub(super) struct Found {
    pub real: PathBuf,
    pub handle: File,
    pub metadata: Metadata,
}

impl Roots {
    pub(super) fn find(&self, path: &Path) -> Result<Found> {
        let is_allowed = |path: &Path| {
            let holds =
                |root: &PathBuf| root.canonicalize().is_ok_and(|root| path.starts_with(root));
            self.allowed.iter().any(|root| path.starts_with(root) || holds(root))
        };
        let resolved = path.canonicalize();
        // Says the same whether or not a forbidden path exists.
        if !is_allowed(resolved.as_deref().unwrap_or(path)) {
            return Err(Failure::Fatal(format!(
                "{path:?} leads outside the folders that this host allows: start the agent with \
                 --allow-path FOLDER"
            )));
        }
        let real = resolved.map_err(unreadable(path))?;
        if real.starts_with(&self.cache) {
            return Err(Failure::Fatal(format!("{path:?} is part of the cache itself")));
        }
        Found::at(real).map_err(unreadable(path))
    }
}

impl Found {
    /// Follows no link, so one that is swapped in after the check leads nowhere.
    fn at(real: PathBuf) -> io::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let top = openat(AT_FDCWD, "/", flags, Mode::empty())?;
        let step = |parent, name| openat(parent, name, flags, Mode::empty());
        let handle = File::from(real.iter().skip(1).try_fold(top, step)?);
        Ok(Self { real, metadata: handle.metadata()?, handle })
    }

    /// Names what the handle has, whatever has become of its path.
    pub(super) fn pinned(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }
}

pub(super) fn version(real: &Path, found: &Metadata) -> Option<String> {
    let times = [found.mtime(), found.mtime_nsec(), found.ctime(), found.ctime_nsec()];
    found.is_file().then(|| format!("{real:?} {} {times:?}", found.len()))
}

pub(super) fn unreadable(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| {
        let message = format!("cannot read {path:?}: {error}");
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => {
                Failure::Missing(format!("{path:?} does not exist on this host"))
            }
            ErrorKind::PermissionDenied => Failure::Refused(message),
            ErrorKind::StaleNetworkFileHandle
            | ErrorKind::NotConnected
            | ErrorKind::TimedOut
            | ErrorKind::HostUnreachable => Failure::Unreachable(message),
            _ => Failure::Fatal(message),
        }
    }
}

/// A walk through a folder.
#[derive(Default)]
struct Walk {
    /// Each path on the host, and its path in the entry.
    pending: Vec<(PathBuf, PathBuf)>,
    files: Vec<Item>,
    folders: Vec<PathBuf>,
}

impl Walk {
    fn advance(mut self, roots: &Roots) -> Result<Self> {
        for _ in 0..BATCH {
            let Some((origin, path)) = self.pending.pop() else { break };
            let found = roots.find(&origin)?;
            let Found { real, metadata, .. } = &found;
            if metadata.is_file() {
                let (size, executable) = (Some(metadata.len()), metadata.mode() & 0o111 != 0);
                let (version, origin) = (version(real, metadata), real.clone());
                self.files.push(Item { path, origin, size, version, ranged: true, executable });
            } else if !metadata.is_dir() {
                return Err(Failure::Fatal(format!("{origin:?} is not a plain file or a folder")));
            } else if path.iter().count() > MAX_DEPTH {
                return Err(Failure::Fatal(format!(
                    "{origin:?} is nested too deeply: look for a loop of links"
                )));
            } else {
                for child in fs::read_dir(found.pinned()).map_err(unreadable(&origin))? {
                    let name = child.map_err(unreadable(&origin))?.file_name();
                    self.pending.push((real.join(&name), path.join(name)));
                    check_count(self.pending.len() + self.files.len() + self.folders.len())?;
                }
                self.folders.push(path);
            }
        }
        Ok(self)
    }
}

pub struct Local {
    pub path: PathBuf,
    pub roots: Arc<Roots>,
    pub stall: Duration,
    pub answered: Arc<AtomicBool>,
}

impl Local {
    pub async fn list(&self) -> Result<Listing> {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut walk =
            Walk { pending: vec![(self.path.clone(), name.clone().into())], ..Walk::default() };
        while !walk.pending.is_empty() {
            let roots = self.roots.clone();
            walk = within(self.stall, move || walk.advance(&roots)).await?;
            self.answered.store(true, Ordering::Relaxed);
        }
        blocking(move || Listing::new(&name, walk.files, walk.folders)).await
    }

    pub async fn read(&self, item: &Item, part: Option<Range<u64>>) -> Result<Body> {
        let (item, stall) = (item.clone(), self.stall);
        let Range { start, end } = part.unwrap_or(0..item.size.unwrap_or(0));
        let opened = within(stall, move || {
            let found = Found::at(item.origin.clone()).map_err(unreadable(&item.origin))?;
            if version(&found.real, &found.metadata) != item.version {
                return Err(Failure::Changed);
            }
            Ok(Arc::new((File::open(found.pinned()).map_err(unreadable(&item.origin))?, item)))
        });
        let opened = opened.await?;
        let blocks = stream::iter((start..end).step_by(READ_BYTES as usize)).then(move |offset| {
            let opened = opened.clone();
            within(stall, move || {
                let (file, Item { origin, version: listed, .. }) = &*opened;
                let mut block = vec![0; READ_BYTES.min(end - offset) as usize];
                let read = file.read_exact_at(&mut block, offset);
                if version(origin, &file.metadata().map_err(unreadable(origin))?) != *listed {
                    return Err(Failure::Changed);
                }
                read.map(|()| block.into()).map_err(unreadable(origin))
            })
        });
        Ok(blocks.boxed())
    }
}

/// A network file system can hang.
pub(super) async fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let hung = |_| Err(Failure::Unreachable("its file system is not answering".into()));
    tokio::time::timeout(limit, blocking(work)).await.unwrap_or_else(hung)
}
