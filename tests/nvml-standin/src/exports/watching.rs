//! Event sets and GPM samples, which live in the calling process.

use std::time::{Duration, Instant};

use nvml_wrapper_sys::bindings::*;

use super::{Out, put};
use crate::driver::*;

/// The registered cards, each with how many of its XIDs are past.
#[derive(Default)]
struct EventSet(Vec<(Handle, usize)>);

/// When it was taken, and how busy the instance then was.
#[derive(Default)]
struct Sample(Option<(Instant, u32)>);

fn taken(sample: nvmlGpmSample_t) -> Answer<(Instant, u32)> {
    // SAFETY: nvml.h has the caller pass what `nvmlGpmSampleAlloc` gave, and not yet freed.
    unsafe { sample.cast::<Sample>().as_ref() }.and_then(|it| it.0).ok_or(INVALID_ARGUMENT)
}

export! {
    fn nvmlEventSetCreate(set: Out<Box<EventSet>>) {
        put(set, Box::default())
    }

    fn nvmlEventSetFree(set: Option<Box<EventSet>>) {
        set.map(drop).ok_or(INVALID_ARGUMENT)
    }

    fn nvmlDeviceRegisterEvents(card: Handle, kinds: u64, set: Option<&mut EventSet>) {
        (kinds == u64::from(nvmlEventTypeXidCriticalError)).then_some(()).ok_or(NOT_SUPPORTED)?;
        let past = ask(card, |device| Ok(device.card.xids.len()))?;
        set.ok_or(INVALID_ARGUMENT)?.0.push((card, past));
        Ok(())
    }

    fn nvmlEventSetWait_v2(set: Option<&mut EventSet>, event: Out<nvmlEventData_t>, millis: u32) {
        let (set, deadline) =
            (set.ok_or(INVALID_ARGUMENT)?, Instant::now() + Duration::from_millis(millis.into()));
        loop {
            let machine = machine()?;
            for (card, past) in &mut set.0 {
                let xids = &machine.cards.get(card.position()).ok_or(GPU_IS_LOST)?.xids;
                let Some(&(code, instance)) = xids.get(*past) else { continue };
                *past += 1;
                return put(event, nvmlEventData_t {
                    device: card.as_pointer(),
                    eventType: nvmlEventTypeXidCriticalError.into(),
                    eventData: code,
                    gpuInstanceId: instance.unwrap_or(u32::MAX),
                    computeInstanceId: instance.map_or(u32::MAX, |_| 0),
                });
            }
            if Instant::now() >= deadline {
                return Err(TIMEOUT);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn nvmlGpmQueryDeviceSupport(card: Handle, support: Option<&mut nvmlGpmSupport_t>) {
        let support = support.filter(|it| it.version == NVML_GPM_SUPPORT_VERSION);
        let has_gpm = ask(card, |device| Ok(device.card.build.since_hopper))?;
        support.ok_or(INVALID_ARGUMENT)?.isSupportedDevice = has_gpm.into();
        Ok(())
    }

    fn nvmlGpmSampleAlloc(sample: Out<Box<Sample>>) {
        put(sample, Box::default())
    }

    fn nvmlGpmSampleFree(sample: Option<Box<Sample>>) {
        sample.map(drop).ok_or(INVALID_ARGUMENT)
    }

    fn nvmlGpmMigSampleGet(card: Handle, instance: u32, sample: Option<&mut Sample>) {
        let busy = ask(card, |Device { card, .. }| {
            card.build.since_hopper.then_some(()).ok_or(NOT_SUPPORTED)?;
            Ok(card.instance(instance).map_err(code)?.work.duty_percent())
        })?;
        sample.ok_or(INVALID_ARGUMENT)?.0 = Some((Instant::now(), busy));
        Ok(())
    }

    fn nvmlGpmMetricsGet(request: Option<&mut nvmlGpmMetricsGet_t>) {
        let request = request.filter(|it| it.version == NVML_GPM_METRICS_GET_VERSION);
        let request = request.ok_or(INVALID_ARGUMENT)?;
        let ((from, _), (to, busy)) = (taken(request.sample1)?, taken(request.sample2)?);
        let is_long_enough = to > from + Duration::from_millis(100);
        for metric in request.metrics.iter_mut().take(request.numMetrics as usize) {
            let is_known = metric.metricId == nvmlGpmMetricId_t_NVML_GPM_METRIC_GRAPHICS_UTIL;
            metric.nvmlReturn = if is_known { SUCCESS } else { NOT_SUPPORTED };
            metric.value = if is_long_enough { busy.into() } else { f64::NAN };
        }
        Ok(())
    }
}
