//! One simulated card, and what runs on it.

use berth_model::hardware::{DeviceId, GpuType};
use berth_model::units::{Load, Memory};
use serde::{Deserialize, Serialize};

use super::catalogue::{Build, CardType, Profile, UnknownType};
use super::partitions::Instance;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub uuid: DeviceId,
    pub kind: GpuType,
    pub nvml_name: String,
    pub build: Build,
    /// None for a chip that shares the host's memory.
    pub memory: Option<DeviceMemory>,
    pub work: Work,
    pub health: Health,
    /// None for a card that is on no fabric.
    pub fabric_ready: Option<bool>,
    pub needs_reset: bool,
    pub is_numa_node: bool,
    /// Every XID that it has raised, with the instance concerned.
    pub xids: Vec<(u64, Option<u32>)>,
    pub profiles: Vec<Profile>,
    /// Present while MIG mode is on.
    pub partitions: Option<Vec<Instance>>,
    /// The mode that the next reset brings.
    pub mig_pending: bool,
    /// Something such as a monitoring agent has it open, which blocks a reset.
    pub has_other_client: bool,
    /// Counts the compute instances made, where each is to get a new UUID. Drivers differ in that.
    pub uuid_serial: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceMemory {
    pub total: Memory,
    pub reserved: Memory,
}

/// What goes on in a card or a partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    /// Besides the processes'. Above 100%, it stands for a driver that answers nonsense.
    pub load: Load,
    /// In use by no process.
    pub leaked: Memory,
    pub processes: Vec<Process>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub memory: Memory,
    pub load: Load,
    pub graphics: bool,
}

impl Process {
    pub fn new(pid: u32, memory: Memory, load: Load) -> Self {
        Self { pid, memory, load, graphics: false }
    }
}

impl Work {
    pub fn used(&self) -> Memory {
        Memory(self.leaked.0 + self.processes.iter().map(|it| it.memory.0).sum::<u64>())
    }

    pub fn duty_percent(&self) -> u32 {
        let of_processes = Load(self.processes.iter().map(|it| it.load.0).sum());
        whole_percent(self.load.max(of_processes.min(Load::percent(100))))
    }
}

/// As NVML gives it.
pub fn whole_percent(load: Load) -> u32 {
    load.as_percent().round() as u32
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    Working,
    /// Still counted, but every question about it fails.
    Lost,
    /// No longer counted, so the cards after it move up.
    Vanished,
    /// Sound, but the caller may no longer open its device file.
    Forbidden,
    /// Every question about it fails, with no cause given.
    Erring,
    /// Every question about it is answered, but only after the agent's patience has run out.
    Slow,
}

impl Card {
    pub fn new(host: &str, index: u32, kind: &GpuType) -> Result<Self, UnknownType> {
        let model @ &CardType { nvml_name, total, reserved, build, .. } = CardType::find(kind)?;
        Ok(Self {
            uuid: DeviceId(format!("GPU-sim-{host}-{index}").into()),
            kind: kind.clone(),
            nvml_name: nvml_name.into(),
            build,
            memory: Some(DeviceMemory { total, reserved }),
            work: Work::default(),
            health: Health::Working,
            fabric_ready: None,
            needs_reset: false,
            is_numa_node: false,
            xids: Vec::new(),
            profiles: model.profiles(),
            partitions: None,
            mig_pending: false,
            has_other_client: false,
            uuid_serial: None,
        })
    }

    pub fn has_mig(&self) -> bool {
        !self.profiles.is_empty()
    }

    pub fn instances(&self) -> &[Instance] {
        self.partitions.as_deref().unwrap_or_default()
    }

    /// There is none in MIG mode.
    pub fn duty_percent(&self) -> Option<u32> {
        self.partitions.is_none().then(|| self.work.duty_percent())
    }

    pub fn used(&self) -> Memory {
        let of_partitions: u64 = self.instances().iter().map(|it| it.work.used().0).sum();
        Memory(self.work.used().0 + of_partitions)
    }

    /// The card's own, and each partition's that has a UUID.
    pub fn works(&mut self) -> impl Iterator<Item = (&DeviceId, &mut Work)> {
        let partitions = self.partitions.iter_mut().flatten();
        let partitions =
            partitions.filter_map(|it| Some((&it.compute.as_ref()?.uuid, &mut it.work)));
        partitions.chain([(&self.uuid, &mut self.work)])
    }

    /// Ends all that runs on it, and its partitions.
    pub fn reset(&mut self) {
        (self.work, self.needs_reset) = (Work::default(), false);
        self.partitions = self.mig_pending.then(Vec::new);
    }
}
