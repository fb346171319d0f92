//! Runs the agent's own NVML code without changing anything, and records each call's result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use berth_model::hardware::DeviceId;
use berth_model::units::Load;
use nvml_wrapper::error::NvmlError;

use super::trace::{self, tell, traced};
use super::watch::SHORTEST_SPAN;
use super::{Nvml, mig};
use crate::survey::{Card, Outage, Survey};
use crate::{GpuSource, processes};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Succeeded,
    /// An ordinary answer, such as that the card lacks the feature.
    Declined(&'static str),
    Denied,
    Failed(String),
    Hung,
}

impl Outcome {
    pub(super) fn of(error: Option<&NvmlError>) -> Self {
        match error {
            None => Self::Succeeded,
            Some(NvmlError::NotSupported) => Self::Declined("not supported"),
            Some(NvmlError::InvalidArg) => Self::Declined("not applicable"),
            Some(NvmlError::NotFound | NvmlError::Timeout) => Self::Declined("nothing to report"),
            Some(NvmlError::FailedToLoadSymbol(_)) => Self::Declined("not in this library"),
            Some(NvmlError::NoPermission) => Self::Denied,
            Some(other) => Self::Failed(other.to_string()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    pub name: &'static str,
    /// It changes the card, so the check does not call it.
    pub changes: bool,
    pub is_present: bool,
}

/// Each function's distinct results.
pub type Calls = BTreeMap<&'static str, BTreeSet<Outcome>>;

#[derive(Debug, Default)]
pub struct Check {
    pub driver_version: Option<String>,
    /// All that berth calls. Empty if the library could not be opened, or shows no card.
    pub functions: Vec<Function>,
    /// By card. Those without one are about the driver.
    pub calls: BTreeMap<Option<DeviceId>, Calls>,
    /// None after a hang.
    pub survey: Option<Result<Survey, Outage>>,
    pub duties: BTreeMap<DeviceId, Load>,
    /// Those that the driver lists, but that this process cannot see in /proc.
    pub hidden_pids: BTreeSet<u32>,
}

pub(super) enum Event {
    Subject(Option<DeviceId>),
    Calling(&'static str),
    Returned(Outcome),
    Library(Option<String>, Vec<Function>),
    Hidden(BTreeSet<u32>),
    Found(Result<Survey, Outage>, BTreeMap<DeviceId, Load>),
}

/// Gives up on a call that takes longer than `limit`, and leaves its thread behind.
pub fn run(limit: Duration) -> std::io::Result<Check> {
    let (listener, events) = mpsc::channel();
    std::thread::Builder::new().name("gpu-check".into()).spawn(|| {
        trace::listen(listener);
        exercise();
    })?;
    let (mut check, mut subject, mut function) = (Check::default(), None, "nvmlInit_v2");
    loop {
        let mut outcome = None;
        match events.recv_timeout(limit + SHORTEST_SPAN) {
            Ok(Event::Subject(card)) => subject = card,
            Ok(Event::Calling(name)) => function = name,
            Ok(Event::Returned(returned)) => outcome = Some(returned),
            Ok(Event::Library(version, functions)) => {
                (check.driver_version, check.functions) = (version, functions)
            }
            Ok(Event::Hidden(pids)) => check.hidden_pids = pids,
            Ok(Event::Found(survey, duties)) => {
                (check.survey, check.duties) = (Some(survey), duties)
            }
            Err(RecvTimeoutError::Timeout) => outcome = Some(Outcome::Hung),
            Err(RecvTimeoutError::Disconnected) => return Ok(check),
        }
        let is_hung = outcome == Some(Outcome::Hung);
        if let Some(outcome) = outcome {
            check
                .calls
                .entry(subject.clone())
                .or_default()
                .entry(function)
                .or_default()
                .insert(outcome);
        }
        if is_hung {
            return Ok(check);
        }
    }
}

fn exercise() {
    let mut source = Nvml::new();
    let mut survey = source.survey();
    let Some(nvml) = source.session.as_ref().map(|session| session.nvml.clone()) else {
        return tell(|| Event::Found(survey, BTreeMap::new()));
    };
    let version = traced("nvmlSystemGetDriverVersion", || nvml.sys_driver_version());
    tell(|| Event::Library(version.ok(), functions(&nvml)));
    let unseen: BTreeSet<_> = pids(&survey).filter(|pid| !processes::exists(*pid)).collect();
    // Duty cycles need two readings.
    std::thread::sleep(SHORTEST_SPAN);
    survey = source.survey();
    // One that had only just exited is no longer listed.
    tell(|| Event::Hidden(pids(&survey).filter(|pid| unseen.contains(pid)).collect()));
    let duties = source.duties();
    // The questions that precede a change.
    for card in survey.iter().flat_map(|survey| &survey.cards) {
        let Ok(handle) = source.directory.find(&nvml, &card.device.uuid) else { continue };
        tell(|| Event::Subject(Some(card.device.uuid.clone())));
        for place in card.mig.iter().flat_map(|mig| &mig.instances).filter_map(|it| it.place) {
            let _ = mig::find(&handle, place).and_then(|it| mig::computes(&it).map(drop));
        }
    }
    tell(|| Event::Found(survey, duties));
    tell(|| Event::Subject(None));
    drop(source);
    let _ = traced("nvmlShutdown", || match std::sync::Arc::into_inner(nvml) {
        Some(nvml) => nvml.shutdown(),
        None => Err(NvmlError::InUse),
    });
}

fn pids(survey: &Result<Survey, Outage>) -> impl Iterator<Item = u32> {
    let cards = survey.iter().flat_map(|survey| &survey.cards);
    cards.flat_map(Card::devices).flat_map(|device| &device.processes).map(|process| process.pid)
}

fn functions(nvml: &nvml_wrapper::Nvml) -> Vec<Function> {
    macro_rules! look_up {
        ($changes:literal: $($name:ident)*) => {[$(Function {
            name: stringify!($name),
            changes: $changes,
            is_present: nvml.lib().$name.is_ok(),
        }),*]};
    }
    let reading = look_up!(false:
        nvmlInit_v2 nvmlShutdown nvmlSystemGetDriverVersion nvmlDeviceGetCount_v2
        nvmlDeviceGetHandleByIndex_v2 nvmlDeviceGetUUID nvmlDeviceGetName nvmlDeviceGetMemoryInfo_v2
        nvmlDeviceGetUtilizationRates nvmlDeviceGetComputeRunningProcesses_v3
        nvmlDeviceGetGraphicsRunningProcesses_v3 nvmlDeviceGetProcessUtilization
        nvmlDeviceGetP2PStatus nvmlDeviceGetTopologyCommonAncestor nvmlDeviceGetNumaNodeId
        nvmlDeviceGetGpuFabricInfoV nvmlDeviceGetFieldValues nvmlEventSetCreate
        nvmlDeviceRegisterEvents nvmlEventSetWait_v2 nvmlEventSetFree nvmlDeviceGetMigMode
        nvmlDeviceGetMaxMigDeviceCount nvmlDeviceGetMigDeviceHandleByIndex
        nvmlDeviceGetGpuInstanceId nvmlDeviceGetGpuInstanceProfileInfoV
        nvmlDeviceGetGpuInstancePossiblePlacements_v2 nvmlDeviceGetGpuInstances
        nvmlGpuInstanceGetInfo nvmlGpuInstanceGetComputeInstanceProfileInfo
        nvmlGpuInstanceGetComputeInstances nvmlGpmQueryDeviceSupport nvmlGpmSampleAlloc
        nvmlGpmMigSampleGet nvmlGpmMetricsGet nvmlGpmSampleFree
    );
    let changing = look_up!(true:
        nvmlDeviceSetMigMode nvmlDeviceCreateGpuInstanceWithPlacement
        nvmlGpuInstanceCreateComputeInstance nvmlComputeInstanceDestroy nvmlGpuInstanceDestroy
    );
    [&reading[..], &changing].concat()
}
