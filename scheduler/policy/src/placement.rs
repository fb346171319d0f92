//! Which host gets a new replica: the best-ranked of those that pass every hard constraint.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::hardware::Booking;
use berth_model::ids::{Key, NodeId};
use berth_model::limits::MAX_REPLICAS_PER_HOST;
use berth_model::spec::{GpuAmount, GpuRequest, Resources, Spread, Template};
use berth_model::state::{Deployment, Holding, Host, HostMode, Quota, Replica};
use berth_model::units::count_of;

use crate::fit::{self, Fit, Misfit, Refusal, Site};
use crate::ranking::{self, Census, HostRank};
use crate::{View, back_off, offer};

pub struct Placement {
    pub host: NodeId,
    pub booking: Booking,
    pub reason: String,
}

pub struct NoRoom {
    pub reason: String,
    /// A host was passed over for a setback.
    pub backing_off: bool,
    /// The limit that kept it off a host with room.
    pub quota: Option<String>,
}

/// The hard constraints on a deployment's next replica.
struct Constraints<'a> {
    view: View<'a>,
    deployment: &'a Deployment,
    template: &'a Template,
    siblings: &'a Census<'a>,
    /// The most siblings that its zone may have already.
    zone_limit: Option<usize>,
    quota: Option<(&'a Quota, Holding)>,
}

impl<'a> Constraints<'a> {
    fn admit(&self, id: NodeId, host: &'a Host) -> Result<(Site<'a>, Fit), Refusal> {
        self.view.host(id).filter(|_| !host.lost).ok_or(Misfit::Silent)?;
        if host.mode != HostMode::Open {
            return Err(Misfit::Cordoned.into());
        }
        if let Some(setback) = back_off::barring(self.view, self.deployment, id) {
            let is_own = self.deployment.setbacks.on(id).is_some();
            return Err(Refusal {
                misfit: Misfit::BackingOff,
                detail: is_own.then(|| setback.cause.clone()),
            });
        }
        let mut site = Site::new(&host.inventory, &host.booked);
        if wants_share(self.template) {
            site.memory_in_demand = fit::memory_in_demand(self.view, id);
        }
        let fit = site.book(self.template)?;
        if host.replicas.len() >= MAX_REPLICAS_PER_HOST.min(host.inventory.ports.into()) {
            return Err(Misfit::TooManyReplicas.into());
        }
        if self.zone_limit.is_some_and(|limit| self.siblings.in_zone(&host.inventory.zone) > limit)
        {
            return Err(Misfit::Uneven.into());
        }
        if let Some((quota, held)) = &self.quota
            && let after =
                held.clone().with(&self.template.resources, &fit.booking, &host.inventory)
            && let Some(limit) = quota.passed_by(held, &after)
        {
            return Err(Refusal::quoting(Misfit::Quota, limit));
        }
        Ok((site, fit))
    }
}

pub fn wants_share(template: &Template) -> bool {
    matches!(template.resources.gpu, Some(GpuRequest { amount: GpuAmount::Share(_), .. }))
}

/// Finds the best host for one more replica beside `siblings`, or says why there is none.
pub fn place(
    view: View,
    key: &Key,
    deployment: &Deployment,
    siblings: &[&Replica],
) -> Result<Placement, NoRoom> {
    if view.awaits_hosts() {
        let reason = "the scheduler has just started, and is waiting for hosts to report".into();
        return Err(NoRoom { reason, backing_off: false, quota: None });
    }
    let template = view.state.template(deployment.version.template);
    let spread = deployment.version.settings.spread;
    let siblings =
        &if spread == Spread::None { Census::default() } else { Census::of(view, siblings) };
    let zone_limit = (spread == Spread::Strict).then(|| emptiest_zone(view, template, siblings));
    let quota =
        view.state.quotas.get(&key.project).map(|it| (it, view.state.holding(&key.project)));
    let constraints = Constraints { view, deployment, template, siblings, zone_limit, quota };
    let mut refusals = Refusals::default();
    for (tier, hosts) in ranking::tiers(view, deployment, siblings) {
        let candidates = hosts.into_iter().filter_map(|(id, host)| {
            let (site, fit) =
                constraints.admit(id, host).map_err(|why| refusals.add(host, why)).ok()?;
            Some((HostRank::of(view, template, id, &site, &fit), id, fit.booking))
        });
        if let Some((rank, host, booking)) = candidates.min_by(|a, b| a.0.cmp(&b.0)) {
            return Ok(Placement { host, booking, reason: rank.reason(tier, template, spread) });
        }
    }
    let limit = refusals.0.remove(&Misfit::Quota).and_then(|(_, limit)| limit);
    let quota = limit.map(|limit| format!("project {} has a quota of {limit}", key.project));
    Err(NoRoom {
        reason: match &quota {
            Some(quota) => format!("{quota}, which one more replica would pass"),
            None => refusals.explain(view, &template.resources),
        },
        quota,
        backing_off: refusals.0.contains_key(&Misfit::BackingOff),
    })
}

/// The fewest siblings in any zone that has the right hardware, whether or not it is free.
fn emptiest_zone(view: View, template: &Template, siblings: &Census) -> usize {
    let open = view.state.hosts.values().filter(|host| host.mode == HostMode::Open);
    let (inventories, nothing) = (open.map(|host| &host.inventory), Booking::default());
    let mut capable = BTreeSet::new();
    for host in inventories {
        if !capable.contains(&host.zone) && Site::new(host, &nothing).book(template).is_ok() {
            capable.insert(&host.zone);
        }
    }
    capable.into_iter().map(|zone| siblings.in_zone(zone)).min().unwrap_or(0)
}

/// How many hosts had each misfit, and what the first of them said.
#[derive(Default)]
struct Refusals(BTreeMap<Misfit, (usize, Option<String>)>);

impl Refusals {
    fn add(&mut self, host: &Host, Refusal { misfit, detail }: Refusal) {
        let detail = match misfit {
            Misfit::Quota => detail,
            _ => detail.map(|detail| format!("{}: {detail}", host.name)),
        };
        self.0.entry(misfit).or_insert((0, detail)).0 += 1;
    }

    fn explain(&self, view: View, wanted: &Resources) -> String {
        let needs = fit::describe(wanted);
        if self.0.is_empty() {
            return format!("needs {needs}, and no host has joined");
        }
        let counts = self.0.iter().map(|(misfit, (hosts, quote))| {
            let quote = quote.as_ref().map_or(String::new(), |quote| format!(" ({quote})"));
            format!("{} {misfit}{quote}", count_of(*hosts, "host"))
        });
        let mut reason = format!("needs {needs}; found {}", counts.collect::<Vec<_>>().join(", "));
        if !self.0.is_empty()
            && self.0.keys().all(|it| matches!(it, Misfit::NoSuchGpu | Misfit::TooFewGpus))
        {
            reason += &format!("; the fleet has {}", offer::summary(view.state));
        }
        reason
    }
}
