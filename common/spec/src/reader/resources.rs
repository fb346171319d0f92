//! Reads `resources`: either figures, or a machine type.

use berth_model::hardware::{GpuType, MigProfile};
use berth_model::machines::MachineRequest;
use berth_model::spec::{GpuAmount, GpuRequest, Resources};

use super::Reader;
use crate::tree::Value;
use crate::values;

const MACHINE_TYPE: &str = "resources.machineType";
const GPU: &str = "resources.gpu";
const TYPE: &str = "resources.gpu.type";
const COUNT: &str = "resources.gpu.count";
const MIG: &str = "resources.gpu.mig";
const SHARE: &str = "resources.gpu.share";

impl Reader<'_, '_> {
    pub(super) fn resources(&mut self) -> Resources {
        let size = match self.find(MACHINE_TYPE) {
            Some(_) => self.machine().unwrap_or_else(|| {
                self.unreadable.insert("scaling.utilization.gpu".into());
                Resources::default()
            }),
            None => Resources {
                cpu: self.value("resources.cpu", values::parsed),
                memory: self.value("resources.memory", values::parsed),
                gpu: self.gpu(),
                ..Resources::default()
            },
        };
        Resources { shared_memory: self.value("resources.sharedMemory", values::parsed), ..size }
    }

    fn machine(&mut self) -> Option<Resources> {
        for path in ["resources.cpu", "resources.memory", SHARE] {
            if self.find(path).is_some() {
                self.refuse(path, "machineType sets the size: remove this, or remove machineType");
            }
        }
        let name = self.value(MACHINE_TYPE, |node| Ok(values::word(node)?))?;
        let count = self.gpu_count();
        let kind: Option<GpuType> = self.value(TYPE, values::parsed);
        let mig: Option<MigProfile> = self.value(MIG, values::parsed);
        if self.unreadable.iter().any(|path| path.starts_with(GPU)) {
            return None;
        }
        let request = MachineRequest {
            machine_type: name.trim(),
            accelerator: kind.as_ref().map(GpuType::as_str),
            count,
            partition: mig.as_ref().map(MigProfile::as_str),
        };
        let found = self.machine_types.resources(request).map_err(|it| self.report(it)).ok()?;
        if found.gpu.is_none() && self.find(GPU).is_some() {
            self.refuse(GPU, "this machine type has none of its own: name a type, or remove gpu");
        }
        Some(found)
    }

    fn gpu_count(&mut self) -> Option<u32> {
        let node = self.find(GPU)?;
        self.check_keys(GPU, node);
        match node.value {
            Value::Map(_) => self.value(COUNT, values::count),
            _ => self.value(GPU, values::gpu_count),
        }
    }

    fn gpu(&mut self) -> Option<GpuRequest> {
        self.find(GPU)?;
        let count = self.gpu_count().unwrap_or(1);
        let mig = self.value(MIG, values::parsed);
        let share = self.value(SHARE, values::share);
        if mig.is_some() && share.is_some() {
            self.refuse(SHARE, "a MIG partition cannot be shared: remove share, or remove mig");
        } else if mig.is_some() && count != 1 {
            self.refuse(COUNT, "a replica takes one MIG partition: remove count, or remove mig");
        } else if share.is_some() && count != 1 {
            self.refuse(COUNT, "a share is of one GPU: remove count, or remove share");
        }
        let part = mig.map(GpuAmount::Mig).or(share.map(GpuAmount::Share));
        Some(GpuRequest {
            kind: self.value(TYPE, values::parsed),
            amount: part.unwrap_or(GpuAmount::Whole(count)),
        })
    }
}
