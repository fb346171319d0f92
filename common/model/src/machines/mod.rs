//! Machine types: named sizes that any large enough host can supply.

mod catalogue;
mod request;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::request::{MachineRequest, check_location, compute_slices, fewest_replicas};
use crate::command::Rejection;
use crate::edit::Kind;
use crate::hardware::GpuType;
use crate::ids::Name;
use crate::limits::MAX_MACHINE_TYPES;
use crate::units::{Cpu, Memory};

/// For a request that names none.
pub const USUAL_MACHINE_TYPE: &str = "n1-standard-2";
const SUGGESTIONS: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineType {
    pub name: Name,
    pub cpu: Cpu,
    pub memory: Memory,
    pub gpus: Gpus,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Gpus {
    None,
    /// A replica takes some of them, and as much of the CPU and memory.
    Fixed(GpuType, u32),
    /// A replica may add cards of one type, in one of its counts.
    Optional(BTreeMap<GpuType, Vec<u32>>),
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("no GPUs"),
            Self::Fixed(kind, count) => write!(f, "{count} x {kind}"),
            Self::Optional(choices) => {
                let each = choices.iter().map(|(kind, it)| format!("{} x {kind}", either(it)));
                f.write_str(&each.collect::<Vec<_>>().join("; "))
            }
        }
    }
}

/// Google's machine types, and what admins have made of the list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineTypes {
    /// One with the name of a built-in type takes its place.
    added: BTreeMap<Name, MachineType>,
    automatic: Option<Name>,
}

/// It bears on later deploys only, since a template holds the figures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MachineChange {
    Add(MachineType),
    Remove(Name),
    SetAutomatic(Name),
}

impl MachineTypes {
    /// Those that were added come last.
    pub fn all(&self) -> impl Iterator<Item = &MachineType> {
        let built_in = catalogue::BUILT_IN.iter().filter(|it| !self.is_added(&it.name));
        built_in.chain(self.added.values())
    }

    pub fn is_added(&self, name: &Name) -> bool {
        self.added.contains_key(name)
    }

    /// The size of a deployment that leaves it to the cluster.
    pub fn automatic(&self) -> &str {
        self.automatic.as_ref().map_or(USUAL_MACHINE_TYPE, Name::as_str)
    }

    pub fn find(&self, name: &str) -> Result<&MachineType, String> {
        let named = |name: &str| self.all().find(|it| it.name.as_str().eq_ignore_ascii_case(name));
        let found = named(name).or_else(|| named(catalogue::meant_by(name)?));
        found.ok_or_else(|| self.refusal(name))
    }

    fn refusal(&self, name: &str) -> String {
        const LIST: &str = "`berth machine-types` lists them";
        let Ok(name) = name.to_ascii_lowercase().parse::<Name>() else {
            return format!("is not the name of a machine type, like {USUAL_MACHINE_TYPE}; {LIST}");
        };
        if catalogue::is_tpu(name.as_str()) {
            return format!("{name} is a TPU machine; berth runs on CPUs and NVIDIA GPUs only");
        }
        let likeness = |it: &MachineType| strsim::jaro_winkler(name.as_str(), it.name.as_str());
        let mut near: Vec<_> = self.all().map(|it| (likeness(it), &it.name)).collect();
        near.retain(|(likeness, _)| *likeness > 0.85);
        near.sort_by(|a, b| b.0.total_cmp(&a.0));
        let near: Vec<_> = near.into_iter().take(SUGGESTIONS).map(|(_, name)| name).collect();
        match near.is_empty() {
            true => format!("there is no machine type {name}; {LIST}"),
            false => {
                format!("there is no machine type {name}; did you mean {}? {LIST}", either(&near))
            }
        }
    }

    pub(crate) fn change(&mut self, change: MachineChange) -> Result<(), Rejection> {
        match change {
            MachineChange::Add(machine) => {
                if self.added.len() >= MAX_MACHINE_TYPES && !self.is_added(&machine.name) {
                    return Err(Rejection::TooMany(Kind::MachineType, MAX_MACHINE_TYPES));
                }
                self.added.insert(machine.name.clone(), machine);
            }
            MachineChange::Remove(name) => {
                let is_built_in = catalogue::BUILT_IN.iter().any(|it| it.name == name);
                let obstacle = match (self.is_added(&name), is_built_in) {
                    (false, false) => Rejection::Missing(Kind::MachineType, name.to_string()),
                    (false, true) => Rejection::Conflict(format!(
                        "{name} is built in; only a type that was added can be removed"
                    )),
                    (true, false) if self.automatic() == name.as_str() => Rejection::Conflict(
                        format!("{name} is the default; run `berth machine-types default` first"),
                    ),
                    (true, _) => {
                        self.added.remove(&name);
                        return Ok(());
                    }
                };
                return Err(obstacle);
            }
            MachineChange::SetAutomatic(name) => {
                let missing = |_| Rejection::Missing(Kind::MachineType, name.to_string());
                self.automatic = Some(self.find(name.as_str()).map_err(missing)?.name.clone());
            }
        }
        Ok(())
    }
}

/// The built-in types, and these.
impl FromIterator<MachineType> for MachineTypes {
    fn from_iter<T: IntoIterator<Item = MachineType>>(added: T) -> Self {
        Self { added: added.into_iter().map(|it| (it.name.clone(), it)).collect(), automatic: None }
    }
}

/// `1, 2 or 4`.
fn either(items: &[impl fmt::Display]) -> String {
    match &items.iter().map(ToString::to_string).collect::<Vec<_>>()[..] {
        [most @ .., last] if !most.is_empty() => format!("{} or {last}", most.join(", ")),
        few => few.concat(),
    }
}
