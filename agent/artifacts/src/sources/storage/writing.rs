//! Writing on the host. All is done through a folder's handle, so that no link can redirect it.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::Writer;
use super::disk::{Disk, lies_under};
use crate::blocking;
use crate::failure::{Failure, Result};

pub struct Folder {
    handle: File,
    path: PathBuf,
}

impl Disk {
    fn writable(&self, path: &Path) -> Result<Folder> {
        let found = self.find(path)?;
        if !self.storage.writable.iter().any(|root| lies_under(&found.real, root)) {
            return Err(Failure::Fatal(format!(
                "this host allows {path:?} only for reading: start the agent with --allow-path \
                 FOLDER:rw"
            )));
        }
        Folder { handle: found.handle, path: path.into() }.enter(".".as_ref())
    }

    pub(super) fn made(&self, path: &Path) -> Result<Folder> {
        match (self.writable(path), path.parent().zip(path.file_name())) {
            (Err(Failure::Missing(_)), Some((parent, name))) => self.made(parent)?.make(name),
            (folder, _) => folder,
        }
    }

    /// The folder that `name` is in, and its name there.
    pub(super) fn holder_of<'a>(&self, name: &'a str) -> Result<(Folder, &'a str)> {
        let (folder, name) = name.split_once('/').unwrap_or((".", name));
        Ok((self.writable(&self.path)?.enter(folder.as_ref())?, name))
    }
}

impl Folder {
    fn enter(&self, name: &OsStr) -> Result<Self> {
        let handle = self.open(name, OFlag::O_DIRECTORY).map_err(self.failed())?;
        Ok(Self { handle, path: self.path.join(name).components().collect() })
    }

    fn open(&self, name: &OsStr, how: OFlag) -> io::Result<File> {
        let flags = how | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        Ok(openat(&self.handle, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?.into())
    }

    pub fn make(&self, name: &OsStr) -> Result<Self> {
        match mkdirat(&self.handle, name, Mode::S_IRWXU) {
            Err(Errno::EEXIST) => return self.enter(name),
            made => made.map_err(io::Error::from).map_err(self.failed())?,
        }
        let made = self.enter(name)?;
        (self.give_away(&made.handle, 0o755).and_then(|()| self.handle.sync_all()))
            .map_err(self.failed())?;
        Ok(made)
    }

    pub fn create(self, name: &str) -> Result<NewFile> {
        let file = self.open(name.as_ref(), OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL);
        let file = file.and_then(|file| self.give_away(&file, 0o644).map(|()| file));
        Ok(NewFile(Arc::new((file.map_err(self.failed())?, self))))
    }

    /// To this folder's owner, whatever the agent's user and umask. Who else may read is left to
    /// the folders above.
    fn give_away(&self, made: &File, mode: u32) -> io::Result<()> {
        let own = self.handle.metadata()?;
        made.set_permissions(Permissions::from_mode(mode | (own.mode() & 0o020)))?;
        // Only root may, and not on every network file system.
        let _ = fchown(made, Some(own.uid()), Some(own.gid()));
        Ok(())
    }

    pub fn rename(&self, from: &str, target: &Self, to: &str) -> Result<()> {
        let renamed = renameat(&self.handle, from, &target.handle, to);
        renamed.map_err(io::Error::from).map_err(self.failed())
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let folder = self.enter(name.as_ref())?;
        let remove = || {
            self.handle.sync_all()?;
            for file in fs::read_dir(format!("/proc/self/fd/{}", folder.handle.as_raw_fd()))? {
                match unlinkat(&folder.handle, &*file?.file_name(), UnlinkatFlags::NoRemoveDir) {
                    Ok(()) | Err(Errno::ENOENT) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            Ok(unlinkat(&self.handle, name, UnlinkatFlags::RemoveDir)?)
        };
        remove().map_err(folder.failed())
    }

    fn failed(&self) -> impl Fn(io::Error) -> Failure {
        move |error| {
            let message = format!("cannot write under {:?}: {error}", self.path);
            match error.kind() {
                ErrorKind::NotFound => Failure::Missing(message),
                _ => Failure::Fatal(message),
            }
        }
    }
}

pub struct NewFile(Arc<(File, Folder)>);

impl NewFile {
    async fn change(
        &self,
        change: impl FnOnce(&File, &Folder) -> io::Result<()> + Send + 'static,
    ) -> Result<()> {
        let shared = self.0.clone();
        blocking(move || change(&shared.0, &shared.1).map_err(shared.1.failed())).await
    }
}

#[async_trait]
impl Writer for NewFile {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.change(move |mut file, _| file.write_all(&bytes)).await
    }

    async fn finish(&mut self) -> Result<()> {
        self.change(|file, folder| file.sync_all().and_then(|()| folder.handle.sync_all())).await
    }
}
