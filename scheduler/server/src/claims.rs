//! Tells a member that has restarted from a second, living holder of its identity.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use berth_model::ids::NodeId;
use berth_model::units::Timestamp;
use berth_wire::clock::steady_now;
use parking_lot::Mutex;
use quinn::Connection;

/// Longer than the interval between keep-alives.
const RIVAL_LIMIT: Duration = Duration::from_secs(3);
const SHOWN_FOR: Duration = Duration::from_secs(600);

/// The same for one process and its restarts, and different for a copy.
#[derive(Clone, PartialEq, Eq)]
pub enum Holder {
    Subscriber { instance: [u8; 32] },
    Raft { address: berth_model::ids::Address },
}

#[derive(Default)]
pub struct Claims {
    /// A scheduler has one connection for Raft, and one for its gateway.
    held: Mutex<BTreeMap<(NodeId, bool), (Holder, Connection)>>,
    refused: Mutex<BTreeMap<NodeId, (Timestamp, IpAddr)>>,
}

impl Claims {
    /// Fails with the address of a rival whose connection goes on receiving packets. A reboot or a
    /// move leaves only one that has gone quiet.
    pub async fn claim(
        &self,
        id: NodeId,
        holder: Holder,
        connection: &Connection,
    ) -> Result<(), IpAddr> {
        let (key, ip) =
            ((id, matches!(holder, Holder::Raft { .. })), connection.remote_address().ip());
        let is_open = |connection: &Connection| connection.close_reason().is_none();
        let earlier = self.held.lock().get(&key).cloned();
        if let Some((other, rival)) = earlier.filter(|(_, rival)| is_open(rival))
            && (other != holder || rival.remote_address().ip() != ip)
        {
            // Packets that were already on their way prove nothing.
            let _ = tokio::time::timeout(RIVAL_LIMIT / 6, rival.closed()).await;
            let received = rival.stats().udp_rx.datagrams;
            let _ = tokio::time::timeout(RIVAL_LIMIT, rival.closed()).await;
            if is_open(&rival) && rival.stats().udp_rx.datagrams > received {
                self.refused.lock().insert(id, (steady_now(), ip));
                return Err(rival.remote_address().ip());
            }
        }
        self.held.lock().insert(key, (holder, connection.clone()));
        Ok(())
    }

    /// Call when a connection's session ends. Holding it would keep it open.
    pub fn release(&self, id: NodeId, connection: &Connection) {
        let mut held = self.held.lock();
        for key in [(id, false), (id, true)] {
            if held.get(&key).is_some_and(|(_, it)| it.stable_id() == connection.stable_id()) {
                held.remove(&key);
            }
        }
    }

    /// The copies that were refused lately, and where each called from.
    pub fn refused(&self, now: Timestamp) -> Vec<(NodeId, IpAddr)> {
        let mut refused = self.refused.lock();
        refused.retain(|_, (at, _)| now.since(*at) < SHOWN_FOR);
        refused.iter().map(|(id, (_, from))| (*id, *from)).collect()
    }
}
