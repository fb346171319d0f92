//! Which of the hosts that can take a replica should. Nothing here rules a host out.

use std::collections::BTreeMap;

use berth_model::hardware::Link;
use berth_model::ids::{Name, NodeId};
use berth_model::spec::{Spread, Template};
use berth_model::state::{Deployment, Host, Replica};
use berth_model::units::count_of;

use crate::fit::{Fit, Site};
use crate::{View, back_off};

/// Where a group of replicas is.
#[derive(Default)]
pub struct Census<'a> {
    pub by_zone: BTreeMap<&'a Name, usize>,
    pub by_host: BTreeMap<NodeId, usize>,
}

impl<'a> Census<'a> {
    pub fn of(view: View<'a>, replicas: &[&Replica]) -> Self {
        let mut census = Self::default();
        for replica in replicas {
            *census.by_zone.entry(view.state.zone_of(replica)).or_default() += 1;
            *census.by_host.entry(replica.host).or_default() += 1;
        }
        census
    }

    pub fn in_zone(&self, zone: &Name) -> usize {
        self.by_zone.get(zone).copied().unwrap_or(0)
    }
}

/// The part of a host's rank that is known before any device is chosen on it. Compared field by
/// field, and the lowest wins: a host that has not failed, then spread, then as few as possible.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier {
    setbacks: u32,
    siblings_in_zone: usize,
    holds_every_sibling: bool,
    idle: bool,
}

/// Every host, best tier first.
pub fn tiers<'a>(
    view: View<'a>,
    deployment: &'a Deployment,
    siblings: &Census,
) -> BTreeMap<Tier, Vec<(NodeId, &'a Host)>> {
    let setbacks: BTreeMap<_, _> = back_off::recent_setbacks(view, deployment).collect();
    let mut tiers = BTreeMap::<_, Vec<_>>::new();
    for (id, host) in &view.state.hosts {
        let tier = Tier {
            setbacks: setbacks.get(id).map_or(0, |setback| setback.count),
            siblings_in_zone: siblings.in_zone(&host.inventory.zone),
            holds_every_sibling: siblings.by_host.keys().eq([id]),
            idle: host.replicas.is_empty(),
        };
        tiers.entry(tier).or_default().push((*id, &**host));
    }
    tiers
}

/// Within a tier: as few cards as possible, then good links, a quick start and the tightest fit.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct HostRank<'a> {
    opens_card: bool,
    /// A replica without a GPU would take CPU and memory that free cards need.
    starves_cards: bool,
    worst_link: Option<Link>,
    downloads_needed: usize,
    wasted_slices: u32,
    switches_mode: bool,
    left_on_card: u32,
    unbooked_cards: usize,
    cpu_left: u64,
    memory_left: u64,
    name: &'a Name,
}

impl<'a> HostRank<'a> {
    pub fn of(
        view: View<'a>,
        template: &Template,
        id: NodeId,
        site: &Site,
        Fit { booking, quality }: &Fit,
    ) -> Self {
        let (host, Site { inventory, taken, .. }) = (&view.state.hosts[&id], site);
        let is_held =
            |download| view.host(id).is_some_and(|it| it.usage.downloads.contains(&download));
        let unbooked_cards = site.unbooked_cards();
        Self {
            opens_card: quality.opens_card,
            starves_cards: booking.claims.is_empty() && unbooked_cards > 0,
            worst_link: quality.worst_link,
            downloads_needed: template.model.downloads().filter(|it| !is_held(*it)).count(),
            wasted_slices: quality.wasted_slices,
            switches_mode: quality.switches_mode,
            left_on_card: quality.left_on_card,
            unbooked_cards,
            cpu_left: inventory.cpu.0 - taken.cpu.0 - booking.cpu.0,
            memory_left: inventory.memory.0 - taken.memory.0 - booking.memory.0,
            name: &host.name,
        }
    }

    /// Why the host of this rank won.
    pub fn reason(&self, tier: Tier, template: &Template, spread: Spread) -> String {
        let mut reason = String::from(match tier.idle {
            true => "the smallest idle host that fits",
            false => "the fullest host that fits",
        });
        let model = &template.model;
        if self.downloads_needed < model.downloads().count() {
            let extent = if self.downloads_needed > 0 { "part of " } else { "" };
            let what = match (&model.container, model.artifacts.is_empty()) {
                (Some(_), true) => "image",
                (Some(_), false) => "image and files",
                (None, _) => "files",
            };
            reason += &format!(" and already holds {extent}its {what}");
        }
        if self.worst_link == Some(Link::NvLink) {
            reason += ", on GPUs joined by NVLink";
        }
        if spread != Spread::None {
            let had = count_of(tier.siblings_in_zone, "replica");
            reason += &format!(", in a zone that had {had}, the fewest of those with room");
        }
        reason
    }
}
