//! Which entries must go so that another fits.

use std::time::Duration;

use berth_model::units::{Memory, Timestamp};

/// Bounds the index, and the time that it takes to load.
pub const MAX_ENTRIES: usize = 1000;
const PARTIALS_KEPT: Duration = Duration::from_secs(24 * 3600);
const MAX_RESERVE: Memory = Memory::gib(10);

#[derive(Clone, Copy, Debug)]
pub struct Disk {
    pub size: u64,
    pub free: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// When it is whole.
    pub bytes: u64,
    /// How much of that is on the disk.
    pub present: u64,
    pub complete: bool,
    /// By a replica or a fetch.
    pub held: bool,
    pub used: Timestamp,
}

impl Usage {
    fn still_to_come(&self) -> u64 {
        self.bytes.saturating_sub(self.present)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortage {
    #[error("it takes {needed}, more than the whole cache ({capacity}): raise --cache-size")]
    TooLarge { needed: Memory, capacity: Memory },
    #[error(
        "the cache is full: it takes {needed}, and {held} of {capacity} is in use by other \
         replicas; raise --cache-size"
    )]
    CacheFull { needed: Memory, held: Memory, capacity: Memory },
    #[error(
        "the cache's disk is full: it takes {needed}, and there is room for {room} above the \
         reserve of {reserve}; free some space, or move --cache-dir"
    )]
    DiskFull { needed: Memory, room: Memory, reserve: Memory },
}

/// The indexes in `others` to remove. If removing cannot help, nothing is.
pub fn evictions(
    wanted: Usage,
    others: &[Usage],
    capacity: Option<Memory>,
    disk: Disk,
    now: Timestamp,
) -> Result<Vec<usize>, Shortage> {
    let capacity = capacity.unwrap_or(Memory(disk.size / 2));
    let reserve = Memory(disk.size / 20).min(MAX_RESERVE);
    let sum = |held: bool, bytes: fn(&Usage) -> u64| {
        others.iter().filter(|other| other.held == held).map(bytes).sum::<u64>()
    };
    let (needed, held) = (Memory(wanted.bytes), Memory(sum(true, |other| other.bytes)));
    if needed > capacity {
        return Err(Shortage::TooLarge { needed, capacity });
    }
    if needed.0 + held.0 > capacity.0 {
        return Err(Shortage::CacheFull { needed, held, capacity });
    }
    let spoken_for = reserve.0 + sum(true, Usage::still_to_come);
    let room = (disk.free + sum(false, |other| other.present)).saturating_sub(spoken_for);
    if wanted.still_to_come() > room {
        let (needed, room) = (Memory(wanted.still_to_come()), Memory(room));
        return Err(Shortage::DiskFull { needed, room, reserve });
    }

    let is_expired = |other: &Usage| {
        !other.complete && (other.bytes == 0 || now.since(other.used) > PARTIALS_KEPT)
    };
    let mut idle: Vec<_> = others.iter().enumerate().filter(|(_, other)| !other.held).collect();
    idle.sort_by_key(|(_, other)| (!is_expired(other), other.used));
    let mut over_cap =
        (needed.0 + held.0 + sum(false, |other| other.bytes)).saturating_sub(capacity.0);
    let mut over_disk = (wanted.still_to_come() + spoken_for).saturating_sub(disk.free);
    let mut evicted = Vec::new();
    for (index, other) in idle {
        let too_many = others.len() - evicted.len() >= MAX_ENTRIES;
        if over_cap > 0 || over_disk > 0 || too_many || is_expired(other) {
            over_cap = over_cap.saturating_sub(other.bytes);
            over_disk = over_disk.saturating_sub(other.present);
            evicted.push(index);
        }
    }
    Ok(evicted)
}
