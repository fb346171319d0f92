//! Raft tolerates a repeated message, except for the requests that followers pass to the leader:
//! a proposal would be appended twice, and a read could be confirmed by old heartbeats.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use raft::eraftpb::{Message, MessageType};

/// Far more than can overtake a message. A proposal counts only in one term, which has one leader
/// and ends when that restarts, so memory is enough.
const REMEMBERED: usize = 4096;

#[derive(Default)]
pub(super) struct Forwarded {
    proposals: Recent,
    /// Kept apart, since reads are far more frequent.
    reads: Recent,
}

impl Forwarded {
    pub fn is_repeat(&mut self, message: &Message) -> bool {
        match (message.msg_type, message.entries.as_slice()) {
            (MessageType::MsgPropose, [entry]) => self.proposals.is_repeat(&entry.context),
            (MessageType::MsgReadIndex, [entry]) => self.reads.is_repeat(&entry.data),
            _ => false,
        }
    }
}

#[derive(Default)]
struct Recent {
    tags: BTreeSet<Bytes>,
    oldest_first: VecDeque<Bytes>,
}

impl Recent {
    fn is_repeat(&mut self, tag: &[u8]) -> bool {
        // Copied, so that it does not keep its whole message alive.
        let tag = Bytes::copy_from_slice(tag);
        if !self.tags.insert(tag.clone()) {
            return true;
        }
        self.oldest_first.push_back(tag);
        if self.oldest_first.len() > REMEMBERED
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.tags.remove(&oldest);
        }
        false
    }
}
