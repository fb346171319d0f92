//! Holds the processes that are really alive against their hosts and their bookings.

use std::collections::BTreeMap;

use berth_model::hardware::{Booking, Inventory};
use berth_model::ids::{NodeId, ReplicaId};

use super::{Check, Checks, ledgers, verdict};

pub type Live = BTreeMap<ReplicaId, (NodeId, Booking)>;

impl Checks {
    pub fn launched(&mut self, host: NodeId, has: &Inventory, id: &ReplicaId, booking: &Booking) {
        let earlier = self.processes.insert(id.clone(), (host, booking.clone()));
        self.note(Check::Usage, verdict!(earlier.is_none(), "{id} runs twice"));
        let neighbours = self.processes.values().filter(|(other, _)| *other == host);
        let fits = ledgers::total_within(has, neighbours.map(|(_, booking)| booking));
        self.note(Check::Usage, fits.map(drop));
        self.require_bookings();
    }

    pub fn exited(&mut self, id: &ReplicaId) {
        self.processes.remove(id);
    }

    pub(super) fn require_bookings(&mut self) {
        let booked = self.processes.iter().try_for_each(|(id, (host, booking))| {
            let replica = self.state().replicas.get(id);
            let holds = replica.is_some_and(|it| it.host == *host && it.booking == *booking);
            verdict!(holds, "{id} is alive on {host:?} without a booking")
        });
        self.note(Check::Release, booked);
    }
}
