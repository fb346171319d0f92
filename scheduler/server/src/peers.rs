//! Carries Raft messages to the other schedulers. Each sends on connections that it dialled.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use berth_model::ids::{Address, NodeId};
use berth_wire::codec;
use berth_wire::protocol::{Answer, Hello};
use berth_wire::quic::{self, Dialer, Up};
use protobuf::Message as _;
use quinn::RecvStream;
use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::Event;
use crate::consensus::Message;
use crate::node::Node;

/// Raft sends again whatever is dropped beyond this.
const QUEUED_MESSAGES: usize = 256;

pub struct Peers {
    own: NodeId,
    dialer: Arc<Dialer>,
    hello: Hello,
    links: BTreeMap<NodeId, Link>,
    /// The addresses as the state last gave them.
    recorded: BTreeMap<NodeId, Address>,
}

struct Link {
    address: Address,
    outbox: mpsc::Sender<Message>,
    connected: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Peers {
    pub fn new(own: NodeId, dialer: Arc<Dialer>, hello: Hello) -> Self {
        Self { own, dialer, hello, links: BTreeMap::new(), recorded: BTreeMap::new() }
    }

    /// Acts only on changes, so that an old record does not undo what a peer has said itself.
    pub fn follow(&mut self, schedulers: impl IntoIterator<Item = (NodeId, Address)>) {
        for (id, address) in schedulers {
            if self.recorded.get(&id) != Some(&address) {
                self.locate(id, &address);
                self.recorded.insert(id, address);
            }
        }
    }

    pub fn locate(&mut self, id: NodeId, address: &Address) {
        if id == self.own || self.links.get(&id).is_some_and(|link| link.address == *address) {
            return;
        }
        let (outbox, queued) = mpsc::channel(QUEUED_MESSAGES);
        let sender = Sender {
            to: id,
            address: address.clone(),
            dialer: self.dialer.clone(),
            hello: self.hello.clone(),
            queued: Mutex::new(queued),
            connected: Arc::default(),
        };
        let (address, connected) = (address.clone(), sender.connected.clone());
        let task = tokio::spawn(async move {
            quic::keep_connected(&sender.address, |up| sender.deliver(up)).await
        });
        self.links
            .insert(id, Link { address, outbox, connected, _task: AbortOnDropHandle::new(task) });
    }

    pub fn drop_removed(&mut self, is_removed: impl Fn(NodeId) -> bool) {
        self.links.retain(|id, _| !is_removed(*id));
    }

    pub fn send(&self, message: Message) {
        if let Some(link) = self.links.get(&NodeId(message.to)) {
            let _ = link.outbox.try_send(message);
        }
    }

    pub fn reaches(&self, id: NodeId) -> bool {
        id == self.own
            || self.links.get(&id).is_some_and(|link| link.connected.load(Ordering::Relaxed))
    }
}

struct Sender {
    to: NodeId,
    address: Address,
    dialer: Arc<Dialer>,
    hello: Hello,
    queued: Mutex<mpsc::Receiver<Message>>,
    connected: Arc<AtomicBool>,
}

impl Sender {
    async fn deliver(&self, up: Up) -> Result<Infallible> {
        let mut queued = self.queued.lock().await;
        while queued.try_recv().is_ok() {}
        let connection = self.dialer.connect(&self.address).await?;
        let answered = quic::peer(&connection).map(|peer| peer.id);
        ensure!(answered == Some(self.to), "another scheduler now has that address");
        let (mut call, answer) = quic::greet(connection, &self.hello).await?;
        ensure!(matches!(answer, Answer::Welcome), answer.trouble());
        up.mark();
        self.connected.store(true, Ordering::Relaxed);
        let ended = async {
            loop {
                let message = tokio::select! {
                    message = queued.recv() => message.context("the link was replaced")?,
                    error = call.connection.closed() => return Err(error.into()),
                };
                codec::write(&mut call.send, &bytes::Bytes::from(message.write_to_bytes()?))
                    .await?;
            }
        };
        let ended = ended.await;
        self.connected.store(false, Ordering::Relaxed);
        ended
    }
}

/// Learns which scheduler is at an address that the operator gave.
pub async fn find(node: Arc<Node>, dialer: Arc<Dialer>, address: Address) {
    loop {
        if let Some(peer) = dialer.connect(&address).await.ok().as_ref().and_then(quic::peer) {
            return node.lock().peers.locate(peer.id, &address);
        }
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    }
}

/// Feeds the core what the scheduler `from` sends.
pub async fn receive(node: &Node, from: NodeId, mut stream: RecvStream) -> Result<Infallible> {
    loop {
        let bytes: bytes::Bytes = codec::read(&mut stream, codec::LARGE_FRAME).await?;
        let message = Message::parse_from_carllerche_bytes(&bytes)?;
        // Only these two are passed on for another member.
        let relayed = matches!(
            message.msg_type,
            raft::eraftpb::MessageType::MsgPropose | raft::eraftpb::MessageType::MsgReadIndex
        );
        ensure!(message.from == from.0 || relayed, "it spoke for another scheduler");
        ensure!(!node.lock().is_removed(from), "it has been removed");
        node.feed(Event::Raft(message));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// protobuf 2 has an advisory for recursion on nested groups, which this shows not to apply.
    #[test]
    fn deeply_nested_groups_are_an_error_and_not_a_stack_overflow() {
        let start_group_99 = [0x9b, 0x06];
        assert!(Message::parse_from_bytes(&start_group_99.repeat(1_000_000)).is_err());
    }
}
