//! Who holds each GPU, according to status and according to the kernel.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::time::Duration;

use berth_gpu::sim::Machine;
use berth_model::api::Status;
use procfs::process::{Process, all_processes};

use super::Shared;
use super::writes::Register;

/// The host of each GPU, by UUID.
#[derive(Clone, Default)]
pub struct Gpus(BTreeMap<String, &'static str>);

/// A live process that was given one of these GPUs.
#[derive(Clone, Debug)]
pub struct Model {
    pub replica: String,
    pub host: &'static str,
    pub gpu: String,
    pub pid: u32,
    pub supervisor: u32,
}

impl Gpus {
    pub fn add(&mut self, host: &'static str, machine: &Machine) {
        self.0.extend(machine.cards.iter().map(|card| (card.uuid.to_string(), host)));
    }

    pub fn models(&self) -> Vec<Model> {
        all_processes().unwrap().flatten().filter_map(|process| self.model(&process)).collect()
    }

    fn model(&self, process: &Process) -> Option<Model> {
        let env = process.environ().ok()?;
        let variable = |name| Some(env.get(OsStr::new(name))?.to_str()?.to_owned());
        let gpu = variable("CUDA_VISIBLE_DEVICES")?;
        Some(Model {
            replica: variable("BERTH_REPLICA")?,
            host: self.0.get(&gpu)?,
            gpu,
            pid: process.pid as u32,
            supervisor: process.stat().ok()?.ppid as u32,
        })
    }
}

pub async fn watch(gpus: Gpus, history: Shared) -> Vec<Register> {
    while !history.lock().ending {
        let mut holders = BTreeMap::new();
        for model in gpus.models() {
            // A scan takes time, in which one holder may have left and the next come.
            if let Some(earlier) = holders.insert(model.gpu.clone(), model.clone()) {
                let still_there = gpus.models().iter().any(|it| it.pid == earlier.pid);
                assert!(!still_there, "two processes have one GPU: {earlier:?} and {model:?}");
            }
            history.lock().models.insert(model.pid, model);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Vec::new()
}

pub fn assert_booked_once(status: &Status) {
    let mut booked = BTreeSet::new();
    let replicas = status.deployments.iter().flat_map(|deployment| &deployment.replicas);
    for gpu in replicas.flat_map(|replica| &replica.devices) {
        assert!(booked.insert(gpu), "{gpu} is booked twice in {status:#?}");
    }
}

/// How often a GPU went from one replica to another.
pub fn handovers(models: &BTreeMap<u32, Model>) -> usize {
    let tenancies: BTreeSet<_> = models.values().map(|it| (&it.gpu, &it.replica)).collect();
    tenancies.len() - tenancies.iter().map(|(gpu, _)| gpu).collect::<BTreeSet<_>>().len()
}
