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
use crate::stalls::Stalls;
use crate::survey::{Alarms, Card, Change, Outage, Refusal, Survey, Xid};
use crate::tally::Tally;
use crate::visits::Visits;
use crate::xid::{self, Class, XidRule};
use crate::{GpuSource, Readings, offer};

const IF_TAKEN_OUT: &str = "if this host no longer has GPUs, drain it, delete the file `gpus` in \
     the agent's data directory, and restart the agent";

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
    visits: Visits,
    stalls: Stalls,
    /// As of the last survey, and so from before any XID that the next one reads.
    servers: BTreeMap<ReplicaId, u32>,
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
            visits: Visits::default(),
            stalls: Stalls::default(),
            servers: BTreeMap::new(),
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
        let servers = std::mem::replace(&mut self.servers, demand.servers());
        let survey = match self.ask(demand, now) {
            Ok(survey) => survey,
            Err(outage) => {
                self.publish_outage(&outage, demand);
                return Vec::new();
            }
        };
        let mut tally = Tally::default();
        for card in &survey.cards {
            self.read_back(card, demand, now);
            let situation = self.situation(card, demand, now);
            let mut gpu = offer::describe(card, situation.as_ref(), self.rules.manage_mig);
            tally.inspect(card, &mut gpu, demand, &mut self.holds, &mut self.visits, now);
            self.roster.update(gpu);
        }
        self.holds.retain(|device| tally.usage.contains_key(device));
        let driver_fault = self.roster.call_roll(&survey, &mut self.ledger, now);
        for xid in &survey.xids {
            self.condemn_for(xid);
            self.restart_for(xid, &survey, demand, &servers);
        }
        self.visits.expire(now);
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

    /// Alarms come first, since they tell which cards would keep the survey waiting.
    fn ask(&mut self, demand: &Demand, now: Instant) -> Result<Survey, Outage> {
        let Alarms { xids, slow } = self.source.alarms();
        slow.into_iter().for_each(|card| self.stalls.note(card, now));
        xids.iter().for_each(|xid| self.condemn_for(xid));
        let mut all_xids = xids;
        loop {
            let avoided = self.cards_to_avoid(now);
            self.source.avoid(avoided.clone());
            let mut survey = self.source.survey()?;
            all_xids.append(&mut survey.xids);
            self.ledger.enter_boot(&survey.boot);
            self.obey_clearing(demand, &survey);
            // Otherwise a reboot or an operator has just freed a card that was skipped.
            if self.cards_to_avoid(now) == avoided {
                all_xids
                    .iter()
                    .for_each(|it| tracing::warn!("{} reports XID {}", it.card, it.code));
                return Ok(Survey { xids: all_xids, ..survey });
            }
        }
    }

    fn cards_to_avoid(&self, now: Instant) -> BTreeSet<DeviceId> {
        let condemned = self.ledger.cards.iter().filter_map(|(card, entry)| {
            let code = entry.quarantine.as_ref()?.xid()?;
            (xid::stalls_calls(code) || self.stalls.has_stalled(card)).then_some(card)
        });
        condemned.chain(self.stalls.resting(now)).cloned().collect()
    }

    fn publish_outage(&mut self, outage: &Outage, demand: &Demand) {
        let mut readings = Readings { gpus: self.roster.gpus(&self.ledger), ..Readings::default() };
        if *outage != Outage::NoDriver || !readings.gpus.is_empty() {
            readings.fail_driver(outage.to_string());
        } else if !self.ledger.cards.is_empty() || !demand.tenants.is_empty() {
            // It had cards before this agent started, so it is no ordinary CPU host.
            readings.fail_driver(format!("{outage}; {IF_TAKEN_OUT}"));
        }
        // An XID may have come just before. The next survey reports a failure.
        let _ = self.keep_ledger();
        self.publish(readings);
    }

    pub(crate) fn apply(&mut self, card: &DeviceId, change: Change, now: Instant) {
        let was_on = self.gpu(card).is_some_and(|gpu| gpu.mig.is_some());
        self.ledger.entry(card).intend(change);
        let outcome = self.keep_ledger().map_err(Refusal::Other);
        let outcome = outcome.and_then(|()| self.source.change(card, change));
        let setbacks = self.setbacks.entry(card.clone()).or_default();
        match &outcome {
            Ok(()) => tracing::info!("{card}: asked the driver to {change}"),
            Err(refusal) if setbacks.refusal_of(change) == Some(refusal) => {}
            Err(refusal) => tracing::warn!("{card}: cannot {change}: {refusal}"),
        }
        self.ledger.entry(card).conclude(change, outcome.is_ok(), was_on);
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
            let setbacks = self.setbacks.get(&gpu.uuid)?;
            let Part::Slice(slice) = &claim.part else {
                return setbacks.explain(&[Change::SetMode(false)], now);
            };
            let place = self.ledger.cards.get(&gpu.uuid)?.place_of(slice)?;
            setbacks.explain(&[Change::Create(place), Change::AddCompute(place)], now)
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
            if !self.ledger.entry(uuid).obey_clearing(*order) {
                continue;
            }
            self.stalls.forgive(uuid);
            let is_listed = survey.skipped.contains(uuid)
                || survey.cards.iter().any(|card| card.device.uuid == *uuid);
            // It was taken out. Cards that are denied to the agent may be so for good.
            if !is_listed && survey.unreadable.iter().all(|why| *why == Refusal::NoPermission) {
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

    fn condemn_for(&mut self, &Xid { ref card, code, .. }: &Xid) {
        let cause = match xid::classify(code, &self.rules.xids) {
            Class::Ignore | Class::Restart => return,
            Class::Reset => Cause::ResetXid(code),
            Class::Hardware => Cause::HardwareXid(code),
        };
        if let Some(gpu) = self.roster.get(card) {
            self.ledger.entry(card).condemn(&gpu.kind, cause);
        }
    }

    /// The event names no process. Where it could be another's, the culprit's probes will find it.
    fn restart_for(
        &mut self,
        &Xid { ref card, code, instance }: &Xid,
        survey: &Survey,
        demand: &Demand,
        servers: &BTreeMap<ReplicaId, u32>,
    ) {
        if xid::classify(code, &self.rules.xids) == Class::Restart
            && let Some(gpu) = self.roster.get(card)
            && let Some(device) = survey.device_of(card, instance)
            && let [only] = &demand.occupants(gpu, device)[..]
            && let Some(&server) = servers.get(only.id)
            && !self.visits.was_visited(device)
            && !self.remedies.iter().any(|(id, _)| id == only.id)
        {
            let reason = format!("{device} reported XID {code}");
            self.remedies.push((only.id.clone(), Remedy::Restart { server, reason }));
        }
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
