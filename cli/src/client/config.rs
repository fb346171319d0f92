//! Where the cluster is, and the token for it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use berth_model::ids::Address;
use berth_wire::{disk, tls};
use serde::{Deserialize, Serialize};

use crate::settings::read_toml;

const FILE: &str = "client.toml";
const CA_FILE: &str = "ca.pem";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ClientConfig {
    /// The schedulers' URLs, tried in order.
    pub api: Vec<String>,
    /// Relative to this file, so that the two can be copied together.
    pub ca_file: PathBuf,
    pub token: String,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// berth's part of an XDG folder, which is `usual` under the home folder unless `named_by` is set.
pub fn user_folder(named_by: &str, usual: &str) -> Option<PathBuf> {
    let home = || Some(std::env::home_dir()?.join(usual));
    Some(variable(named_by).map(PathBuf::from).or_else(home)?.join("berth"))
}

pub fn default_dev_dir() -> Result<PathBuf> {
    let data = user_folder("XDG_DATA_HOME", ".local/share");
    Ok(data.context("there is no home folder; pass --data-dir")?.join("dev"))
}

impl ClientConfig {
    /// Writes `client.toml` and `ca.pem` into `dir`. A token that is there stays, since the
    /// operator may have replaced the first.
    pub fn write<'a>(
        dir: &Path,
        schedulers: impl Iterator<Item = &'a Address>,
        ca: &[u8],
        token: &str,
    ) -> Result<()> {
        let api = schedulers.map(|address| format!("https://{address}")).collect();
        disk::replace_file(&dir.join(CA_FILE), tls::certificate_to_pem(ca).as_bytes())?;
        let token = Self::read(&dir.join(FILE)).map_or(token.into(), |earlier| earlier.token);
        let config = Self { api, ca_file: CA_FILE.into(), token };
        disk::replace_file(&dir.join(FILE), toml::to_string(&config)?.as_bytes())
    }

    pub fn path_in(dir: &Path) -> PathBuf {
        dir.join(FILE)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut config: Self = read_toml(path)?;
            ensure!(!config.token.trim().is_empty(), "its token is empty");
            config.ca_file = path.canonicalize()?.with_file_name("").join(&config.ca_file);
            anyhow::Ok(config)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// The file that `BERTH_CONFIG` names, or else that of a `berth dev` in its default place.
    pub fn from_file() -> Result<Self> {
        if let Some(path) = variable("BERTH_CONFIG") {
            return Self::read(path.as_ref());
        }
        match default_dev_dir().map(|dir| Self::path_in(&dir)) {
            Ok(path) if path.exists() => Self::read(&path),
            _ => bail!(
                "no cluster is known; start `berth dev`, or set BERTH_CONFIG to a client.toml"
            ),
        }
    }

    /// The file, overridden by the variables that `berth env` prints. All three need no file.
    pub fn find() -> Result<Self> {
        let given = ["BERTH_API", "BERTH_CA_FILE", "BERTH_TOKEN"].map(variable);
        let mut config = match (Self::from_file(), &given) {
            (Err(_), [Some(_), Some(_), Some(_)]) if variable("BERTH_CONFIG").is_none() => {
                Self { api: Vec::new(), ca_file: PathBuf::new(), token: String::new() }
            }
            (config, _) => config?,
        };
        let [api, ca_file, token] = given;
        match api {
            // The others of the same cluster are still there to fail over to.
            Some(api) if config.api.contains(&api) => config.api.sort_by_key(|each| *each != api),
            // Otherwise variables left over from one cluster would silently win over another.
            Some(api)
                if variable("BERTH_CONFIG").is_some()
                    && Self::is_other_ca(ca_file.as_deref(), &config) =>
            {
                bail!(
                    "BERTH_API ({api}) and BERTH_CONFIG name different clusters; unset one, or run `eval \"$(berth env)\"`"
                )
            }
            Some(api) => config.api = vec![api],
            None => {}
        }
        config.ca_file = ca_file.map_or(config.ca_file, PathBuf::from);
        config.token = token.unwrap_or(config.token);
        Ok(config)
    }

    fn is_other_ca(ca_file: Option<&str>, config: &Self) -> bool {
        ca_file.is_some_and(|file| std::fs::read(file).ok() != std::fs::read(&config.ca_file).ok())
    }
}
