//! The NVML calls that nvml-wrapper lacks or gets wrong.
//!
//! Every handle here borrows or shares the session that it came from, so the library is loaded and
//! initialised for each call. The structs hold only numbers and pointers, so zeroes are valid.
#![allow(unsafe_code)]

use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::Arc;

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::*;

use super::trace::traced;
use crate::survey::Place;

type Result<T> = std::result::Result<T, NvmlError>;

/// More than any card has of instances, or of placements for one profile.
const ROOM: usize = 64;

/// Through the field, because the method of the same name panics on a missing symbol.
macro_rules! call {
    ($nvml:expr, $function:ident($($argument:expr),*)) => {
        traced(stringify!($function), || {
            nvml_try(nvml_sym($nvml.lib().$function.as_ref())?($($argument),*))
        })
    };
}

/// nvml.h's `NVML_STRUCT_VERSION`.
const fn version<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | number << 24
}

/// For a call that fills an array and says how much of it.
fn list<T: Copy>(blank: T, fill: impl FnOnce(*mut T, &mut u32) -> Result<()>) -> Result<Vec<T>> {
    let (mut items, mut count) = (vec![blank; ROOM], ROOM as u32);
    fill(items.as_mut_ptr(), &mut count)?;
    items.truncate(count as usize);
    Ok(items)
}

/// `index` is one of the `NVML_GPU_INSTANCE_PROFILE_*` values, and not a profile's id.
pub fn profile(card: &Device, index: u32) -> Result<nvmlGpuInstanceProfileInfo_v2_t> {
    // SAFETY: it writes only to `info`, whose version says how large it is.
    unsafe {
        let mut info: nvmlGpuInstanceProfileInfo_v2_t = zeroed();
        info.version = version::<nvmlGpuInstanceProfileInfo_v2_t>(2);
        call!(card.nvml(), nvmlDeviceGetGpuInstanceProfileInfoV(card.handle(), index, &mut info))?;
        Ok(info)
    }
}

pub fn placements(card: &Device, profile_id: u32) -> Result<Vec<nvmlGpuInstancePlacement_t>> {
    // SAFETY: it writes no more placements than `count` says there is room for.
    list(nvmlGpuInstancePlacement_t { start: 0, size: 0 }, |items, count| unsafe {
        call!(
            card.nvml(),
            nvmlDeviceGetGpuInstancePossiblePlacements_v2(card.handle(), profile_id, items, count)
        )
    })
}

/// Of the GPU instance that holds a MIG device.
pub fn instance_id(partition: &Device) -> Result<u32> {
    let mut id = 0;
    // SAFETY: it writes only to `id`.
    unsafe { call!(partition.nvml(), nvmlDeviceGetGpuInstanceId(partition.handle(), &mut id))? };
    Ok(id)
}

pub fn fabric(card: &Device) -> Result<nvmlGpuFabricInfo_v2_t> {
    // SAFETY: it writes only to `info`, whose version says which layout it has.
    unsafe {
        let mut info: nvmlGpuFabricInfo_v2_t = zeroed();
        info.version = version::<nvmlGpuFabricInfo_v2_t>(2);
        call!(card.nvml(), nvmlDeviceGetGpuFabricInfoV(card.handle(), (&raw mut info).cast()))?;
        Ok(info)
    }
}

pub struct GpuInstance<'a> {
    nvml: &'a Nvml,
    handle: nvmlGpuInstance_t,
}

impl<'a> GpuInstance<'a> {
    pub fn all(card: &Device<'a>, profile_id: u32) -> Result<Vec<Self>> {
        let nvml = card.nvml();
        // SAFETY: it writes at most the profile's instance count of handles, which is under `ROOM`.
        let handles = list(null_mut(), |items, count| unsafe {
            call!(nvml, nvmlDeviceGetGpuInstances(card.handle(), profile_id, items, count))
        })?;
        Ok(handles.into_iter().map(|handle| Self { nvml, handle }).collect())
    }

    pub fn create(card: &Device, Place { profile_id, start, size }: Place) -> Result<()> {
        let (at, mut made) = (nvmlGpuInstancePlacement_t { start, size }, null_mut());
        // SAFETY: it reads `at`, and writes only to `made`.
        unsafe {
            call!(
                card.nvml(),
                nvmlDeviceCreateGpuInstanceWithPlacement(card.handle(), profile_id, &at, &mut made)
            )
        }
    }

    pub fn id_and_place(&self) -> Result<(u32, Place)> {
        // SAFETY: it writes only to `info`.
        let info = unsafe {
            let mut info: nvmlGpuInstanceInfo_t = zeroed();
            call!(self.nvml, nvmlGpuInstanceGetInfo(self.handle, &mut info))?;
            info
        };
        let nvmlGpuInstancePlacement_t { start, size } = info.placement;
        Ok((info.id, Place { profile_id: info.profileId, start, size }))
    }

    /// `index` is one of the `NVML_COMPUTE_INSTANCE_PROFILE_*` values.
    pub fn compute_profile(&self, index: u32) -> Result<nvmlComputeInstanceProfileInfo_t> {
        let engines = NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED;
        // SAFETY: it writes only to `info`.
        unsafe {
            let mut info: nvmlComputeInstanceProfileInfo_t = zeroed();
            call!(
                self.nvml,
                nvmlGpuInstanceGetComputeInstanceProfileInfo(
                    self.handle,
                    index,
                    engines,
                    &mut info
                )
            )?;
            Ok(info)
        }
    }

    pub fn computes(&self, profile_id: u32) -> Result<Vec<ComputeInstance<'a>>> {
        let nvml = self.nvml;
        // SAFETY: it writes at most the profile's instance count of handles, which is under `ROOM`.
        let handles = list(null_mut(), |items, count| unsafe {
            call!(nvml, nvmlGpuInstanceGetComputeInstances(self.handle, profile_id, items, count))
        })?;
        Ok(handles.into_iter().map(|handle| ComputeInstance { nvml, handle }).collect())
    }

    pub fn add_compute(&self, profile_id: u32) -> Result<()> {
        let mut made = null_mut();
        // SAFETY: it writes only to `made`.
        unsafe {
            call!(
                self.nvml,
                nvmlGpuInstanceCreateComputeInstance(self.handle, profile_id, &mut made)
            )
        }
    }

    pub fn destroy(self) -> Result<()> {
        // SAFETY: the handle is consumed.
        unsafe { call!(self.nvml, nvmlGpuInstanceDestroy(self.handle)) }
    }
}

pub struct ComputeInstance<'a> {
    nvml: &'a Nvml,
    handle: nvmlComputeInstance_t,
}

impl ComputeInstance<'_> {
    pub fn destroy(self) -> Result<()> {
        // SAFETY: the handle is consumed.
        unsafe { call!(self.nvml, nvmlComputeInstanceDestroy(self.handle)) }
    }
}

/// One card's XID events, from its creation on.
pub struct XidQueue {
    nvml: Arc<Nvml>,
    set: nvmlEventSet_t,
}

// SAFETY: NVML is thread-safe, and its handles belong to no thread.
unsafe impl Send for XidQueue {}

impl XidQueue {
    pub fn new(nvml: &Arc<Nvml>, card: &Device) -> Result<Self> {
        let (mut set, xids) = (null_mut(), nvmlEventTypeXidCriticalError.into());
        // SAFETY: the first call writes only to `set`, which the second takes while it is alive.
        unsafe {
            call!(nvml, nvmlEventSetCreate(&mut set))?;
            let queue = Self { nvml: nvml.clone(), set };
            call!(nvml, nvmlDeviceRegisterEvents(card.handle(), xids, set))?;
            Ok(queue)
        }
    }

    /// `Timeout` when there is none.
    pub fn next(&self) -> Result<nvmlEventData_t> {
        // SAFETY: it writes only to `event`.
        unsafe {
            let mut event: nvmlEventData_t = zeroed();
            call!(self.nvml, nvmlEventSetWait_v2(self.set, &mut event, 0))?;
            Ok(event)
        }
    }
}

impl Drop for XidQueue {
    fn drop(&mut self) {
        // SAFETY: nothing uses the set after this.
        let _ = unsafe { call!(self.nvml, nvmlEventSetFree(self.set)) };
    }
}

/// A GPU instance's GPM counters at one moment.
pub struct Counters {
    nvml: Arc<Nvml>,
    sample: nvmlGpmSample_t,
}

// SAFETY: as for `XidQueue`.
unsafe impl Send for Counters {}

impl Counters {
    pub fn read(nvml: &Arc<Nvml>, card: &Device, instance: u32) -> Result<Self> {
        let mut sample = null_mut();
        // SAFETY: the first call writes only to `sample`, which the second fills while it is alive.
        unsafe {
            call!(nvml, nvmlGpmSampleAlloc(&mut sample))?;
            let counters = Self { nvml: nvml.clone(), sample };
            call!(nvml, nvmlGpmMigSampleGet(card.handle(), instance, sample))?;
            Ok(counters)
        }
    }

    /// The percentage of the time between the two in which the instance was busy.
    pub fn busy_since(&self, earlier: &Self) -> Result<f64> {
        // SAFETY: both samples are alive, and it touches only the one metric that is asked for.
        let metric = unsafe {
            let mut request: nvmlGpmMetricsGet_t = zeroed();
            (request.version, request.numMetrics) = (NVML_GPM_METRICS_GET_VERSION, 1);
            (request.sample1, request.sample2) = (earlier.sample, self.sample);
            request.metrics[0].metricId = nvmlGpmMetricId_t_NVML_GPM_METRIC_GRAPHICS_UTIL;
            call!(self.nvml, nvmlGpmMetricsGet(&mut request))?;
            request.metrics[0]
        };
        nvml_try(metric.nvmlReturn).map(|()| metric.value)
    }
}

impl Drop for Counters {
    fn drop(&mut self) {
        // SAFETY: nothing uses the sample after this.
        let _ = unsafe { call!(self.nvml, nvmlGpmSampleFree(self.sample)) };
    }
}
