//! The cluster port: who may connect for what, and what agents and gateways are sent.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result};
use berth_model::access::MemberRole;
use berth_model::assignment::Assignments;
use berth_model::ids::NodeId;
use berth_model::limits::SUSPECT_AFTER;
use berth_model::report::GatewayReport;
use berth_model::state::State;
use berth_model::units::Timestamp;
use berth_wire::clock::steady_now;
use berth_wire::protocol::{Answer, Down, Hello, Purpose};
use berth_wire::{codec, quic};
use quinn::{Connection, Endpoint, Incoming, RecvStream, SendStream};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use crate::node::Node;
use crate::{Event, Publication, enrolment, peers};

/// A subscriber that falls this far behind is cut off, and gets everything when it reconnects.
const QUEUED_FRAMES: usize = 256;

type Frame = Arc<[u8]>;

#[derive(Default)]
pub struct Subscribers {
    agents: BTreeMap<NodeId, Subscriber>,
    gateways: BTreeMap<NodeId, Subscriber>,
    gateways_heard: BTreeMap<NodeId, Timestamp>,
}

struct Subscriber {
    connection: Connection,
    outbox: mpsc::Sender<Frame>,
}

impl Subscriber {
    fn send(&self, frame: &Frame) {
        if self.outbox.try_send(frame.clone()).is_err() {
            self.connection.close(0u32.into(), b"too far behind");
        }
    }

    fn send_assignments(&self, state: &State, host: NodeId) {
        if let Some(assignments) = state.assignments(host) {
            self.send(&codec::frame(&Down::Update(assignments)).into());
        }
    }
}

fn directory_frame(state: &State) -> Frame {
    codec::frame(&Down::<Assignments>::Directory(state.directory())).into()
}

impl Subscribers {
    pub fn agent(&self, id: NodeId) -> Option<Connection> {
        self.agents.get(&id).map(|agent| agent.connection.clone())
    }

    pub fn hears_gateway(&self, id: NodeId, now: Timestamp) -> bool {
        self.gateways_heard.get(&id).is_some_and(|heard| now.since(*heard) < SUSPECT_AFTER)
    }

    pub fn publish(&self, state: &State, what: &Publication) {
        let (routes, directory) = match what {
            Publication::Everything => {
                self.agents.iter().for_each(|(id, agent)| agent.send_assignments(state, *id));
                (Some(state.all_routes()), true)
            }
            Publication::Changes { hosts, endpoints, directory } => {
                for (id, agent) in hosts.iter().filter_map(|id| self.agents.get_key_value(id)) {
                    agent.send_assignments(state, *id);
                }
                ((!endpoints.is_empty()).then(|| state.routes(endpoints)), *directory)
            }
        };
        if let Some(routes) = routes {
            let frame = codec::frame(&Down::Update(routes)).into();
            self.gateways.values().for_each(|gateway| gateway.send(&frame));
        }
        if directory {
            let frame = directory_frame(state);
            self.agents
                .values()
                .chain(self.gateways.values())
                .for_each(|member| member.send(&frame));
        }
    }
}

pub async fn accept_all(node: Arc<Node>, endpoint: Endpoint) {
    while let Some(incoming) = endpoint.accept().await {
        let (node, from) = (node.clone(), incoming.remote_address());
        tokio::spawn(async move {
            if let Err(error) = attend(&node, incoming).await {
                tracing::debug!("the connection from {from} ended: {error:#}");
            }
        });
    }
}

async fn attend(node: &Node, incoming: Incoming) -> Result<()> {
    let greeting = async {
        let connection = incoming.await?;
        let (send, mut receive) = connection.accept_bi().await?;
        let hello: Hello = codec::read(&mut receive, codec::SMALL_FRAME).await?;
        anyhow::Ok((connection, send, receive, hello))
    };
    let (connection, mut send, receive, Hello { epoch, purpose }) =
        tokio::time::timeout(quic::HELLO_LIMIT, greeting).await.context("it said nothing")??;
    let (peer, own_epoch) = (quic::peer(&connection), node.epoch());
    let answer = match (purpose, peer.map(|peer| (peer.role, peer.id))) {
        _ if epoch > own_epoch => Answer::Unavailable(format!(
            "this scheduler is in epoch {own_epoch}, and the cluster has moved to {epoch}"
        )),
        (Purpose::Join(request), _) => enrolment::join(node, request).await,
        (Purpose::Renew { keys, public_names }, Some((role, id))) if keys.node_id() == id => {
            enrolment::renew(node, role, &keys, &public_names)
        }
        (Purpose::Raft(address), Some((MemberRole::Scheduler, id))) if epoch == own_epoch => {
            codec::write(&mut send, &Answer::Welcome).await?;
            node.lock().peers.locate(id, &address);
            match peers::receive(node, id, receive).await? {}
        }
        (Purpose::Assignments, Some((MemberRole::Agent, id))) => {
            match serve_agent(node, id, connection, send, receive).await? {}
        }
        (Purpose::Routes, Some((MemberRole::Gateway | MemberRole::Scheduler, id))) => {
            match serve_gateway(node, id, connection, send, receive).await? {}
        }
        _ => Answer::Refused("the caller's certificate does not allow that".into()),
    };
    if let Answer::Refused(why) = &answer {
        tracing::warn!("refused {}: {why}", connection.remote_address());
    }
    codec::write(&mut send, &answer).await?;
    send.finish()?;
    // Closing first could discard the answer.
    let _ = tokio::time::timeout(quic::HELLO_LIMIT, connection.closed()).await;
    Ok(())
}

/// The certificate names the host, so an agent can report only for itself.
async fn serve_agent(
    node: &Node,
    id: NodeId,
    connection: Connection,
    send: SendStream,
    receive: RecvStream,
) -> Result<Infallible> {
    let introduce = |agent: &Subscriber, state: &State| agent.send_assignments(state, id);
    let frames = subscribe(node, id, connection, |all| &mut all.agents, introduce);
    exchange(frames, send, receive, |report| node.feed(Event::Report(id, report))).await
}

async fn serve_gateway(
    node: &Node,
    id: NodeId,
    connection: Connection,
    send: SendStream,
    receive: RecvStream,
) -> Result<Infallible> {
    let introduce = |gateway: &Subscriber, state: &State| {
        gateway.send(&codec::frame(&Down::Update(state.all_routes())).into());
    };
    let frames = subscribe(node, id, connection, |all| &mut all.gateways, introduce);
    let hear =
        |_: GatewayReport| _ = node.lock().subscribers.gateways_heard.insert(id, steady_now());
    exchange(frames, send, receive, hear).await
}

/// Under one lock, so that no change falls between the introduction and the first update.
fn subscribe(
    node: &Node,
    id: NodeId,
    connection: Connection,
    group: fn(&mut Subscribers) -> &mut BTreeMap<NodeId, Subscriber>,
    introduce: impl FnOnce(&Subscriber, &State),
) -> mpsc::Receiver<Frame> {
    let (outbox, frames) = mpsc::channel(QUEUED_FRAMES);
    let subscriber = Subscriber { connection, outbox };
    let inner = &mut *node.lock();
    let state = inner.core.consensus().state();
    subscriber.send(&codec::frame(&Answer::Welcome).into());
    subscriber.send(&directory_frame(state));
    introduce(&subscriber, state);
    if let Some(earlier) = group(&mut inner.subscribers).insert(id, subscriber) {
        earlier.connection.close(0u32.into(), b"another connection has the same identity");
    }
    frames
}

async fn exchange<R: DeserializeOwned>(
    mut frames: mpsc::Receiver<Frame>,
    mut send: SendStream,
    mut receive: RecvStream,
    hear: impl Fn(R),
) -> Result<Infallible> {
    let sending = async {
        loop {
            send.write_all(&frames.recv().await.context("it connected again")?).await?;
        }
    };
    let hearing = async {
        loop {
            hear(codec::read(&mut receive, codec::REPORT_FRAME).await?);
        }
    };
    tokio::select! {
        ended = sending => ended,
        ended = hearing => ended,
    }
}
