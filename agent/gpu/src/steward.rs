//! Feeds a driver's answers to the rules on health and slicing, and carries out what they decide.

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Poll, ready};
use std::time::Instant;

use berth_model::hardware::{Claim, DeviceId, Gpu, Part};
use berth_model::ids::ReplicaId;

use crate::demand::{Demand, Remedy, Stage};
use crate::ledger::Ledger;
use crate::occupancy::Holds;
use crate::quarantine::Cause;
use crate::roster::Roster;
use crate::setbacks::Setbacks;
use crate::slicing::Situation;
use crate::survey::{Card, Change, Outage, Refusal, Survey, Xid};
use crate::tally::Tally;
use crate::xid::{self, Class, XidRule};
use crate::{GpuSource, Readings, offer};

/// What the host's operator has decided.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub manage_mig: bool,
    pub xids: Vec<XidRule>,
}

type Save = Box<dyn FnMut(&Ledger) -> Result<(), String> + Send>;

pub struct Steward {
    source: Box<dyn GpuSource>,
    rules: Rules,
    ledger: Ledger,
    saved: Ledger,
    save: Save,
    roster: Roster,
    holds: Holds,
    setbacks: BTreeMap<DeviceId, Setbacks>,
    readings: Readings,
    remedies: Vec<(ReplicaId, Remedy)>,
}

impl Steward {
    /// `save` returns once the ledger would survive a power loss.
    pub fn new(
        source: impl GpuSource,
        rules: Rules,
        ledger: Ledger,
        save: impl FnMut(&Ledger) -> Result<(), String> + Send + 'static,
    ) -> Self {
        Self {
            source: Box::new(source),
            rules,
            roster: Roster::new(&ledger),
            saved: ledger.clone(),
            ledger,
            save: Box::new(save),
            holds: Holds::default(),
            setbacks: BTreeMap::new(),
            readings: Readings::default(),
            remedies: Vec::new(),
        }
    }

    /// One that changes nothing and keeps nothing.
    pub fn observing(source: impl GpuSource) -> Self {
        Self::new(source, Rules::default(), Ledger::default(), |_| Ok(()))
    }

    /// Surveys a host that has no replicas.
    pub fn read(&mut self) -> Readings {
        self.survey(&Demand::default(), Instant::now());
        self.sample()
    }

    /// The last survey, with fresh duty cycles.
    pub(crate) fn sample(&mut self) -> Readings {
        let mut readings = self.readings.clone();
        if !readings.usage.is_empty() {
            for (card, duty) in self.source.duties() {
                readings.usage.entry(card).and_modify(|usage| usage.duty = Some(duty));
            }
        }
        readings
    }

    pub(crate) fn take_remedies(&mut self) -> Vec<(ReplicaId, Remedy)> {
        std::mem::take(&mut self.remedies)
    }

    /// Returns the changes to [`apply`](Self::apply) before surveying again.
    pub(crate) fn survey(&mut self, demand: &Demand, now: Instant) -> Vec<(DeviceId, Change)> {
        let survey = match self.source.survey() {
            Ok(survey) => survey,
            Err(outage) => {
                let gpus = self.roster.gpus(&self.ledger);
                let mut readings = Readings { gpus, ..Readings::default() };
                // Otherwise it is an ordinary host without GPUs.
                if outage != Outage::NoDriver || !readings.gpus.is_empty() {
                    readings.fail_driver(outage.to_string());
                }
                self.publish(readings);
                return Vec::new();
            }
        };
        self.ledger.enter_boot(&survey.boot);
        self.obey_clearing(demand, &survey);
        let mut tally = Tally::default();
        for card in &survey.cards {
            self.read_back(card, demand, now);
            let situation = self.situation(card, demand, now);
            let mut gpu = offer::describe(card, situation.as_ref(), self.rules.manage_mig);
            tally.inspect(card, &mut gpu, demand, &mut self.holds, now);
            self.roster.update(gpu);
        }
        self.holds.retain(|device| tally.usage.contains_key(device));
        let driver_fault = self.roster.call_roll(&survey, &mut self.ledger);
        survey.xids.iter().for_each(|xid| self.answer_xid(xid, &survey, demand, &tally));
        if let Err(error) = self.keep_ledger() {
            tracing::error!("{error}");
        }

        self.publish(Readings {
            gpus: self.roster.gpus(&self.ledger),
            replicas: tally.replicas(),
            usage: tally.usage,
            strangers: tally.strangers,
            driver_fault,
        });
        let changes = survey.cards.iter().filter(|_| self.rules.manage_mig).filter_map(|card| {
            let gpu = self.gpu(&card.device.uuid)?;
            Some((gpu.uuid.clone(), self.situation(card, demand, now)?.next_change(gpu)?))
        });
        changes.collect()
    }

    pub(crate) fn apply(&mut self, card: &DeviceId, change: Change, now: Instant) {
        self.ledger.entry(card).intend(change);
        let outcome = self.keep_ledger().map_err(Refusal::Other);
        let outcome = outcome.and_then(|()| self.source.change(card, change));
        let setbacks = self.setbacks.entry(card.clone()).or_default();
        match &outcome {
            Ok(()) => tracing::info!("{card}: asked the driver to {change}"),
            Err(refusal) if setbacks.refusal_of(change) == Some(refusal) => {}
            Err(refusal) => tracing::warn!("{card}: cannot {change}: {refusal}"),
        }
        self.ledger.entry(card).conclude(change, outcome.is_ok());
        setbacks.note(change, outcome, now);
        // The next survey tries again, and reports a failure.
        let _ = self.keep_ledger();
    }

    /// The devices behind `claims`, as of the last survey.
    pub(crate) fn resolve(
        &self,
        claims: &[Claim],
        now: Instant,
    ) -> Poll<Result<Vec<DeviceId>, String>> {
        let mut devices = Vec::new();
        for claim in claims {
            let device = ready!(self.resolve_one(claim, now));
            devices.push(device.map_err(|why| format!("cannot use {claim}: {why}"))?);
        }
        Poll::Ready(Ok(devices))
    }

    fn resolve_one(&self, claim: &Claim, now: Instant) -> Poll<Result<DeviceId, String>> {
        let Some(gpu) = self.gpu(&claim.gpu) else {
            return Poll::Ready(Err("the driver lists no such card".into()));
        };
        let refusal = || {
            let Part::Slice(slice) = &claim.part else { return None };
            let place = self.ledger.cards.get(&gpu.uuid)?.place_of(slice)?;
            let steps = [Change::Create(place), Change::AddCompute(place)];
            self.setbacks.get(&gpu.uuid)?.explain(&steps, now)
        };
        match offer::resolve(gpu, &claim.part) {
            // Its last user may still be letting go.
            Poll::Ready(Ok(device)) if self.holds.is_held(&device) => Poll::Pending,
            Poll::Pending => refusal().map_or(Poll::Pending, |why| Poll::Ready(Err(why))),
            settled => settled,
        }
    }

    fn gpu(&self, uuid: &DeviceId) -> Option<&Gpu> {
        self.readings.gpus.iter().find(|gpu| gpu.uuid == *uuid)
    }

    fn situation<'a>(
        &'a self,
        card: &'a Card,
        demand: &'a Demand,
        now: Instant,
    ) -> Option<Situation<'a>> {
        let uuid = &card.device.uuid;
        let (entry, setbacks) = (self.ledger.cards.get(uuid)?, self.setbacks.get(uuid)?);
        Some(Situation { card, mig: card.mig.as_ref()?, entry, setbacks, demand, now })
    }

    fn obey_clearing(&mut self, demand: &Demand, survey: &Survey) {
        for (uuid, order) in &demand.cleared {
            let is_listed = survey.cards.iter().any(|card| card.device.uuid == *uuid);
            let was_taken_out = !is_listed && survey.unreadable.is_empty();
            if self.ledger.entry(uuid).obey_clearing(*order) && was_taken_out {
                self.roster.forget(uuid);
            }
        }
    }

    fn read_back(&mut self, card: &Card, demand: &Demand, now: Instant) {
        let uuid = &card.device.uuid;
        let entry = self.ledger.entry(uuid);
        entry.examine(card);
        let Some(mig) = &card.mig else { return };
        self.setbacks.entry(uuid.clone()).or_default().read_back(mig, now);
        let gone = entry.read_back(mig);
        let mut claimed = BTreeSet::new();
        for (id, stage, part) in demand.claims_on(uuid) {
            let Part::Slice(slice) = part else { continue };
            let Some(place) = entry.place_of(slice) else { continue };
            claimed.insert(place);
            if gone.contains(&place) && matches!(stage, Stage::Running { .. }) {
                self.remedies.push((id.clone(), Remedy::Relaunch));
            }
        }
        // What an earlier agent made and this one may not destroy passes to the operator.
        entry.slices.retain(|place, _| self.rules.manage_mig || claimed.contains(place));
    }

    fn answer_xid(&mut self, xid: &Xid, survey: &Survey, demand: &Demand, tally: &Tally) {
        let &Xid { ref card, code, instance } = xid;
        tracing::warn!("{card} reports XID {code}");
        let Some(gpu) = self.roster.get(card) else { return };
        let cause = match xid::classify(code, &self.rules.xids) {
            Class::Ignore => return,
            Class::Reset => Cause::ResetXid(code),
            Class::Hardware => Cause::HardwareXid(code),
            Class::Restart => {
                let Some(device) = survey.device_of(card, instance) else { return };
                // The event names no process. Among several, the culprit's probes will find it.
                if let [only] = &demand.occupants(gpu, device)[..]
                    && !tally.visited.contains(device)
                    && !self.remedies.iter().any(|(id, _)| id == only.id)
                {
                    let why = format!("{device} reported XID {code}");
                    self.remedies.push((only.id.clone(), Remedy::Restart(why)));
                }
                return;
            }
        };
        self.ledger.entry(card).condemn(&gpu.kind, cause);
    }

    fn keep_ledger(&mut self) -> Result<(), String> {
        if self.ledger != self.saved {
            (self.save)(&self.ledger)?;
            self.saved = self.ledger.clone();
        }
        Ok(())
    }

    fn publish(&mut self, readings: Readings) {
        for gpu in &readings.gpus {
            match (&gpu.fault, self.gpu(&gpu.uuid).and_then(|earlier| earlier.fault.as_ref())) {
                (Some(fault), earlier) if earlier != Some(fault) => {
                    tracing::warn!("{} takes no new replicas: {fault}", gpu.uuid)
                }
                (None, Some(_)) => tracing::info!("{} takes replicas again", gpu.uuid),
                _ => {}
            }
        }
        self.readings = readings;
    }
}
