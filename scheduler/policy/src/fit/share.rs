//! Choosing a card for a share.

use std::collections::BTreeMap;

use berth_model::hardware::{DeviceId, IDLE_CARD_USE, Part, Share};
use berth_model::ids::NodeId;
use berth_model::units::Memory;

use super::{Card, Choice, Quality, whole};
use crate::View;

/// The fullest card that has room, both as booked and in the memory that is really free.
pub(super) fn choose(
    cards: &[Card],
    share: Share,
    in_demand: &BTreeMap<&DeviceId, Memory>,
) -> Option<Choice> {
    let part = Part::Share(share);
    let fits = |card: &&Card| {
        let demand = in_demand.get(&card.gpu.uuid).map_or(0, |memory| memory.0);
        card.has_room(&part)
            && card.gpu.memory.is_none_or(|all| share.of(all).0 <= all.0.saturating_sub(demand))
    };
    let left = |card: &Card| Share::left_by(&card.held).0;
    let shared = cards.iter().filter(|card| !card.held.is_empty());
    let card = shared.filter(fits).min_by_key(|card| left(card)).or_else(|| {
        let idle = whole::most_dispensable_first(cards).into_iter();
        idle.filter(fits).min_by_key(|card| card.gpu.mig.is_some())
    })?;
    let quality = Quality {
        opens_card: card.held.is_empty(),
        switches_mode: card.gpu.mig.is_some(),
        left_on_card: left(card) - share.0,
        ..Quality::default()
    };
    Some(Choice { claims: vec![card.claim(part)], quality })
}

/// By card, the memory that a new share cannot count on: what each share has booked or uses,
/// whichever is more, or else all that the card says is in use.
pub fn memory_in_demand<'a>(view: View<'a>, id: NodeId) -> BTreeMap<&'a DeviceId, Memory> {
    let host = &view.state.hosts[&id];
    let mut demand = BTreeMap::<_, Memory>::new();
    for replica in host.replicas.iter().map(|id| &view.state.replicas[id]) {
        let used = view.report(replica).and_then(|report| report.usage.gpu_memory);
        for claim in &replica.booking.claims {
            let card = host.inventory.gpu(&claim.gpu).and_then(|gpu| gpu.memory);
            if let (Part::Share(share), Some(card)) = (&claim.part, card) {
                let sum = demand.entry(&claim.gpu).or_default();
                sum.0 = sum.0.saturating_add(share.of(card).max(used.unwrap_or_default()).0);
            }
        }
    }
    for (uuid, device) in view.host(id).into_iter().flat_map(|report| &report.usage.devices) {
        let used = device.memory.map_or(0, |used| used.0.saturating_sub(IDLE_CARD_USE.0));
        let sum = demand.entry(uuid).or_default();
        sum.0 = sum.0.max(used);
    }
    demand
}
