//! Which scheduler enters the Raft group next, and which gets a vote.

use raft::eraftpb::{ConfChange, ConfChangeType};

use super::Image;

/// Newcomers first learn. They vote in pairs, since an even group survives no more losses than
/// the odd one below it, and has one more member that can fail.
pub(super) fn next_change(image: &Image, caught_up: impl Fn(u64) -> bool) -> Option<ConfChange> {
    let change =
        |change_type, node_id| ConfChange { change_type, node_id, ..ConfChange::default() };
    let mut joined = image.state.schedulers.keys().map(|id| id.0);
    if let Some(new) = joined.find(|id| !image.voters.contains(id) && !image.learners.contains(id))
    {
        return Some(change(ConfChangeType::AddLearnerNode, new));
    }
    let ready: Vec<_> = image.learners.iter().copied().filter(|id| caught_up(*id)).collect();
    let needed = 1 + image.voters.len() % 2;
    (ready.len() >= needed).then(|| change(ConfChangeType::AddNode, ready[0]))
}
