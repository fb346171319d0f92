//! The flags that say how a host runs model servers.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_agent::{AllowedPath, EngineChoice, Hosting};

use berth_model::units::{Memory, parse_duration};
use clap::Args;

/// All that a model server inherits. The rest of the agent's environment may hold secrets.
const INHERITED: [&str; 5] = ["PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "TZ"];

#[derive(Args)]
pub struct HostingFlags {
    /// The user that host processes run as [default: nobody for a root agent, and otherwise you]
    #[arg(long, value_name = "USER")]
    run_as: Option<String>,
    /// Docker's or Podman's socket, or `none` [default: the first usual one that exists]
    #[arg(long, value_name = "SOCKET", value_parser = engine)]
    engine: Option<EngineChoice>,
    /// How long to keep an image that berth pulled, once nothing uses it.
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_duration)]
    keep_images: Duration,
    /// A folder that specs may mount or take artifacts from. Add :rw to let containers write to it.
    #[arg(long, value_name = "DIR[:rw]", value_parser = allowed_path)]
    allow_path: Vec<AllowedPath>,
    /// Where artifacts and `cache` folders are kept [default: in the data directory]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The most that artifacts may take, like 500Gi [default: a share of their disk]
    #[arg(long, value_name = "SIZE")]
    cache_size: Option<Memory>,
    /// An object store that artifacts may come from without TLS.
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    allow_http: Vec<String>,
    /// Let every project fetch artifacts with this host's own cloud credentials.
    #[arg(long)]
    cloud_identity: bool,
}

fn engine(text: &str) -> Result<EngineChoice> {
    if text == "none" {
        return Ok(EngineChoice::None);
    }
    let path = text.strip_prefix("unix://").unwrap_or(text);
    ensure!(
        path.contains('/') && !path.contains("://"),
        "write a local socket, like /run/docker.sock"
    );
    Ok(EngineChoice::Socket(std::path::absolute(path)?))
}

pub fn host_and_port(text: &str) -> Result<String> {
    let authority = text.parse::<http::uri::Authority>().ok();
    ensure!(authority.is_some_and(|it| it.port().is_some()), "write it like minio.internal:9000");
    Ok(text.to_ascii_lowercase())
}

fn allowed_path(text: &str) -> Result<AllowedPath> {
    let (root, writable) = match text.rsplit_once(':') {
        Some((root, mode @ ("ro" | "rw"))) => (root, mode == "rw"),
        _ => (text, false),
    };
    ensure!(root.starts_with('/'), "write an absolute path, like /srv/models");
    Ok(AllowedPath { root: root.into(), writable })
}

impl HostingFlags {
    pub fn for_agent(mut self) -> Hosting {
        self.run_as = self.run_as.or(nix::unistd::geteuid().is_root().then(|| "nobody".into()));
        self.hosting(false, |name| INHERITED.iter().any(|kept| name == kept))
    }

    /// Commands get the user's own environment, as they would from the same shell.
    pub fn for_dev(self) -> Hosting {
        self.hosting(true, |name| !name.as_encoded_bytes().starts_with(b"BERTH_"))
    }

    fn hosting(self, dev: bool, inherits: fn(&OsString) -> bool) -> Hosting {
        Hosting {
            run_as: self.run_as,
            environment: std::env::vars_os().filter(|(name, _)| inherits(name)).collect(),
            dev,
            engine: self.engine.unwrap_or(EngineChoice::Any),
            keep_images: self.keep_images,
            allowed_paths: self.allow_path,
            cache_dir: self.cache_dir,
            cache_size: self.cache_size,
            plain_http: self.allow_http,
            cloud_identity: self.cloud_identity,
        }
    }
}
