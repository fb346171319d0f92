//! What an address holds at one moment.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};

/// Files and folders together.
pub const MAX_ITEMS: usize = 100_000;
const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Debug, Default)]
pub struct Item {
    /// Inside the entry, starting with the artifact's own name.
    pub path: PathBuf,
    /// How its source names it.
    pub origin: PathBuf,
    pub size: Option<u64>,
    /// Changes whenever the content does.
    pub version: Option<String>,
    /// Whether parts of it can be read apart and still be of one version.
    pub ranged: bool,
    pub executable: bool,
}

#[derive(Debug)]
pub struct Listing {
    /// Of the one file, or of the folder that holds the rest.
    pub name: String,
    pub files: Vec<Item>,
    /// Each after its parent.
    pub folders: BTreeSet<PathBuf>,
}

/// A range of one of a listing's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Piece {
    pub file: usize,
    pub start: u64,
    /// Unknown if the file's size is.
    pub end: Option<u64>,
}

impl Piece {
    pub fn bytes(&self) -> u64 {
        self.end.map_or(0, |end| end - self.start)
    }
}

impl Listing {
    /// `folders` need name only the empty ones. Refuses any path that would leave the entry.
    pub fn new(name: &str, mut files: Vec<Item>, folders: Vec<PathBuf>) -> Result<Self> {
        if files.is_empty() {
            return Err(Failure::Missing("there is no file at this address".into()));
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files.dedup_by(|a, b| a.path == b.path);
        let is_name = |part: Component| matches!(part, Component::Normal(name) if name.len() <= MAX_NAME_BYTES);
        let is_inside = |path: &Path| {
            path.iter().next() == Some(name.as_ref()) && path.components().all(is_name)
        };
        let mut paths = files.iter().map(|file| &file.path).chain(&folders);
        if let Some(path) = paths.find(|path| !is_inside(path)) {
            return Err(Failure::Fatal(format!("{path:?} cannot be a file's name: rename it")));
        }
        let parents = files.iter().filter_map(|file| file.path.parent());
        let mut all = BTreeSet::new();
        for folder in parents.chain(folders.iter().map(PathBuf::as_path)).flat_map(Path::ancestors)
        {
            if folder != Path::new("") && !all.contains(folder) {
                all.insert(folder.to_owned());
                check_count(files.len() + all.len())?;
            }
        }
        if let Some(Item { path, .. }) = files.iter().find(|file| all.contains(&file.path)) {
            return Err(Failure::Fatal(format!(
                "{path:?} is both a file and a folder: rename one"
            )));
        }
        Ok(Self { name: name.into(), files, folders: all })
    }

    pub fn of_one(name: &str, file: Item) -> Result<Self> {
        Self::new(name, vec![Item { path: name.into(), ..file }], Vec::new())
    }

    pub fn is_folder(&self) -> bool {
        !self.folders.is_empty()
    }

    pub fn is_versioned(&self) -> bool {
        self.files.iter().all(|file| file.version.is_some())
    }

    pub fn bytes(&self) -> Option<u64> {
        self.files.iter().try_fold(0u64, |sum, file| Some(sum.saturating_add(file.size?)))
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let files =
            self.files.iter().map(|file| format!("{:?}", (&file.path, file.size, &file.version)));
        Fingerprint::of(files.chain(self.folders.iter().map(|path| format!("{path:?}"))))
    }

    pub fn pieces(&self, piece_bytes: u64) -> impl Iterator<Item = Piece> {
        self.files.iter().enumerate().flat_map(move |(file, item)| {
            let size = item.size.unwrap_or(0);
            let step = if item.ranged { piece_bytes } else { size.max(1) };
            (0..size.div_ceil(step).max(1)).map(move |index| {
                let start = index * step;
                Piece {
                    file,
                    start,
                    end: item.size.map(|size| size.min(start.saturating_add(step))),
                }
            })
        })
    }
}

pub fn check_count(items: usize) -> Result<()> {
    match items <= MAX_ITEMS {
        true => Ok(()),
        false => Err(Failure::Fatal(format!(
            "it has more than {MAX_ITEMS} files and folders: name a folder further down"
        ))),
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut sum = Context::new(&SHA256);
        for part in parts {
            sum.update(&(part.as_ref().len() as u64).to_le_bytes());
            sum.update(part.as_ref());
        }
        Self(sum.finish().as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}
