//! Choosing whole cards.

use berth_model::hardware::Claim;

use super::topology::{Tally, Topology};
use super::{Card, Choice, Quality};

/// The lowest wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SetRank {
    distance: Tally,
    in_mig_mode: usize,
    idle_of_its_type: usize,
    severed: Tally,
}

/// The best-connected idle cards, all of one type.
pub(super) fn choose(cards: &[Card], count: usize) -> Option<Choice> {
    let mut idle: Vec<_> = cards.iter().filter(|it| it.is_idle()).map(|it| it.gpu).collect();
    idle.sort_by_key(|gpu| (&gpu.kind, gpu.mig.is_some()));
    let best_of_each_type = idle.chunk_by(|a, b| a.kind == b.kind).filter_map(|group| {
        let topology = Topology::of(group);
        let ranked = topology.sets(count).into_iter().map(|set| {
            let rank = SetRank {
                distance: topology.distance(&set),
                in_mig_mode: set.iter().filter(|card| group[**card].mig.is_some()).count(),
                idle_of_its_type: group.len(),
                severed: topology.severed(&set),
            };
            (rank, set)
        });
        let (rank, set) = ranked.min()?;
        let quality = Quality {
            worst_link: topology.worst_link(&set),
            switches_mode: rank.in_mig_mode > 0,
            ..Quality::default()
        };
        let claims = set.iter().map(|card| Claim::whole(group[*card].uuid.clone())).collect();
        Some((rank, Choice { claims, quality }))
    });
    best_of_each_type.min_by(|a, b| a.0.cmp(&b.0)).map(|(_, choice)| choice)
}

/// The idle cards, starting with the one that a replica of several cards would miss least.
pub(super) fn most_dispensable_first<'a>(cards: &'a [Card<'a>]) -> Vec<&'a Card<'a>> {
    let idle: Vec<_> = cards.iter().filter(|card| card.is_idle()).collect();
    let topology = Topology::of(&idle.iter().map(|card| card.gpu).collect::<Vec<_>>());
    let mut order: Vec<_> = (0..idle.len()).collect();
    order.sort_by_cached_key(|card| topology.severed(&[*card]));
    order.into_iter().map(|card| idle[card]).collect()
}
