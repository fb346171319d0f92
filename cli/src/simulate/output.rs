//! Files to write, opened before the work that fills them.

use std::fs::{File, Metadata};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub struct Output {
    file: File,
    path: PathBuf,
}

impl Output {
    /// Keeps what the file holds, for now. `others` are the flags and paths that it must not be.
    pub fn open(path: &Path, others: &[(&str, &Path)]) -> Result<Self> {
        let identity = |it: Metadata| it.is_file().then(|| (it.dev(), it.ino()));
        let of_path = |path: &Path| path.metadata().ok().and_then(identity);
        let is_same = |other| of_path(path).is_some() && of_path(path) == of_path(other);
        if let Some((flag, _)) = others.iter().find(|(_, other)| is_same(other)) {
            bail!("{} is also the file of {flag}: write to another", path.display());
        }
        let file = File::options().create(true).append(true).open(path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { file, path: path.into() })
    }

    pub fn write(mut self, text: &str) -> Result<()> {
        let mut replace = || {
            if self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            self.file.write_all(text.as_bytes())
        };
        replace().with_context(|| format!("cannot write {}", self.path.display()))
    }
}
