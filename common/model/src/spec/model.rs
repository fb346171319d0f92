//! What to run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Probes, Violations};
use crate::ids::Name;
use crate::limits::{MAX_COMMAND_BYTES, MAX_SECRETS_PER_SPEC};

/// Variables that berth gives every replica, so a spec cannot.
pub const RESERVED_ENV: [&str; 8] = [
    "PORT",
    "AIP_HTTP_PORT",
    "CUDA_VISIBLE_DEVICES",
    "NVIDIA_VISIBLE_DEVICES",
    "BERTH_GPU_SHARE",
    "MAX_CONCURRENT_TASKS",
    "BERTH_REPLICA",
    "BERTH_HOST_ID",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Model {
    /// Without one, `command` runs as a host process.
    pub container: Option<Container>,
    /// In a container it replaces the image's entrypoint.
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Variables that take the value of one of the project's secrets.
    pub secrets: BTreeMap<String, Name>,
    /// By the variable that holds each one's local path.
    pub artifacts: BTreeMap<String, Artifact>,
    pub probes: Probes,
    /// Set under `berth dev`, to the spec file's folder.
    pub folder: Option<String>,
}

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

/// A file, or a folder of them, that is on the host before the server starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Artifact {
    /// A `file://`, `s3://`, `gs://` or `https://` address.
    pub from: String,
    /// Of a single file, in lower-case hex.
    pub sha256: Option<String>,
    pub credentials: Option<Name>,
    /// For a store that is not the provider's own.
    pub endpoint: Option<String>,
    pub region: Option<String>,
}

/// Stands for an image or an artifact in a host's list of what it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Download(pub u32);

impl Download {
    /// A collision costs only a placement that is less good.
    pub fn of(image_or_address: &str) -> Self {
        Self(crc32fast::hash(image_or_address.as_bytes()))
    }
}

impl Model {
    /// All that a host must have before it can start a replica.
    pub fn downloads(&self) -> impl Iterator<Item = Download> {
        let image = self.container.iter().map(|container| &container.image);
        let files = self.artifacts.values().map(|artifact| &artifact.from);
        image.chain(files).map(|name| Download::of(name))
    }

    /// The secrets that only its agent sees. A new value restarts nothing.
    pub fn credentials(&self) -> impl Iterator<Item = &Name> {
        let registry = self.container.iter().flat_map(|container| &container.credentials);
        registry.chain(self.artifacts.values().flat_map(|artifact| &artifact.credentials))
    }
}

impl Model {
    pub(super) fn check(&self, found: &mut Violations) {
        const NUL: &str = "cannot contain a NUL character";
        let has_program = self.container.is_some()
            || self.command.first().is_some_and(|program| !program.is_empty());
        found.require(has_program, &["command"], "name a program to run, like [python3, serve.py]");
        for (key, words) in [("command", &self.command), ("args", &self.args)] {
            found.require(!words.iter().any(|word| word.contains('\0')), &[key], NUL);
        }
        let unseen = self.secrets.keys().map(|name| (name, ""));
        for (name, value) in self.env.iter().map(|(name, value)| (name, &**value)).chain(unseen) {
            let path = ["env", name];
            let is_name = !name.is_empty() && !name.contains(|c: char| c == '=' || c.is_control());
            found.require(is_name, &path, "is not a variable name: write NAME: value");
            found.require(!value.contains('\0'), &path, NUL);
            let is_free = !RESERVED_ENV.contains(&name.as_str());
            found.require(is_free, &path, "berth sets this variable for each replica: remove it");
        }
        let few_secrets = self.secrets.len() <= MAX_SECRETS_PER_SPEC;
        found.require(
            few_secrets,
            &["env"],
            format_args!("can use {MAX_SECRETS_PER_SPEC} secrets"),
        );
        let env = self.env.iter().flat_map(|(name, value)| [name, value]);
        let words = self.command.iter().chain(&self.args).chain(env);
        found.require(
            words.map(|word| word.len() + 1).sum::<usize>() <= MAX_COMMAND_BYTES,
            &["command"],
            format_args!("command, args and env can hold {} KiB together", MAX_COMMAND_BYTES >> 10),
        );
        let is_url_path = |path: &String| {
            let plain = |b: u8| b.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@/?%".contains(&b);
            path.starts_with('/') && path.len() <= 1024 && path.bytes().all(plain)
        };
        let health_is_path = match &self.probes.ready.check {
            super::Check::Http(path) => is_url_path(path),
            _ => true,
        };
        found.require(health_is_path, &["health"], "must be a URL path, like /health");
    }
}
