//! The library itself, devices, their processes and their links.

use std::time::{SystemTime, UNIX_EPOCH};

use berth_gpu::sim::{DeviceMemory, Health, Machine, whole_percent};
use berth_model::hardware::Link;
use berth_model::units::Memory;
use nvml_wrapper_sys::bindings::*;

use super::{Array, Out, check_version, put};
use crate::driver::*;

fn listed_cards() -> Answer<Vec<Handle>> {
    let machine = machine()?;
    let listed = machine.cards.iter().enumerate().filter(|(_, it)| it.health != Health::Vanished);
    Ok(listed.map(|(position, _)| Handle::card(position)).collect())
}

fn processes(device: Handle, graphics: bool) -> Answer<Vec<nvmlProcessInfo_t>> {
    ask(device, |device| {
        let processes = device.work().processes.iter().filter(|it| it.graphics == graphics);
        let infos = processes.map(|process| nvmlProcessInfo_t {
            pid: process.pid,
            usedGpuMemory: process.memory.0,
            gpuInstanceId: device.instance.map_or(u32::MAX, |instance| instance.id()),
            computeInstanceId: device.instance.map_or(u32::MAX, |_| 0),
        });
        Ok(infos.collect())
    })
}

fn memory(device: &Device) -> Answer<(DeviceMemory, Memory)> {
    let Device { machine, card, instance } = device;
    let Some(instance) = instance else {
        card.memory.ok_or(NOT_SUPPORTED)?;
        return Ok((machine.visible_memory(card).ok_or(NO_PERMISSION)?, card.used()));
    };
    let total = card.profile(instance.place.profile_id).map_err(code)?.shape.memory;
    Ok((DeviceMemory { total, reserved: Memory(0) }, instance.work.used()))
}

export! {
    fn nvmlInit_v2() {
        machine().map(drop)
    }

    // What NVIDIA's Python client calls instead.
    fn nvmlInitWithFlags(_flags: u32) {
        machine().map(drop)
    }

    fn nvmlShutdown() {
        Ok(())
    }

    fn nvmlSystemGetDriverVersion(version: Array<u8>, size: u32) {
        version.put_text(size, "580.0.0")
    }

    fn nvmlDeviceGetCount_v2(count: Out<u32>) {
        put(count, listed_cards()?.len() as u32)
    }

    fn nvmlDeviceGetHandleByIndex_v2(index: u32, card: Out<Handle>) {
        let handle = *listed_cards()?.get(index as usize).ok_or(INVALID_ARGUMENT)?;
        ask(handle, |_| put(card, handle))
    }

    fn nvmlDeviceGetUUID(device: Handle, uuid: Array<u8>, size: u32) {
        ask(device, |Device { card, instance, .. }| match instance {
            None => uuid.put_text(size, &card.uuid.0),
            Some(it) => uuid.put_text(size, &it.compute.as_ref().ok_or(INVALID_ARGUMENT)?.uuid.0),
        })
    }

    fn nvmlDeviceGetName(device: Handle, name: Array<u8>, size: u32) {
        ask(device, |Device { card, instance, .. }| match instance {
            None => name.put_text(size, &card.nvml_name),
            Some(instance) => {
                let part = card.device_name(instance).ok_or(INVALID_ARGUMENT)?;
                name.put_text(size, &format!("{} MIG {part}", card.nvml_name))
            }
        })
    }

    fn nvmlDeviceGetMemoryInfo_v2(device: Handle, info: Option<&mut nvmlMemory_v2_t>) {
        let info = info.ok_or(INVALID_ARGUMENT)?;
        check_version::<nvmlMemory_v2_t>(info.version, 2)?;
        let (DeviceMemory { total, reserved }, used) = ask(device, |device| memory(&device))?;
        (info.total, info.reserved, info.used) = (total.0, reserved.0, used.0);
        info.free = total.0.saturating_sub(reserved.0).saturating_sub(used.0);
        Ok(())
    }

    fn nvmlDeviceGetUtilizationRates(device: Handle, rates: Out<nvmlUtilization_t>) {
        let gpu = ask(device, |device| device.card.duty_percent().ok_or(NOT_SUPPORTED))?;
        put(rates, nvmlUtilization_t { gpu, memory: 0 })
    }

    fn nvmlDeviceGetComputeRunningProcesses_v3(
        device: Handle,
        count: Option<&mut u32>,
        infos: Array<nvmlProcessInfo_t>,
    ) {
        infos.put(count, &processes(device, false)?)
    }

    fn nvmlDeviceGetGraphicsRunningProcesses_v3(
        device: Handle,
        count: Option<&mut u32>,
        infos: Array<nvmlProcessInfo_t>,
    ) {
        infos.put(count, &processes(device, true)?)
    }

    fn nvmlDeviceGetProcessUtilization(
        device: Handle,
        samples: Array<nvmlProcessUtilizationSample_t>,
        count: Option<&mut u32>,
        last_seen: u64,
    ) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_err(|_| UNKNOWN)?.as_micros() as u64;
        let found: Vec<_> = ask(device, |Device { card, .. }| {
            card.duty_percent().ok_or(NOT_SUPPORTED)?;
            let active = card.work.processes.iter().filter(|it| it.load.0 > 0 && now > last_seen);
            let samples = active.map(|process| nvmlProcessUtilizationSample_t {
                pid: process.pid,
                timeStamp: now,
                smUtil: whole_percent(process.load),
                memUtil: 0,
                encUtil: 0,
                decUtil: 0,
            });
            Ok(samples.collect())
        })?;
        if found.is_empty() { Err(NOT_FOUND) } else { samples.put(count, &found) }
    }

    fn nvmlDeviceGetP2PStatus(one: Handle, other: Handle, capability: u32, status: Out<u32>) {
        ask(one, |_| Ok(()))?;
        let link = ask(other, |it| Ok(it.machine.link(one.position(), other.position())))?;
        let asks_for_nvlink = capability == nvmlGpuP2PCapsIndex_enum_NVML_P2P_CAPS_INDEX_NVLINK;
        put(status, match asks_for_nvlink && link != Link::NvLink {
            true => nvmlGpuP2PStatus_enum_NVML_P2P_STATUS_NOT_SUPPORTED,
            false => nvmlGpuP2PStatus_enum_NVML_P2P_STATUS_OK,
        })
    }

    fn nvmlDeviceGetTopologyCommonAncestor(one: Handle, other: Handle, level: Out<u32>) {
        ask(one, |_| ask(other, |_| Ok(())))?;
        put(level, match Machine::pcie_link(one.position(), other.position()) {
            Link::OneSwitch => nvmlGpuLevel_enum_NVML_TOPOLOGY_SINGLE,
            Link::NumaNode => nvmlGpuLevel_enum_NVML_TOPOLOGY_NODE,
            _ => nvmlGpuLevel_enum_NVML_TOPOLOGY_SYSTEM,
        })
    }

    fn nvmlDeviceGetNumaNodeId(card: Handle, node: Out<u32>) {
        ask(card, |it| it.card.is_numa_node.then_some(()).ok_or(NOT_SUPPORTED))?;
        put(node, card.position() as u32 + 1)
    }

    fn nvmlDeviceGetGpuFabricInfoV(card: Handle, info: Option<&mut nvmlGpuFabricInfo_v2_t>) {
        let info = info.ok_or(INVALID_ARGUMENT)?;
        check_version::<nvmlGpuFabricInfo_v2_t>(info.version, 2)?;
        let state = match ask(card, |it| Ok(it.card.fabric_ready))? {
            None => NVML_GPU_FABRIC_STATE_NOT_SUPPORTED,
            Some(false) => NVML_GPU_FABRIC_STATE_IN_PROGRESS,
            Some(true) => NVML_GPU_FABRIC_STATE_COMPLETED,
        };
        (info.state, info.status) = (state as u8, SUCCESS);
        Ok(())
    }

    // berth asks for one field at a time.
    fn nvmlDeviceGetFieldValues(card: Handle, count: i32, field: Option<&mut nvmlFieldValue_t>) {
        let field = field.filter(|_| count == 1).ok_or(INVALID_ARGUMENT)?;
        field.value.uiVal = match ask(card, |it| Ok(it.card.needs_reset))? {
            true => nvmlDeviceGpuRecoveryAction_s_NVML_GPU_RECOVERY_ACTION_GPU_RESET,
            false => nvmlDeviceGpuRecoveryAction_s_NVML_GPU_RECOVERY_ACTION_NONE,
        };
        field.valueType = nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
        let is_known = field.fieldId == field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
        field.nvmlReturn = if is_known { SUCCESS } else { NOT_SUPPORTED };
        Ok(())
    }
}
