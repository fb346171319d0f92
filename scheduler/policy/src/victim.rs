//! Which replica goes when there are too many.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use berth_model::hardware::{Claim, DeviceId, Gpu, Part, Slice};
use berth_model::ids::{NodeId, ReplicaId};
use berth_model::spec::Spread;
use berth_model::state::{Replica, Stage};
use berth_model::units::{Amount, Timestamp};

use crate::View;
use crate::ranking::Census;

/// The lowest goes first: one that serves nothing, then by spread, then by emptying a host, then
/// by emptying a card, then the least busy.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct VictimRank<'a> {
    ready: bool,
    /// Of those that are starting, the one that has come furthest stays.
    starting_since: Option<Reverse<Timestamp>>,
    siblings_in_zone: Reverse<usize>,
    leaves_all_on_one_host: bool,
    stops_to_empty_host: Stops,
    card: CardRank,
    strangers_on_host: usize,
    siblings_on_host: usize,
    running: Option<Amount>,
    created: Reverse<Timestamp>,
    id: &'a ReplicaId,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stops {
    Few(usize),
    /// Others' replicas keep it in use.
    Never,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CardRank {
    stops_to_empty: Stops,
    /// The compute slices of the largest partition that this round of stops would make room for.
    frees_now: Reverse<u32>,
    /// The same for each partition that later rounds could, largest first.
    frees_later: Reverse<Vec<u32>>,
}

/// The parts of one card that are not stopping.
#[derive(Default)]
struct Tenants<'a> {
    candidates: Vec<&'a Part>,
    staying: Vec<&'a Part>,
}

/// Which of `candidates` to stop, given all of the deployment's `live` replicas, of which `excess`
/// are to go.
pub fn choose<'a>(
    view: View,
    spread: Spread,
    candidates: &[&'a Replica],
    live: &[&Replica],
    excess: usize,
) -> Option<&'a Replica> {
    let census = Census::of(view, live);
    let spreads = spread != Spread::None;
    let is_candidate: BTreeSet<_> = candidates.iter().map(|it| &it.id).collect();
    let mut on_host = BTreeMap::<NodeId, usize>::new();
    let mut on_card = BTreeMap::<(NodeId, &DeviceId), Tenants>::new();
    let neighbours = census.by_host.keys().flat_map(|host| &view.state.hosts[host].replicas);
    for replica in neighbours.map(|id| &view.state.replicas[id]).filter(|it| !it.is_stopping()) {
        *on_host.entry(replica.host).or_default() += 1;
        for Claim { gpu, part } in &replica.booking.claims {
            let Tenants { candidates, staying } = on_card.entry((replica.host, gpu)).or_default();
            if is_candidate.contains(&replica.id) { candidates } else { staying }.push(part);
        }
    }
    candidates.iter().copied().min_by_key(|replica| {
        let siblings_on_host = census.by_host[&replica.host];
        let strangers_on_host = on_host[&replica.host] - siblings_on_host;
        let zone = view.state.zone_of(replica);
        let card = replica.booking.claims.first().and_then(|claim| {
            let gpu = view.state.hosts[&replica.host].inventory.gpu(&claim.gpu)?;
            Some(on_card[&(replica.host, &claim.gpu)].rank(gpu, &claim.part, excess))
        });
        VictimRank {
            ready: view.is_ready(replica),
            starting_since: is_loading(view, replica).then_some(Reverse(replica.created)),
            siblings_in_zone: Reverse(if spreads { census.in_zone(zone) } else { 0 }),
            leaves_all_on_one_host: spreads
                && live.len() > 2
                && census.by_host.len() == 2
                && siblings_on_host == 1,
            stops_to_empty_host: Stops::unless(strangers_on_host > 0, siblings_on_host),
            card: card.unwrap_or_else(|| CardRank::without_slices(Stops::Few(0))),
            strangers_on_host,
            siblings_on_host,
            running: view.usage(replica).and_then(|usage| usage.running),
            created: Reverse(replica.created),
            id: &replica.id,
        }
    })
}

/// One that keeps failing has not come far, however old it is.
fn is_loading(view: View, replica: &Replica) -> bool {
    replica.stage == Stage::Starting && view.report(replica).is_none_or(|it| it.life.restarts == 0)
}

impl Stops {
    fn unless(others_stay: bool, stops: usize) -> Self {
        if others_stay { Self::Never } else { Self::Few(stops) }
    }
}

impl CardRank {
    fn without_slices(stops_to_empty: Stops) -> Self {
        Self { stops_to_empty, frees_now: Reverse(0), frees_later: Reverse(Vec::new()) }
    }
}

impl Tenants<'_> {
    fn rank(&self, gpu: &Gpu, leaving: &Part, excess: usize) -> CardRank {
        let others_stay = !self.staying.is_empty() || gpu.lasting_partitions().next().is_some();
        let stops_to_empty = Stops::unless(others_stay, self.candidates.len());
        let (Part::Slice(leaving), Some(geometry)) = (leaving, gpu.geometry()) else {
            return CardRank::without_slices(stops_to_empty);
        };
        let blocks: Vec<_> = (geometry.slices())
            .filter(|block| block.overlaps(leaving.span()))
            .filter(|block| gpu.has_room(&Part::Slice(block.clone()), &self.staying))
            .collect();
        let stops_to_free = |block: &Slice| {
            let is_inside =
                |part: &&&Part| matches!(part, Part::Slice(it) if it.overlaps(block.span()));
            self.candidates.iter().filter(is_inside).count()
        };
        let size = |block: &Slice| block.profile.compute_slices();
        let now = blocks.iter().filter(|block| stops_to_free(block) <= excess).map(size).max();
        let mut later: Vec<_> = blocks.iter().map(size).collect();
        later.sort_by_key(|size| Reverse(*size));
        CardRank {
            stops_to_empty,
            frees_now: Reverse(now.unwrap_or(0)),
            frees_later: Reverse(later),
        }
    }
}
