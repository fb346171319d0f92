//! Finds the driver's cards, without calling on those that would keep the others waiting.

use std::collections::BTreeSet;
use std::time::Instant;

use berth_model::hardware::DeviceId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device as Handle, Nvml};

use super::check::Event;
use super::convert;
use super::query::uuid;
use super::trace::{tell, traced, until};
use crate::samples::HUNG_AFTER;
use crate::stalls::LONGEST_REST;
use crate::survey::Refusal;

#[derive(Default)]
pub struct Directory {
    /// By index. Used only to skip a card, since even looking one up can stall.
    slots: Vec<Slot>,
    pub avoided: BTreeSet<DeviceId>,
    pub slow: BTreeSet<DeviceId>,
}

#[derive(Clone)]
enum Slot {
    Unknown,
    Held(DeviceId),
    /// By a card that has never given its UUID, at this time.
    Stalled(Instant),
}

pub struct Found<'a> {
    pub index: u32,
    pub uuid: DeviceId,
    pub handle: Handle<'a>,
}

#[derive(Default)]
pub struct Listing<'a> {
    pub found: Vec<Found<'a>>,
    pub skipped: Vec<DeviceId>,
    pub unreadable: Vec<Refusal>,
}

impl Directory {
    pub fn list<'a>(&mut self, nvml: &'a Nvml) -> Result<Listing<'a>, NvmlError> {
        tell(|| Event::Subject(None));
        let count = traced("nvmlDeviceGetCount_v2", || nvml.device_count())?;
        if self.slots.len() != count as usize {
            self.slots = vec![Slot::Unknown; count as usize];
        }
        let mut listing = Listing::default();
        for index in 0..count {
            let answer = self.look_up(nvml, index);
            match (&self.slots[index as usize], answer) {
                (Slot::Held(uuid), _) if self.skips(uuid) => listing.skipped.push(uuid.clone()),
                (_, Ok(found)) => listing.found.push(found),
                (_, Err(error)) => listing.unreadable.push(convert::refusal(error)),
            }
        }
        Ok(listing)
    }

    pub fn find<'a>(&mut self, nvml: &'a Nvml, card: &DeviceId) -> Result<Handle<'a>, NvmlError> {
        let found = self.list(nvml)?.found.into_iter().find(|it| it.uuid == *card);
        Ok(found.ok_or(NvmlError::GpuLost)?.handle)
    }

    /// None if the card is slow, in which case the calls after the slow one are not made.
    pub fn ask<T>(&mut self, card: &DeviceId, questions: impl FnOnce() -> T) -> Option<T> {
        tell(|| Event::Subject(Some(card.clone())));
        let deadline = Instant::now() + HUNG_AFTER;
        let answer = until(deadline, questions);
        if Instant::now() >= deadline {
            self.slow.insert(card.clone());
            return None;
        }
        Some(answer)
    }

    fn skips(&self, card: &DeviceId) -> bool {
        self.avoided.contains(card) || self.slow.contains(card)
    }

    fn look_up<'a>(&mut self, nvml: &'a Nvml, index: u32) -> Result<Found<'a>, NvmlError> {
        match &self.slots[index as usize] {
            Slot::Held(uuid) if self.skips(uuid) => return Err(NvmlError::Timeout),
            Slot::Stalled(at) if at.elapsed() < LONGEST_REST => return Err(NvmlError::Timeout),
            _ => {}
        }
        let started = Instant::now();
        let found = handle(nvml, index)
            .and_then(|handle| Ok(Found { index, uuid: uuid(&handle)?, handle }));
        let slot = &mut self.slots[index as usize];
        if let Ok(found) = &found {
            *slot = Slot::Held(found.uuid.clone());
        }
        if started.elapsed() >= HUNG_AFTER {
            match slot {
                Slot::Held(uuid) => drop(self.slow.insert(uuid.clone())),
                _ => *slot = Slot::Stalled(Instant::now()),
            }
        }
        found
    }
}

pub fn handle(nvml: &Nvml, index: u32) -> Result<Handle<'_>, NvmlError> {
    traced("nvmlDeviceGetHandleByIndex_v2", || nvml.device_by_index(index))
}
