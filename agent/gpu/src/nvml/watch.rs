//! What is kept about one card between surveys: its events, and readings that span time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_model::hardware::{DeviceId, Link};
use berth_model::units::Load;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::raw::{Counters, XidQueue};
use super::trace::traced;
use super::{convert, mig};
use crate::survey::{Compute, Instance, Process, Profile, Xid};

/// A survey that comes sooner repeats the last reading, since a short span holds no samples.
pub const SHORTEST_SPAN: Duration = Duration::from_millis(500);
/// A failing card can report without end.
const MOST_XIDS_PER_SURVEY: usize = 256;

#[derive(Default)]
pub struct Watch {
    xids: Option<XidQueue>,
    /// With the MIG mode that they were read in.
    profiles: Option<(bool, Vec<Profile>)>,
    pub links: BTreeMap<DeviceId, Option<Link>>,
    partitions: BTreeMap<DeviceId, PartitionDuty>,
    processes: Option<(Instant, Option<ProcessDuties>)>,
    /// The driver's own time, which is not this host's.
    newest_sample: u64,
}

struct PartitionDuty {
    counters: Counters,
    at: Instant,
    duty: Option<Load>,
}

type ProcessDuties = BTreeMap<u32, Option<Load>>;

impl Watch {
    pub fn listen(&mut self, nvml: &Arc<Nvml>, card: &Device) {
        if self.xids.is_none() {
            self.xids = XidQueue::new(nvml, card).ok();
        }
    }

    pub fn take_xids(&mut self, card: &DeviceId) -> Vec<Xid> {
        let mut xids = Vec::new();
        while let Some(queue) = self.xids.as_ref().filter(|_| xids.len() < MOST_XIDS_PER_SURVEY) {
            match queue.next() {
                Ok(event) => xids.push(Xid {
                    card: card.clone(),
                    code: event.eventData,
                    instance: Some(event.gpuInstanceId).filter(|id| *id != u32::MAX),
                }),
                Err(NvmlError::Timeout) => break,
                // Made anew once the card answers.
                Err(_) => self.xids = None,
            }
        }
        xids
    }

    pub fn profiles(&mut self, card: &Device, mode: bool) -> Result<Vec<Profile>, NvmlError> {
        let known = self.profiles.take().filter(|(read_in, _)| *read_in == mode);
        let profiles = known.map_or_else(|| mig::profiles(card), |(_, profiles)| Ok(profiles))?;
        self.profiles = Some((mode, profiles.clone()));
        Ok(profiles)
    }

    /// Through GPM, which needs two samples of the same partition.
    pub fn fill_partition_duties(
        &mut self,
        nvml: &Arc<Nvml>,
        card: &Device,
        instances: &mut [Instance],
    ) {
        let mut before = std::mem::take(&mut self.partitions);
        if instances.is_empty()
            || !traced("nvmlGpmQueryDeviceSupport", || card.gpm_support()).unwrap_or(false)
        {
            return;
        }
        for Instance { id, compute, .. } in instances {
            let Compute::Whole(device) = compute else { continue };
            let reading = match before.remove(&device.uuid) {
                Some(recent) if recent.at.elapsed() < SHORTEST_SPAN => recent,
                earlier => {
                    let Ok(counters) = Counters::read(nvml, card, *id) else { continue };
                    let busy = earlier.and_then(|it| counters.busy_since(&it.counters).ok());
                    PartitionDuty {
                        counters,
                        at: Instant::now(),
                        duty: busy.and_then(convert::duty),
                    }
                }
            };
            device.duty = reading.duty;
            self.partitions.insert(device.uuid.clone(), reading);
        }
    }

    pub fn fill_process_duties(&mut self, card: &Device, processes: &mut [Process]) {
        self.processes.take_if(|(at, _)| at.elapsed() >= SHORTEST_SPAN);
        if self.processes.is_none() {
            self.processes = Some((Instant::now(), self.sample_processes(card)));
        }
        let Some((_, Some(duties))) = &self.processes else { return };
        for process in processes {
            // The driver lists only those that were active.
            process.duty = duties.get(&process.pid).copied().unwrap_or(Some(Load(0)));
        }
    }

    fn sample_processes(&mut self, card: &Device) -> Option<ProcessDuties> {
        let ask = || card.process_utilization_stats(self.newest_sample);
        let samples = match traced("nvmlDeviceGetProcessUtilization", ask) {
            Err(NvmlError::NotFound) => Vec::new(),
            answer => answer.ok()?,
        };
        let mut by_pid = BTreeMap::<_, Vec<_>>::new();
        for sample in samples.iter().filter(|sample| sample.pid != 0) {
            let duty = convert::duty(sample.sm_util);
            by_pid.entry(sample.pid).or_default().extend(duty);
            if duty.is_some() {
                self.newest_sample = self.newest_sample.max(sample.timestamp);
            }
        }
        Some(by_pid.into_iter().map(|(pid, duties)| (pid, Load::mean(duties))).collect())
    }
}
