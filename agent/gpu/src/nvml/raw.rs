//! The NVML calls that nvml-wrapper does not wrap.
#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::nvmlGpuInstanceInfo_t;

/// The first memory slice of one of `card`'s partitions. Needs privilege.
pub fn partition_start(card: &Device, partition: &Device) -> Result<u32, NvmlError> {
    // Through the fields, because the methods of the same names panic on a missing symbol.
    let lib = card.nvml().lib();
    let get_id = nvml_sym(lib.nvmlDeviceGetGpuInstanceId.as_ref())?;
    let get_instance = nvml_sym(lib.nvmlDeviceGetGpuInstanceById.as_ref())?;
    let get_info = nvml_sym(lib.nvmlGpuInstanceGetInfo.as_ref())?;

    // SAFETY: the devices borrow the session, so the library is loaded and initialised, and all
    // three handles come from it. Each call writes only through its last argument, a local of the
    // type that nvml.h names. The struct holds only integers and a pointer, so zeroes are valid.
    unsafe {
        let mut id = 0;
        nvml_try(get_id(partition.handle(), &mut id))?;
        let mut instance = std::ptr::null_mut();
        nvml_try(get_instance(card.handle(), id, &mut instance))?;
        let mut info: nvmlGpuInstanceInfo_t = std::mem::zeroed();
        nvml_try(get_info(instance, &mut info))?;
        Ok(info.placement.start)
    }
}
