//! What a host's operator has decided about the model servers that run on it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_model::units::Memory;
use berth_supervisor::protocol::Account;

#[derive(Clone)]
pub struct Hosting {
    pub run_as: Option<String>,
    /// All that a host process inherits.
    pub environment: Vec<(OsString, OsString)>,
    /// Whoever deploys is the host's owner, as under `berth dev`.
    pub dev: bool,
    pub engine: EngineChoice,
    /// How long an image that berth pulled is kept once nothing uses it.
    pub keep_images: Duration,
    pub allowed_paths: Vec<AllowedPath>,
    /// By default, in the data directory.
    pub cache_dir: Option<PathBuf>,
    pub cache_size: Option<Memory>,
    /// As `HOST:PORT`.
    pub plain_http: Vec<String>,
    pub cloud_identity: bool,
}

#[derive(Clone)]
pub enum EngineChoice {
    /// Whichever usual socket exists, now or later.
    Any,
    Socket(PathBuf),
    None,
}

/// A folder that specs may mount, and take artifacts from.
#[derive(Clone, Debug)]
pub struct AllowedPath {
    pub root: PathBuf,
    pub writable: bool,
}

impl Hosting {
    pub(crate) fn account(&self) -> Result<Option<Account>> {
        let Some(name) = &self.run_as else { return Ok(None) };
        ensure!(nix::unistd::geteuid().is_root(), "--run-as needs berth to run as root");
        let user = nix::unistd::User::from_name(name)?;
        let user = user.with_context(|| format!("there is no user named {name:?} (--run-as)"))?;
        Ok(Some(Account { uid: user.uid.as_raw(), gid: user.gid.as_raw() }))
    }
}
