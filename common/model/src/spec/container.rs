//! An image, and the folders that its container sees.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Violations;
use super::image::check_reference;
use crate::ids::Name;
use crate::limits::{MAX_FOLDERS_PER_SPEC, MAX_PATH_BYTES};

/// Inside a container, berth has the first and the engine has the others.
const RESERVED_FOLDERS: [&str; 4] = ["/berth", "/proc", "/sys", "/dev"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Container {
    pub image: String,
    /// The secret that holds `USER:PASSWORD` for the image's registry.
    pub credentials: Option<Name>,
    pub port: u16,
    /// Folders inside, kept for each host and project.
    pub cache: Vec<String>,
    pub mounts: Vec<Mount>,
}

impl Default for Container {
    fn default() -> Self {
        let (cache, mounts) = (Vec::new(), Vec::new());
        Self { image: String::new(), credentials: None, port: 8080, cache, mounts }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Mount {
    pub host: String,
    pub path: String,
    pub writable: bool,
}

impl Container {
    pub(super) fn check(&self, found: &mut Violations) {
        found.require_ok(check_reference(&self.image), &["image"]);
        found.require_from_one_to(u16::MAX.into(), Some(self.port.into()), &["port"]);
        found.require_at_most(MAX_FOLDERS_PER_SPEC, self.cache.len(), "folders", &["cache"]);
        found.require_at_most(MAX_FOLDERS_PER_SPEC, self.mounts.len(), "mounts", &["mounts"]);
        let mut taken = BTreeSet::new();
        for (index, path) in self.cache.iter().enumerate().take(MAX_FOLDERS_PER_SPEC) {
            found.require_ok(claim_inside(path, &mut taken), &["cache", &index.to_string()]);
        }
        for (index, mount) in self.mounts.iter().enumerate().take(MAX_FOLDERS_PER_SPEC) {
            let (key, outcome) = match check_mountable(&mount.host) {
                Ok(()) => ("path", claim_inside(&mount.path, &mut taken)),
                refused => ("host", refused),
            };
            found.require_ok(outcome, &["mounts", &index.to_string(), key]);
        }
    }
}

fn claim_inside<'a>(path: &'a str, taken: &mut BTreeSet<&'a str>) -> Result<(), String> {
    check_mountable(path)?;
    if path == "/dev/shm" {
        return Err("berth makes /dev/shm: set its size with resources.sharedMemory".into());
    }
    if let Some(folder) = RESERVED_FOLDERS.iter().find(|top| Path::new(path).starts_with(top)) {
        return Err(format!("{folder} is reserved inside a container: choose another path"));
    }
    match taken.insert(path) {
        true => Ok(()),
        false => Err("this path is already used inside the container: choose another".into()),
    }
}

fn check_mountable(path: &str) -> Result<(), String> {
    // Engines take a colon to end a path and start its options.
    if path.contains(':') {
        return Err("a path cannot contain a colon: name one folder, like /models".into());
    }
    check_path(path)
}

/// A path must be absolute and have one spelling.
pub(super) fn check_path(path: &str) -> Result<(), String> {
    if path.len() > MAX_PATH_BYTES {
        return Err(format!("a path can have {MAX_PATH_BYTES} bytes"));
    }
    match path.strip_prefix('/') {
        None => Err("write the whole path, starting with /, like /root/.cache".into()),
        Some("") => Err("cannot be / itself: name a folder in it".into()),
        Some(rest) => check_segments(rest),
    }
}

pub(super) fn check_segments(path: &str) -> Result<(), String> {
    if path.contains(char::is_control) {
        Err("a path cannot contain control characters".into())
    } else if path.split('/').any(|segment| ["", ".", ".."].contains(&segment)) {
        Err("write the path without `.`, `..` or extra slashes".into())
    } else {
        Ok(())
    }
}
