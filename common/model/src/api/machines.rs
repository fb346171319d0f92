//! Machine types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::hardware::GpuType;
use crate::ids::Name;
use crate::limits::MAX_GPUS_PER_HOST;
use crate::machines::{Gpus, MachineType};
use crate::units::{Cpu, Memory};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineTypeStatus {
    pub name: Name,
    #[serde(flatten)]
    pub size: MachineSize,
    /// By type, the counts that a replica may add.
    pub optional_gpus: BTreeMap<GpuType, Vec<u32>>,
    /// By an admin.
    pub added: bool,
    /// For deployments with `AutomaticResources`.
    pub default: bool,
    /// How many are large enough for a whole one, free or not.
    pub hosts: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MachineSize {
    pub cpus: f64,
    pub memory_bytes: u64,
    pub gpus: Option<MachineGpus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MachineGpus {
    #[serde(rename = "type")]
    pub kind: GpuType,
    pub count: u32,
}

impl MachineSize {
    pub fn of(machine: &MachineType) -> Self {
        let gpus = match machine.gpus.clone() {
            Gpus::Fixed(kind, count) => Some(MachineGpus { kind, count }),
            Gpus::None | Gpus::Optional(_) => None,
        };
        Self { cpus: machine.cpu.as_cores(), memory_bytes: machine.memory.0, gpus }
    }

    /// Refuses figures that a spec could not state.
    pub fn named(self, name: Name) -> Result<MachineType, String> {
        if name.as_str().contains(|c: char| c.is_ascii_uppercase()) {
            return Err("write a machine type's name in lower case".into());
        }
        let cpu = self.cpus.to_string().parse::<Cpu>().map_err(|why| format!("cpus: {why}"))?;
        let memory = format!("{}B", self.memory_bytes).parse::<Memory>().map_err(|why| why.0)?;
        let gpus = match self.gpus {
            None => Gpus::None,
            Some(MachineGpus { kind, count: count @ 1..=MAX_GPUS_PER_HOST }) => {
                Gpus::Fixed(kind, count)
            }
            Some(_) => {
                return Err(format!("the GPUs' count must be from 1 to {MAX_GPUS_PER_HOST}"));
            }
        };
        Ok(MachineType { name, cpu, memory, gpus })
    }
}
