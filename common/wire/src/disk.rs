//! Data directories, and the small versioned records in them.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use berth_model::format;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec;

/// A data directory that this process alone is using.
pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = || format!("cannot use the data directory {}", path.display());
        // Others may pass through to a replica's own folder. Every file in it is private.
        DirBuilder::new().recursive(true).mode(0o711).create(path).with_context(failed)?;
        let mut lock = private_file().read(true).open(path.join("lock")).with_context(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                let mut holder = String::new();
                lock.read_to_string(&mut holder).with_context(failed)?;
                bail!(
                    "the data directory {} is in use by another berth process (pid {}); \
                     stop that one, or choose another with --data-dir",
                    path.display(),
                    holder.trim()
                );
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(failed),
        }
        lock.set_len(0)
            .and_then(|()| write!(lock, "{}", std::process::id()))
            .with_context(failed)?;
        Ok(Self { path: path.canonicalize().with_context(failed)?, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Opens for writing, creating the file so that only its owner can read it.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
}

/// After a crash or power loss the file is wholly old or wholly new.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_added_extension("new");
    let write = || {
        let mut file = private_file().truncate(true).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(path.parent().unwrap_or(Path::new(".")))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A value with a file of its own: `berth`, a version byte, a CRC-32 of the rest, then bincode.
pub trait Record: Serialize + DeserializeOwned {
    const FILE: &str;
    /// The [`format`] that last changed its layout. Earlier ones are read too.
    const VERSION: u8;

    fn save(&self, dir: &Path) -> Result<()> {
        replace_file(&dir.join(Self::FILE), &seal(Self::VERSION, self))
    }

    fn load(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(Self::FILE);
        let read = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(Into::into).and_then(|bytes| unseal(Self::VERSION, &bytes)),
        };
        read.map(Some).with_context(|| format!("cannot read {}", path.display()))
    }
}

const MAGIC: &[u8; 5] = b"berth";

pub fn seal(version: u8, value: &impl Serialize) -> Vec<u8> {
    let body = format::within(version, || codec::encode(value));
    [MAGIC, &[version][..], &crc32fast::hash(&body).to_be_bytes(), &body].concat()
}

pub fn unseal<T: DeserializeOwned>(newest: u8, bytes: &[u8]) -> Result<T> {
    let Some([found, a, b, c, d, body @ ..]) = bytes.strip_prefix(MAGIC) else {
        bail!("it is damaged, or was not written by berth");
    };
    ensure!(
        crc32fast::hash(body).to_be_bytes() == [*a, *b, *c, *d],
        "it is damaged (bad checksum)"
    );
    ensure!(
        (1..=newest).contains(found),
        "it has format version {found}, and this berth reads up to {newest}"
    );
    Ok(format::within(*found, || codec::decode(body))?)
}

impl Record for berth_model::assignment::Assignments {
    const FILE: &str = "assignments";
    const VERSION: u8 = 3;
}

impl Record for berth_model::routes::RouteTable {
    const FILE: &str = "routes";
    const VERSION: u8 = 3;
}

impl Record for berth_model::routes::Directory {
    const FILE: &str = "schedulers";
    const VERSION: u8 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_damaged_byte_or_truncation_is_refused() {
        let bytes = seal(1, &("text", 7u64));
        assert_eq!(unseal::<(String, u64)>(1, &bytes).unwrap(), ("text".into(), 7));
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x10;
            assert!(unseal::<(String, u64)>(1, &damaged).is_err(), "byte {at}");
            assert!(unseal::<(String, u64)>(1, &bytes[..at]).is_err(), "length {at}");
        }
    }

    #[test]
    fn a_data_directory_has_one_user_at_a_time() {
        let dir = tempfile::tempdir().unwrap();
        let first = DataDir::open(dir.path()).unwrap();
        let error = DataDir::open(dir.path()).err().unwrap().to_string();
        assert!(error.contains(dir.path().to_str().unwrap()), "{error}");
        assert!(error.contains(&format!("pid {}", std::process::id())), "{error}");
        drop(first);
        DataDir::open(dir.path()).unwrap();
    }
}
