//! The agents and gateways that are connected, and what they are sent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_model::assignment::Assignments;
use berth_model::ids::NodeId;
use berth_model::routes::RouteUpdate;
use berth_model::state::State;
use berth_wire::cipher::CipherKey;
use berth_wire::protocol::{Answer, Down};
use berth_wire::{codec, quic};
use quinn::Connection;
use serde::Serialize;
use tokio::sync::mpsc;

use crate::Publication;

/// A subscriber that falls this far behind is cut off, and gets everything when it reconnects.
const QUEUED_FRAMES: usize = 256;

pub type Frame = Arc<[u8]>;

pub struct Subscribers {
    cluster_key: CipherKey,
    connected: BTreeMap<NodeId, Subscriber>,
    /// Apart from the rest, since every change of route goes to each.
    gateways: BTreeSet<NodeId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wants {
    Assignments,
    Routes,
}

pub struct Subscriber {
    pub connection: Connection,
    format: u8,
    outbox: mpsc::Sender<Frame>,
}

impl Subscriber {
    fn send(&self, frame: &Frame) {
        if self.outbox.try_send(frame.clone()).is_err() {
            self.close("it fell too far behind");
        }
    }

    fn frame(&self, message: &impl Serialize) -> Frame {
        codec::frame_in(self.format, message).into()
    }

    fn close(&self, why: &str) {
        self.connection.close(0u32.into(), why.as_bytes());
    }
}

impl Subscribers {
    pub fn new(cluster_key: CipherKey) -> Self {
        Self { cluster_key, connected: BTreeMap::new(), gateways: BTreeSet::new() }
    }

    pub fn get(&self, id: NodeId) -> Option<&Subscriber> {
        self.connected.get(&id)
    }

    /// The first frames hold everything, so no change can fall between them and the next.
    pub fn add(
        &mut self,
        state: &State,
        id: NodeId,
        wants: Wants,
        connection: Connection,
    ) -> mpsc::Receiver<Frame> {
        let (outbox, frames) = mpsc::channel(QUEUED_FRAMES);
        let subscriber = Subscriber { format: quic::format(&connection), connection, outbox };
        subscriber.send(&codec::frame(&Answer::Welcome).into());
        subscriber.send(&directory_frame(state));
        if wants == Wants::Routes {
            subscriber.send(&subscriber.frame(&Down::Update(state.all_routes())));
            self.gateways.insert(id);
        }
        if let Some(earlier) = self.connected.insert(id, subscriber) {
            earlier.close("another connection has the same identity");
        }
        self.send_assignments(state, id);
        frames
    }

    /// They call again, and are told why.
    pub fn drop_removed(&mut self, is_removed: impl Fn(NodeId) -> bool) {
        for (id, subscriber) in self.connected.extract_if(.., |id, _| is_removed(*id)) {
            subscriber.close("it has been removed");
            self.gateways.remove(&id);
        }
    }

    pub fn publish(&self, state: &State, what: &Publication) {
        let (routes, directory) = match what {
            Publication::Everything => {
                self.connected.keys().for_each(|id| self.send_assignments(state, *id));
                (Some(state.all_routes()), true)
            }
            Publication::Changes { hosts, endpoints, directory, tokens } => {
                hosts.iter().for_each(|id| self.send_assignments(state, *id));
                let update = || RouteUpdate {
                    tokens: tokens.then(|| state.grants()),
                    ..state.routes(endpoints)
                };
                ((*tokens || !endpoints.is_empty()).then(update), *directory)
            }
        };
        if let Some(routes) = routes {
            let (update, mut frames) = (Down::Update(routes), BTreeMap::new());
            for gateway in self.gateways.iter().filter_map(|id| self.get(*id)) {
                gateway
                    .send(frames.entry(gateway.format).or_insert_with(|| gateway.frame(&update)));
            }
        }
        if directory {
            let frame = directory_frame(state);
            self.connected.values().for_each(|member| member.send(&frame));
        }
    }

    /// A host is sent its own replicas' secrets, and no others.
    fn send_assignments(&self, state: &State, host: NodeId) {
        let Some(agent) = self.get(host) else { return };
        let Some(mut assignments) = state.assignments(host) else { return };
        let of_jobs = assignments.jobs.values_mut().flat_map(|job| job.0.keys_mut());
        let of_replicas = (assignments.replicas.values_mut())
            .flat_map(|each| each.secrets.values_mut().chain(each.credentials.values_mut()));
        for secret in of_replicas.chain(of_jobs) {
            secret.0 =
                self.cluster_key.open(&secret.0).expect("every scheduler has the one cluster key");
        }
        agent.send(&agent.frame(&Down::Update(assignments)));
    }
}

fn directory_frame(state: &State) -> Frame {
    codec::frame(&Down::<Assignments>::Directory(state.directory())).into()
}
