//! Which replica gets the next request.

use std::collections::BTreeMap;

/// Tells apart the replicas of one deployment, and a replica before and after it moves port.
pub type Slot = u64;

/// `L` is whatever reaches a replica.
pub struct Balancer<L> {
    replicas: BTreeMap<Slot, Replica<L>>,
    next_slot: Slot,
    picks: u64,
}

struct Replica<L> {
    limit: Option<u32>,
    outstanding: u32,
    last_pick: u64,
    /// Present while its supervisor is thought to be admitting.
    link: Option<L>,
}

impl<L> Default for Balancer<L> {
    fn default() -> Self {
        Self { replicas: BTreeMap::new(), next_slot: 0, picks: 0 }
    }
}

impl<L: Clone> Balancer<L> {
    /// The replica starts shut.
    pub fn add(&mut self, limit: Option<u32>) -> Slot {
        self.next_slot += 1;
        self.replicas
            .insert(self.next_slot, Replica { limit, outstanding: 0, last_pick: 0, link: None });
        self.next_slot
    }

    pub fn remove(&mut self, slot: Slot) {
        self.replicas.remove(&slot);
    }

    /// Opens the replica or, with `None`, shuts it.
    pub fn set_link(&mut self, slot: Slot, link: Option<L>) {
        if let Some(replica) = self.replicas.get_mut(&slot) {
            replica.link = link;
        }
    }

    /// The open replica with the fewest requests, and of those the one that has rested longest.
    pub fn pick(&mut self) -> Option<(Slot, L)> {
        let usable = self.replicas.iter_mut().filter(|(_, replica)| {
            replica.link.is_some() && replica.limit.is_none_or(|limit| replica.outstanding < limit)
        });
        let (slot, replica) =
            usable.min_by_key(|(_, replica)| (replica.outstanding, replica.last_pick))?;
        self.picks += 1;
        replica.last_pick = self.picks;
        replica.outstanding += 1;
        Some((*slot, replica.link.clone()?))
    }

    pub fn release(&mut self, slot: Slot) {
        if let Some(replica) = self.replicas.get_mut(&slot) {
            replica.outstanding -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn idle_replicas_take_turns() {
        let mut balancer = Balancer::default();
        for name in ["a", "b", "c"] {
            let slot = balancer.add(None);
            balancer.set_link(slot, Some(name));
        }
        let mut one_request =
            || balancer.pick().inspect(|(slot, _)| balancer.release(*slot)).unwrap().1;
        assert_eq!([(); 5].map(|()| one_request()), ["a", "b", "c", "a", "b"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_pick_is_the_least_loaded_open_replica_with_room(
            steps in prop::collection::vec((0..8u8, 0..4usize), 0..120),
        ) {
            let mut balancer = Balancer::default();
            let slots = [(); 4].map(|()| balancer.add(Some(3)));
            let (mut open, mut held) = ([false; 4], [0; 4]);
            for (step, at) in steps {
                match step {
                    0..=3 => {
                        let least = (0..4).filter(|i| open[*i] && held[*i] < 3).map(|i| held[i]).min();
                        let picked = balancer.pick().map(|(_, index)| index);
                        prop_assert_eq!(picked.map(|index: usize| held[index]), least);
                        if let Some(index) = picked {
                            prop_assert!(open[index]);
                            held[index] += 1;
                        }
                    }
                    4 | 5 if held[at] > 0 => {
                        balancer.release(slots[at]);
                        held[at] -= 1;
                    }
                    _ => {
                        open[at] = !open[at];
                        balancer.set_link(slots[at], open[at].then_some(at));
                    }
                }
            }
        }
    }
}
