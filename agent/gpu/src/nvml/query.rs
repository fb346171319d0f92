//! The questions that berth asks an open NVML session.
//!
//! Handles are looked up afresh and matched by UUID each time: they go stale, and get reused.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_model::hardware::{DeviceId, Link};
use berth_model::units::Load;
use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::{Device as Handle, Nvml};
use nvml_wrapper_sys::bindings::NVML_DEVICE_MIG_ENABLE;
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;

use super::check::Event;
use super::directory::{self, Directory, Found, Listing};
use super::trace::{tell, traced};
use super::watch::Watch;
use super::{convert, mig, raw};
use crate::survey::{
    Card, Change, Compute, Device, Instance, MigState, Process, Refusal, Survey, Xid,
};

type Result<T, E = NvmlError> = std::result::Result<T, E>;

pub struct Session {
    pub nvml: Arc<Nvml>,
    boot: String,
    watches: BTreeMap<DeviceId, Watch>,
    /// As of the last survey, so that each is logged once.
    unreadable: Vec<Refusal>,
}

impl Session {
    pub fn new(nvml: Arc<Nvml>) -> Self {
        let boot = procfs::sys::kernel::random::boot_id().unwrap_or_default();
        Self { nvml, boot, watches: BTreeMap::new(), unreadable: Vec::new() }
    }

    pub fn survey(&mut self, directory: &mut Directory) -> Result<Survey> {
        let nvml = self.nvml.clone();
        let Listing { found, skipped, unreadable } = directory.list(&nvml)?;
        let mut survey =
            Survey { boot: self.boot.clone(), skipped, unreadable, ..Survey::default() };
        let mut answering = Vec::new();
        for it @ Found { uuid, handle, .. } in &found {
            let watch = self.watches.entry(uuid.clone()).or_default();
            let read = || {
                watch.listen(&nvml, handle);
                card(&nvml, handle, watch)
            };
            match directory.ask(uuid, read) {
                Some(Ok(card)) => {
                    survey.cards.push(card);
                    answering.push(it);
                }
                Some(Err(refusal)) => survey.unreadable.push(refusal),
                None => survey.skipped.push(uuid.clone()),
            }
        }
        // Last, so that no card is blamed for a slow peer.
        for (card, Found { uuid, handle, .. }) in survey.cards.iter_mut().zip(&answering) {
            tell(|| Event::Subject(Some(uuid.clone())));
            let links = &mut self.watches.entry(uuid.clone()).or_default().links;
            for peer in answering.iter().filter(|peer| peer.uuid != *uuid) {
                links.entry(peer.uuid.clone()).or_insert_with(|| link(handle, peer));
            }
            card.links =
                links.iter().filter_map(|(peer, link)| Some((peer.clone(), (*link)?))).collect();
        }
        survey.xids = self.take_xids();
        if survey.unreadable != self.unreadable {
            survey.unreadable.iter().for_each(|why| tracing::warn!("a GPU cannot be read: {why}"));
            self.unreadable.clone_from(&survey.unreadable);
        }
        Ok(survey)
    }

    pub fn take_xids(&mut self) -> Vec<Xid> {
        let mut xids = Vec::new();
        for (uuid, watch) in &mut self.watches {
            tell(|| Event::Subject(Some(uuid.clone())));
            xids.extend(watch.take_xids(uuid));
        }
        tell(|| Event::Subject(None));
        xids
    }

    pub fn duties(&self, directory: &mut Directory) -> BTreeMap<DeviceId, Load> {
        let cards = directory.list(&self.nvml).unwrap_or_default().found;
        let duties = cards.into_iter().filter_map(|Found { uuid, handle, .. }| {
            let rates = || traced("nvmlDeviceGetUtilizationRates", || handle.utilization_rates());
            let duty = convert::duty(directory.ask(&uuid, rates)?.ok()?.gpu)?;
            Some((uuid, duty))
        });
        duties.collect()
    }

    pub fn change(
        &mut self,
        directory: &mut Directory,
        uuid: &DeviceId,
        change: Change,
    ) -> Result<()> {
        if matches!(change, Change::SetMode(_)) {
            // On an A100 that resets the card, which whatever is held open on it would block.
            self.watches.remove(uuid);
        }
        mig::change(&directory.find(&self.nvml, uuid)?, change)
    }
}

/// Without its links.
fn card(nvml: &Arc<Nvml>, handle: &Handle, watch: &mut Watch) -> Result<Card, Refusal> {
    let name = name(handle).map_err(convert::refusal)?;
    let kind = name.parse().map_err(|error| Refusal::Other(format!("{error}")))?;
    let mut read = || {
        let mig = mig_state(nvml, handle, watch)?;
        let mut device = device(handle)?;
        if !mig.as_ref().is_some_and(|mig| mig.on) {
            device.processes = processes(handle)?;
            watch.fill_process_duties(handle, &mut device.processes);
        }
        Ok((device, mig))
    };
    let (device, mig) = read().map_err(convert::refusal)?;
    Ok(Card {
        device,
        kind,
        mig,
        links: BTreeMap::new(),
        fabric_ready: raw::fabric(handle).ok().and_then(convert::fabric_ready),
        needs_reset: recovery_action(handle).map(convert::needs_reset),
        is_numa_node: traced("nvmlDeviceGetNumaNodeId", || handle.numa_node_id()).is_ok(),
    })
}

fn mig_state(nvml: &Arc<Nvml>, card: &Handle, watch: &mut Watch) -> Result<Option<MigState>> {
    let mode = match traced("nvmlDeviceGetMigMode", || card.mig_mode()) {
        Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_)) => return Ok(None),
        answer => answer?,
    };
    let [on, pending] = [mode.current, mode.pending].map(|mode| mode == NVML_DEVICE_MIG_ENABLE);
    let layout = watch.profiles(card, on).and_then(|profiles| {
        let instances = if on { mig::instances(card, &profiles)? } else { Vec::new() };
        Ok((profiles, instances))
    });
    let privileged = !matches!(layout, Err(NvmlError::NoPermission));
    // With the mode on, a list that is wrongly empty would disown berth's slices.
    let (profiles, mut instances) =
        if on && privileged { layout? } else { optional(layout)?.unwrap_or_default() };
    // This is the most partitions that can exist, which is one for each compute slice. Unlike the
    // profile table, it needs no privilege.
    let most = || traced("nvmlDeviceGetMaxMigDeviceCount", || card.mig_device_count());
    let compute_slices = if on { most()? } else { 0 };
    for index in 0..compute_slices {
        match add_partition(card, index, &mut instances) {
            // An empty index, a partition destroyed just now, or one hidden from this process.
            Err(NvmlError::NotFound | NvmlError::InvalidArg | NvmlError::NoPermission) => {}
            answer => answer?,
        }
    }
    instances.sort_by_key(|instance| instance.id);
    watch.fill_partition_duties(nvml, card, &mut instances);
    Ok(Some(MigState { on, pending, compute_slices, privileged, profiles, instances }))
}

fn add_partition(card: &Handle, index: u32, instances: &mut Vec<Instance>) -> Result<()> {
    let handle = traced("nvmlDeviceGetMigDeviceHandleByIndex", || card.mig_device_by_index(index))?;
    let (id, profile) = (raw::instance_id(&handle)?, convert::profile(&name(&handle)?));
    let compute = match profile {
        Some(_) => Compute::Whole(Device { processes: processes(&handle)?, ..device(&handle)? }),
        None => Compute::Split,
    };
    match instances.iter_mut().find(|instance| instance.id == id) {
        Some(instance) => instance.compute = compute,
        None => instances.push(Instance { id, profile, place: None, compute }),
    }
    Ok(())
}

/// Without its processes.
fn device(handle: &Handle) -> Result<Device> {
    let (capacity, used) = optional(traced("nvmlDeviceGetMemoryInfo_v2", || handle.memory_info()))?
        .map(|info| convert::capacity_and_use(info.total, info.reserved, info.used))
        .unwrap_or_default();
    Ok(Device { uuid: uuid(handle)?, capacity, used, duty: None, processes: Vec::new() })
}

fn processes(device: &Handle) -> Result<Vec<Process>> {
    let compute =
        traced("nvmlDeviceGetComputeRunningProcesses_v3", || device.running_compute_processes());
    let graphics =
        traced("nvmlDeviceGetGraphicsRunningProcesses_v3", || device.running_graphics_processes());
    // A process that does both is in both lists, with the same memory.
    let mut by_pid = BTreeMap::new();
    for (listed, graphics) in [(compute, false), (graphics, true)] {
        for ProcessInfo { pid, used_gpu_memory, .. } in optional(listed)?.into_iter().flatten() {
            let memory = match used_gpu_memory {
                UsedGpuMemory::Used(bytes) => convert::memory(bytes),
                UsedGpuMemory::Unavailable => None,
            };
            by_pid.insert(pid, Process { pid, memory, duty: None, graphics });
        }
    }
    Ok(by_pid.into_values().collect())
}

/// By P2P status, because behind an NVSwitch no link leads straight to the other card.
fn link(card: &Handle, other: &Found) -> Option<Link> {
    let nvlink = || card.p2p_status(&other.handle, P2pCapabilitiesIndex::NvLink);
    if matches!(traced("nvmlDeviceGetP2PStatus", nvlink), Ok(P2pStatus::Ok)) {
        return Some(Link::NvLink);
    }
    // The wrapper takes this one by value.
    let other = directory::handle(card.nvml(), other.index).ok()?;
    let ancestor = || card.topology_common_ancestor(other);
    traced("nvmlDeviceGetTopologyCommonAncestor", ancestor).ok().map(convert::link)
}

fn recovery_action(card: &Handle) -> Option<u32> {
    let ask = || {
        let fields = card.field_values_for(&[FieldId(NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)])?;
        fields.into_iter().next().ok_or(NvmlError::NotSupported)??.value
    };
    match traced("nvmlDeviceGetFieldValues", ask).ok()? {
        SampleValue::U32(action) => Some(action),
        SampleValue::U64(action) => action.try_into().ok(),
        _ => None,
    }
}

pub fn uuid(device: &Handle) -> Result<DeviceId> {
    Ok(DeviceId(traced("nvmlDeviceGetUUID", || device.uuid())?.into()))
}

fn name(device: &Handle) -> Result<String> {
    traced("nvmlDeviceGetName", || device.name())
}

/// A reading that a working card may refuse: by its model, its mode or the caller's privilege.
fn optional<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(broken @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => Err(broken),
        answer => Ok(answer.ok()),
    }
}
