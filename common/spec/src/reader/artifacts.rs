//! Reads `artifacts`.

use std::collections::BTreeMap;

use berth_model::spec::Artifact;

use super::Reader;
use crate::problems::key_excerpt;
use crate::tree::{Entry, Node, Value};
use crate::{keys, values};

/// The variable for an address that is written alone.
const DEFAULT_VARIABLE: &str = "MODEL_PATH";
const FORMS: &str =
    "write `VARIABLE: ADDRESS` or `VARIABLE: {from: ADDRESS}` lines, with no dashes";

impl<'a> Reader<'a, '_> {
    pub(super) fn artifacts(&mut self) -> BTreeMap<String, Artifact> {
        if let Some(Ok(from)) = self.find("artifacts").map(values::string) {
            return [(DEFAULT_VARIABLE.into(), Artifact { from, ..Artifact::default() })].into();
        }
        let entries = self.mapping("artifacts", FORMS).map_or(&[][..], Node::entries);
        // Otherwise `from` would quietly become a variable's name.
        let is_setting =
            |entry: &Entry| keys::in_section(keys::ARTIFACT).any(|key| *key == *entry.key);
        if let Some(Entry { key, line, .. }) = entries.iter().find(|entry| is_setting(entry)) {
            let message = format!("{key} belongs under a variable, like MODEL: {{from: ADDRESS}}");
            self.refuse_at(*line, "artifacts", &message);
            return BTreeMap::new();
        }
        let read = |entry: &'a Entry| Some((entry.key.to_string(), self.artifact(entry)?));
        entries.iter().filter_map(read).collect()
    }

    fn artifact(&mut self, Entry { key, line, node }: &'a Entry) -> Option<Artifact> {
        let place = format!("artifacts.{}", key_excerpt(key));
        if !matches!(node.value, Value::Map(_)) {
            let from = values::string(node).map_err(|_| self.refuse_at(*line, &place, FORMS));
            return Some(Artifact { from: from.ok()?, ..Artifact::default() });
        }
        self.check_keys(keys::ARTIFACT, node);
        Some(self.within(&place, node, |artifact| Artifact {
            from: artifact.required("from", "s3://bucket/folder/", values::string),
            sha256: artifact.value("sha256", values::text).map(hex_digits),
            credentials: artifact.value("credentials", values::secret),
            endpoint: artifact.value("endpoint", values::string),
            region: artifact.value("region", values::string),
        }))
    }
}

/// Tools print checksums in either case, and some with the algorithm first.
fn hex_digits(sum: &str) -> String {
    sum.trim().to_ascii_lowercase().trim_start_matches("sha256:").into()
}
