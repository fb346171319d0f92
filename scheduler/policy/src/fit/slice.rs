//! Choosing a MIG partition, or the position for a new one.

use std::cmp::Reverse;

use berth_model::hardware::{Geometry, MigProfile, Part, Share, Slice};

use super::{Card, Choice, Quality, whole};

/// The lowest wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PositionRank {
    wasted_slices: u32,
    /// The compute slices of each partition that can no longer be made, largest first.
    ruled_out: Vec<u32>,
    usable_after: u32,
}

/// One that the operator made, else a position on a card that is partly used, else on an idle one.
pub(super) fn choose(cards: &[Card], profile: &MigProfile) -> Option<Choice> {
    let on_used_card = || {
        let used = cards.iter().filter(|card| !card.is_idle());
        used.filter_map(|card| best_position(card, profile)).min_by(|a, b| a.0.cmp(&b.0))
    };
    let on_idle_card = || {
        let mut idle = whole::most_dispensable_first(cards);
        idle.sort_by_key(|card| card.gpu.mig.is_none());
        idle.into_iter().find_map(|card| best_position(card, profile))
    };
    free_partition(cards, profile).or_else(|| Some(on_used_card().or_else(on_idle_card)?.1))
}

fn free_partition(cards: &[Card], profile: &MigProfile) -> Option<Choice> {
    let free = cards.iter().flat_map(|card| {
        let alike = card.gpu.partitions().iter().filter(|it| it.profile == *profile);
        let parts = alike.map(|partition| Part::Partition(partition.uuid.clone()));
        parts.filter(|part| card.has_room(part)).map(move |part| (card, part))
    });
    let (card, part) = free.min_by_key(|(card, _)| Reverse(card.held.len()))?;
    Some(Choice { claims: vec![card.claim(part)], quality: Quality::default() })
}

fn best_position(card: &Card, profile: &MigProfile) -> Option<(PositionRank, Choice)> {
    let geometry = card.gpu.geometry()?;
    let is_open = |slice: &Slice| card.has_room(&Part::Slice(slice.clone()));
    // Most cards of a busy fleet are full, so that is found out first.
    geometry.slices().find(|slice| slice.profile == *profile && is_open(slice))?;
    let open: Vec<_> = geometry.slices().filter(is_open).collect();
    let usable_before = usable_slices(geometry, &open.iter().collect::<Vec<_>>());
    let ranked = open.iter().filter(|slice| slice.profile == *profile).map(|slice| {
        let (lost, kept): (Vec<_>, Vec<_>) = open.iter().partition(|it| it.overlaps(slice.span()));
        let mut ruled_out: Vec<_> = lost.iter().map(|it| it.profile.compute_slices()).collect();
        ruled_out.sort_by_key(|slices| Reverse(*slices));
        let usable_after = usable_slices(geometry, &kept);
        let wasted_slices = usable_before.saturating_sub(usable_after + profile.compute_slices());
        (PositionRank { wasted_slices, ruled_out, usable_after }, slice)
    });
    let (rank, slice) = ranked.min()?;
    let quality = Quality {
        opens_card: card.is_idle(),
        switches_mode: card.gpu.mig.is_none(),
        wasted_slices: rank.wasted_slices,
        left_on_card: rank.usable_after * Share::WHOLE.0 / geometry.compute_slices.max(1),
        ..Quality::default()
    };
    Some((rank, Choice { claims: vec![card.claim(Part::Slice(slice.clone()))], quality }))
}

/// The most compute slices that any one profile could still put to use. The smallest reaches all
/// that are not wasted.
fn usable_slices(geometry: &Geometry, open: &[&Slice]) -> u32 {
    let by_profile = geometry.shapes.iter().map(|shape| {
        let positions = open.iter().filter(|slice| slice.profile == shape.profile).count() as u32;
        positions.min(shape.most) * shape.profile.compute_slices()
    });
    by_profile.max().unwrap_or(0)
}
