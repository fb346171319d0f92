//! What to run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Artifact, Container, Probes, Violations};
use crate::ids::Name;
use crate::limits::{
    MAX_ARTIFACTS_PER_SPEC, MAX_COMMAND_BYTES, MAX_NAME_BYTES, MAX_SECRETS_PER_SPEC,
};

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
    /// Where its server takes predictions.
    pub fn predict_route(&self) -> &str {
        self.env.get("AIP_PREDICT_ROUTE").map_or("/predict", String::as_str)
    }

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

    pub(super) fn check(&self, found: &mut Violations) {
        const NUL: &str = "cannot contain a NUL character";
        let has_program =
            self.command.first().map_or(self.container.is_some(), |program| !program.is_empty());
        found.require(
            has_program,
            &["command"],
            "name a program, like [python3, serve.py], or an image",
        );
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
        found.require_at_most(MAX_SECRETS_PER_SPEC, self.secrets.len(), "secrets", &["env"]);
        let env = self.env.iter().flat_map(|(name, value)| [name, value]);
        let words = self.command.iter().chain(&self.args).chain(env);
        found.require(
            words.map(|word| word.len() + 1).sum::<usize>() <= MAX_COMMAND_BYTES,
            &["command"],
            format_args!("command, args and env can hold {} KiB together", MAX_COMMAND_BYTES >> 10),
        );
        if let Some(container) = &self.container {
            container.check(found);
        }
        self.check_artifacts(found);
        self.probes.check(self.container.is_some(), found);
    }

    fn check_artifacts(&self, found: &mut Violations) {
        let count = self.artifacts.len();
        found.require_at_most(MAX_ARTIFACTS_PER_SPEC, count, "artifacts", &["artifacts"]);
        for (name, artifact) in self.artifacts.iter().take(MAX_ARTIFACTS_PER_SPEC) {
            let path = ["artifacts", name];
            let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
                && name.len() <= MAX_NAME_BYTES
                && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
            found.require(is_name, &path, "is not a variable name: write one like MODEL_PATH");
            let is_free = !RESERVED_ENV.contains(&name.as_str());
            found.require(is_free, &path, "berth sets this variable for each replica: rename it");
            let is_in_env = self.env.contains_key(name) || self.secrets.contains_key(name);
            found.require(!is_in_env, &path, "env sets this variable too: remove it there");
            artifact.check(name, found);
        }
    }
}
