//! Which scheduler enters or leaves the Raft group next, and which gets a vote.

use berth_model::ids::NodeId;
use raft::eraftpb::{ConfChange, ConfChangeType};

use super::Image;

/// Newcomers first learn. They vote in pairs, since an even group survives no more losses than
/// the odd one below it, and has one more member that can fail.
pub(super) fn next_change(
    image: &Image,
    leader: u64,
    caught_up: impl Fn(u64) -> bool,
) -> Option<ConfChange> {
    let change =
        |change_type, node_id| ConfChange { change_type, node_id, ..ConfChange::default() };
    let belongs = |id: u64| image.state.schedulers.contains_key(&NodeId(id));
    // A leader that has been removed hands over, and its successor lets it go.
    if let Some(gone) = image.members_iter().find(|id| !belongs(*id) && *id != leader) {
        return Some(change(ConfChangeType::RemoveNode, gone));
    }
    let mut joined = image.state.schedulers.keys().map(|id| id.0);
    if let Some(new) = joined.find(|id| image.members_iter().all(|member| member != *id)) {
        return Some(change(ConfChangeType::AddLearnerNode, new));
    }
    let ready: Vec<_> = image.learners.iter().copied().filter(|id| caught_up(*id)).collect();
    let needed = if belongs(leader) { 1 + image.voters.len() % 2 } else { 1 };
    (ready.len() >= needed).then(|| change(ConfChangeType::AddNode, ready[0]))
}
