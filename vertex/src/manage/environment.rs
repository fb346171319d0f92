//! The variables of Vertex AI's container contract, and `$(NAME)` in commands and other variables.

use std::collections::BTreeMap;

use berth_model::limits::MAX_COMMAND_BYTES;
use berth_model::spec::expand_references;

use super::values::require;
use crate::error::Result;
use crate::pb;

pub const STORAGE_URI: &str = "AIP_STORAGE_URI";
pub const PROJECT_NUMBER: &str = "AIP_PROJECT_NUMBER";
const PORTS: [&str; 2] = ["PORT", "AIP_HTTP_PORT"];

pub struct Environment {
    pub variables: BTreeMap<String, String>,
    has_artifact: bool,
    /// Variables that double each other would otherwise fill all memory.
    bytes_expanded: usize,
}

impl Environment {
    /// Each of the user's variables sees the contract's, and those before it.
    pub fn of(
        contract: BTreeMap<String, String>,
        stated: &[pb::EnvVar],
        port: u16,
        has_artifact: bool,
    ) -> Result<Self> {
        let mut environment = Self { variables: contract, has_artifact, bytes_expanded: 0 };
        for (index, pb::EnvVar { name, value }) in stated.iter().enumerate() {
            let field = format!("env[{index}]");
            let value = environment.expand(&field, value)?;
            if PORTS.contains(&name.as_str()) {
                let message =
                    format!("{name} must be the container's port, {port}; state it in ports");
                require(value == port.to_string() || value == "$(PORT)", field, message)?;
                continue;
            }
            // Only the user knows the number of the project at Google.
            let is_open = !name.starts_with("AIP_") || name == PROJECT_NUMBER;
            let is_repeated =
                name.ends_with("_ROUTE") && environment.variables.get(name) == Some(&value);
            let message =
                format!("berth sets the AIP_ variables for each replica; remove {name:?}");
            require(is_open || is_repeated, field, message)?;
            environment.variables.insert(name.clone(), value);
        }
        Ok(environment)
    }

    pub fn words(&mut self, field: &str, words: &[String]) -> Result<Vec<String>> {
        words.iter().map(|word| self.expand(field, word)).collect()
    }

    /// The port and the artifact's path are left for the supervisor, which alone knows them.
    fn expand(&mut self, field: &str, text: &str) -> Result<String> {
        let expanded = expand_references(text, |name, is_escaped| match name {
            "PORT" => None,
            STORAGE_URI if self.has_artifact => None,
            _ if is_escaped => Some(format!("$({name})")),
            "AIP_HTTP_PORT" => Some("$(PORT)".into()),
            _ => {
                let value = self.variables.get(name)?;
                self.bytes_expanded += value.len();
                (self.bytes_expanded <= MAX_COMMAND_BYTES).then(|| value.clone())
            }
        });
        let message = format_args!("$(NAME) can stand for {} KiB in all", MAX_COMMAND_BYTES >> 10);
        require(self.bytes_expanded <= MAX_COMMAND_BYTES, field, message)?;
        Ok(expanded)
    }
}
