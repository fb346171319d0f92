//! What NVML would make of a simulated machine, without the library.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::hardware::DeviceId;
use berth_model::units::{Load, Memory};
use nvml_wrapper::error::NvmlError;

use super::card::whole_percent;
use super::{
    Card, DeviceMemory, Driver, Health, Instance, Machine, PartitionError, SimulatedGpus, Work,
};
use crate::GpuSource;
use crate::nvml::convert;
use crate::survey::{
    self, Alarms, Change, Compute, Device, MigState, Outage, Refusal, Survey, Xid,
};

impl GpuSource for SimulatedGpus {
    fn alarms(&mut self) -> Alarms {
        let xids = new_xids(&self.shared.answering(), &mut self.xids_seen);
        Alarms { xids, slow: std::mem::take(&mut self.slow) }
    }

    fn avoid(&mut self, cards: BTreeSet<DeviceId>) {
        self.avoided = cards;
    }

    fn survey(&mut self) -> Result<Survey, Outage> {
        let machine = self.shared.answering();
        match machine.driver {
            Driver::NotLoaded => return Err(Outage::NoDriver),
            Driver::VersionMismatch => return Err(Outage::VersionMismatch),
            Driver::Working | Driver::Hung => {}
        }
        let mut survey = Survey { boot: machine.boots.to_string(), ..Survey::default() };
        for (position, card) in machine.cards.iter().enumerate() {
            match card.health {
                Health::Vanished => {}
                _ if self.avoided.contains(&card.uuid) => survey.skipped.push(card.uuid.clone()),
                Health::Working => survey.cards.push(describe(&machine, position)),
                Health::Lost => survey.unreadable.push(Refusal::Lost),
                Health::Forbidden => survey.unreadable.push(Refusal::NoPermission),
                Health::Erring => survey.unreadable.push(convert::refusal(NvmlError::Unknown)),
                Health::Slow => {
                    self.slow.insert(card.uuid.clone());
                    survey.skipped.push(card.uuid.clone());
                }
            }
        }
        survey.xids = new_xids(&machine, &mut self.xids_seen);
        Ok(survey)
    }

    fn duties(&mut self) -> BTreeMap<DeviceId, Load> {
        let machine = self.shared.answering();
        let working = machine.cards.iter().filter(|card| card.health == Health::Working);
        working
            .filter_map(|it| Some((it.uuid.clone(), convert::duty(it.duty_percent()?)?)))
            .collect()
    }

    fn change(&mut self, uuid: &DeviceId, change: Change) -> Result<(), Refusal> {
        let mut machine = self.shared.answering();
        if !machine.privileged {
            return Err(Refusal::NoPermission);
        }
        let card = machine.cards.iter_mut().find(|card| card.uuid == *uuid).ok_or(Refusal::Lost)?;
        apply(card, change).map_err(|error| match error {
            PartitionError::InUse => Refusal::InUse,
            PartitionError::NoRoom => Refusal::NoRoom,
            other => Refusal::Other(other.to_string()),
        })
    }
}

fn new_xids(machine: &Machine, seen: &mut BTreeMap<DeviceId, usize>) -> Vec<Xid> {
    let of_cards = machine.cards.iter().flat_map(|card| {
        let past = seen.insert(card.uuid.clone(), card.xids.len()).unwrap_or(usize::MAX);
        let xid = |&(code, instance)| Xid { card: card.uuid.clone(), code, instance };
        card.xids.iter().skip(past).map(xid)
    });
    of_cards.collect()
}

fn apply(card: &mut Card, change: Change) -> Result<(), PartitionError> {
    let id_at = |card: &Card, place| {
        let instance = card.instances().iter().find(|it| it.place == place);
        instance.map(Instance::id).ok_or(PartitionError::Illegal)
    };
    match change {
        Change::SetMode(on) => card.set_mode(on),
        Change::Create(place) => card.create_instance(place).map(drop),
        Change::AddCompute(place) => card.create_largest_compute(id_at(card, place)?),
        Change::Destroy(place) => {
            let id = id_at(card, place)?;
            card.destroy_compute(id).and_then(|()| card.destroy_instance(id))
        }
    }
}

fn describe(machine: &Machine, position: usize) -> survey::Card {
    let card = &machine.cards[position];
    let peers = machine.cards.iter().enumerate();
    let peers = peers.filter(|(at, peer)| *at != position && peer.health == Health::Working);
    let processes = processes(&card.work, card.partitions.is_none());
    survey::Card {
        device: Device {
            processes,
            ..device(&card.uuid, machine.visible_memory(card), card.used())
        },
        kind: card.kind.clone(),
        links: peers.map(|(at, peer)| (peer.uuid.clone(), machine.link(position, at))).collect(),
        mig: card.has_mig().then(|| mig_state(machine, card)),
        fabric_ready: card.fabric_ready,
        needs_reset: Some(card.needs_reset),
        is_numa_node: card.is_numa_node,
    }
}

fn mig_state(machine: &Machine, card: &Card) -> MigState {
    let (on, shows_profiles) = (card.partitions.is_some(), machine.shows_profiles(card));
    let profiles = card.profiles.iter().filter(|_| shows_profiles && machine.privileged);
    let visible = card.instances().iter().filter(|it| machine.privileged || it.compute.is_some());
    MigState {
        on,
        pending: card.mig_pending,
        compute_slices: if on { card.compute_slices() } else { 0 },
        privileged: machine.privileged || !shows_profiles,
        profiles: profiles
            .map(|it| survey::Profile { id: it.id, shape: it.shape.clone() })
            .collect(),
        instances: visible.filter_map(|it| instance(machine, card, it)).collect(),
    }
}

fn instance(machine: &Machine, card: &Card, instance: &Instance) -> Option<survey::Instance> {
    let Instance { place, work, .. } = instance;
    let shape = &card.profile(place.profile_id).ok()?.shape;
    let named = card.device_name(instance).as_deref().and_then(convert::profile);
    let compute = match &instance.compute {
        None => Compute::Missing,
        Some(_) if named.is_none() => Compute::Split,
        Some(compute) => {
            let memory = DeviceMemory { total: shape.memory, reserved: Memory(0) };
            Compute::Whole(Device {
                duty: convert::duty(work.duty_percent()).filter(|_| card.build.since_hopper),
                processes: processes(work, false),
                ..device(&compute.uuid, Some(memory), work.used())
            })
        }
    };
    let profile = if machine.privileged { Some(shape.profile.clone()) } else { named };
    let place = machine.privileged.then_some(*place);
    Some(survey::Instance { id: instance.id(), profile, place, compute })
}

fn device(uuid: &DeviceId, memory: Option<DeviceMemory>, used: Memory) -> Device {
    let (capacity, used) = memory
        .map(|it| convert::capacity_and_use(it.total.0, it.reserved.0, used.0))
        .unwrap_or_default();
    Device { uuid: uuid.clone(), capacity, used, duty: None, processes: Vec::new() }
}

fn processes(work: &Work, have_duty: bool) -> Vec<survey::Process> {
    let processes = work.processes.iter().map(|it| survey::Process {
        pid: it.pid,
        memory: convert::memory(it.memory.0),
        duty: convert::duty(whole_percent(it.load)).filter(|_| have_duty),
        graphics: it.graphics,
    });
    processes.collect()
}
