//! The C functions that berth calls, with the signatures in nvml.h.
//!
//! An output is declared as [`Out`], which has the layout of a nullable C pointer. So only text
//! buffers need unsafe code.
#![allow(unsafe_code)]

use std::ffi::c_char;
use std::mem::MaybeUninit;

use nvml_wrapper_sys::bindings::{
    nvmlGpuInstanceInfo_t, nvmlMemory_v2_t,
    nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH as ARGUMENT_VERSION_MISMATCH,
    nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE as INSUFFICIENT_SIZE,
    nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT as INVALID_ARGUMENT,
    nvmlReturn_enum_NVML_SUCCESS as SUCCESS, nvmlReturn_t, nvmlUtilization_t,
};

use crate::answers::{Answer, Device, Handle, MEMORY_V2, card_by_index, listed_cards, machine};

type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn put<T>(out: Out<T>, value: T) -> Answer<()> {
    out.ok_or(INVALID_ARGUMENT)?.write(value);
    Ok(())
}

/// A `char *` that the caller follows with the size of the buffer behind it.
#[repr(transparent)]
struct Buffer(*mut c_char);

impl Buffer {
    fn put(self, size: u32, text: &str) -> Answer<()> {
        if self.0.is_null() {
            return Err(INVALID_ARGUMENT);
        }
        if text.len() >= size as usize {
            return Err(INSUFFICIENT_SIZE);
        }
        // SAFETY: only a C caller makes a `Buffer`, and nvml.h has it provide `size` writable
        // bytes. The text and its terminator fit in those.
        unsafe {
            self.0.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
            self.0.add(text.len()).write(0);
        }
        Ok(())
    }
}

fn ask<T>(handle: Handle, question: impl FnOnce(Device) -> Answer<T>) -> Answer<T> {
    question(Device::find(&machine()?, handle)?)
}

/// Exports each function under its own name, turning its `Answer<()>` into a return code.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> nvmlReturn_t {
            fn answer($($argument: $type),*) -> Answer<()> $body
            answer($($argument),*).err().unwrap_or(SUCCESS)
        }
    )*};
}

export! {
    fn nvmlInit_v2() {
        machine().map(drop)
    }

    fn nvmlShutdown() {
        Ok(())
    }

    fn nvmlSystemGetDriverVersion(version: Buffer, size: u32) {
        version.put(size, "580.0.0")
    }

    fn nvmlDeviceGetCount_v2(count: Out<u32>) {
        put(count, listed_cards(&machine()?).count() as u32)
    }

    fn nvmlDeviceGetHandleByIndex_v2(index: u32, card: Out<Handle>) {
        put(card, card_by_index(&machine()?, index)?)
    }

    fn nvmlDeviceGetUUID(device: Handle, uuid: Buffer, size: u32) {
        ask(device, |device| uuid.put(size, &device.uuid()))
    }

    fn nvmlDeviceGetName(device: Handle, name: Buffer, size: u32) {
        ask(device, |device| name.put(size, &device.name()))
    }

    fn nvmlDeviceGetMemoryInfo_v2(device: Handle, memory: Option<&mut nvmlMemory_v2_t>) {
        let memory = memory.ok_or(INVALID_ARGUMENT)?;
        if memory.version != MEMORY_V2 {
            return Err(ARGUMENT_VERSION_MISMATCH);
        }
        *memory = ask(device, |device| device.memory())?;
        Ok(())
    }

    fn nvmlDeviceGetUtilizationRates(device: Handle, rates: Out<nvmlUtilization_t>) {
        ask(device, |device| put(rates, device.utilization()?))
    }

    fn nvmlDeviceGetMigMode(card: Handle, current: Out<u32>, pending: Out<u32>) {
        let mode = ask(card, |card| card.mig_mode())?;
        put(current, mode).and(put(pending, mode))
    }

    fn nvmlDeviceGetMaxMigDeviceCount(card: Handle, count: Out<u32>) {
        ask(card, |card| put(count, card.most_partitions()))
    }

    fn nvmlDeviceGetMigDeviceHandleByIndex(card: Handle, index: u32, partition: Out<Handle>) {
        ask(card, |card| put(partition, card.partition_by_index(index)?))
    }

    fn nvmlDeviceGetGpuInstanceId(partition: Handle, id: Out<u32>) {
        ask(partition, |partition| put(id, partition.instance_id()?))
    }

    fn nvmlDeviceGetGpuInstanceById(card: Handle, id: u32, instance: Out<Handle>) {
        ask(card, |card| put(instance, card.instance_by_id(id)?))
    }

    fn nvmlGpuInstanceGetInfo(instance: Handle, info: Out<nvmlGpuInstanceInfo_t>) {
        ask(instance, |instance| put(info, instance.instance_info()?))
    }
}
