//! The cluster port: who may connect, and for what.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result};
use berth_model::access::MemberRole;
use berth_model::command::Command;
use berth_model::ids::Name;
use berth_model::limits::REPORT_INTERVAL;
use berth_model::state::Member;
use berth_wire::identity::Peer;
use berth_wire::protocol::{Answer, Hello, Purpose};
use berth_wire::quic::Call;
use berth_wire::{codec, quic};
use quinn::{Endpoint, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::claims::Holder;
use crate::node::Node;
use crate::subscribers::Wants;
use crate::{Event, enrolment, metrics, peers};

/// Bounds the memory that callers can take before they have shown who they are.
const MAX_STRANGERS: usize = 256;

pub async fn accept_all(node: Arc<Node>, endpoint: Endpoint) {
    let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
    while let Some(incoming) = endpoint.accept().await {
        // Under pressure, a caller must first show that it receives at its address.
        if strangers.available_permits() < MAX_STRANGERS / 2 && incoming.may_retry() {
            let _ = incoming.retry();
            continue;
        }
        let Ok(stranger) = strangers.clone().try_acquire_owned() else { continue };
        let (node, from) = (node.clone(), incoming.remote_address());
        tokio::spawn(async move {
            match attend(&node, incoming, stranger).await {
                Err(error) if is_misbehaviour(&error) => {
                    tracing::warn!("refused {from}: {error:#}")
                }
                Err(error) => tracing::debug!("the connection from {from} ended: {error:#}"),
                Ok(()) => {}
            }
        });
    }
}

/// As opposed to a connection that was simply lost.
fn is_misbehaviour(error: &anyhow::Error) -> bool {
    use quinn::ConnectionError::TransportError;
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(codec::Error::Io(_)), _) => false,
        (_, Some(lost)) => matches!(lost, TransportError(_)),
        _ => !error.is::<quinn::WriteError>(),
    }
}

async fn attend(
    node: &Arc<Node>,
    incoming: Incoming,
    stranger: OwnedSemaphorePermit,
) -> Result<()> {
    let opening = async {
        let connection = incoming.await?;
        let (send, receive) = connection.accept_bi().await?;
        anyhow::Ok(Call { connection, send, receive })
    };
    let call =
        tokio::time::timeout(quic::HELLO_LIMIT, opening).await.context("it said nothing")??;
    let connection = call.connection.clone();
    let peer = quic::peer(&connection);
    let _stranger = peer.is_none().then_some(stranger);
    let ended = converse(node, call).await;
    peer.inspect(|peer| node.claims.release(peer.id, &connection));
    if let Err(error) = &ended {
        connection.close(0u32.into(), format!("{error:#}").as_bytes());
    }
    ended
}

async fn converse(node: &Arc<Node>, mut call: Call) -> Result<()> {
    let hello =
        tokio::time::timeout(quic::HELLO_LIMIT, codec::read(&mut call.receive, codec::SMALL_FRAME));
    let Hello { epoch, purpose } = hello.await.context("its greeting never ended")??;
    let (peer, own_epoch) = (quic::peer(&call.connection), node.epoch());
    let rival = match peer.and_then(|peer| Some((peer.id, holder(&purpose, peer.role)?))) {
        Some((id, holder)) => node.claims.claim(id, holder, &call.connection).await.err(),
        None => None,
    };
    let answer = match (purpose, peer.map(|peer| (peer.role, peer))) {
        _ if epoch > own_epoch => Answer::Unavailable(format!(
            "this scheduler is in epoch {own_epoch}, and the cluster has moved to {epoch}"
        )),
        (_, Some((_, peer))) if node.lock().is_removed(peer.id) => Answer::Removed,
        // It joined after the backup that this cluster was restored from.
        (_, Some((MemberRole::Scheduler, peer)))
            if epoch < own_epoch
                && !node.state().members.contains_key(&peer.id)
                && !node.state().members.is_empty() =>
        {
            Answer::Removed
        }
        _ if let Some(rival) = rival => Answer::Copy(rival.to_string()),
        (Purpose::Join(request), _) => enrolment::join(node, request).await,
        (Purpose::Renew { keys, public_names, signature }, _)
            if keys.signed(&quic::fingerprint(&call.connection)?, &signature) =>
        {
            enrolment::renew(node, &keys, &public_names)
        }
        (Purpose::Raft(record), Some((MemberRole::Scheduler, peer))) if epoch == own_epoch => {
            codec::write(&mut call.send, &Answer::Welcome).await?;
            node.lock().peers.locate(peer.id, &record.address);
            tokio::select! {
                ended = peers::receive(node, peer.id, call.receive) => match ended? {},
                // It may reach only this scheduler, and so be unable to record itself.
                never = node.record_scheduler(peer.id, record) => never,
            }
        }
        (Purpose::Metrics, Some((MemberRole::Scheduler, peer))) if epoch == own_epoch => {
            codec::write(&mut call.send, &Answer::Welcome).await?;
            match metrics::pushing::receive(node, peer.id, call.receive).await? {}
        }
        (Purpose::Assignments(subscription), Some((MemberRole::Agent, peer))) => {
            match subscribe(node, peer, Wants::Assignments, subscription.name, &mut call).await? {}
        }
        (
            Purpose::Routes(subscription),
            Some((MemberRole::Gateway | MemberRole::Scheduler, peer)),
        ) => match subscribe(node, peer, Wants::Routes, subscription.name, &mut call).await? {},
        _ => Answer::Refused("the caller's certificate does not allow that".into()),
    };
    if let Answer::Refused(why) = &answer {
        tracing::warn!("refused {}: {why}", call.connection.remote_address());
    }
    codec::write(&mut call.send, &answer).await?;
    call.send.finish()?;
    // Closing first could discard the answer.
    let _ = tokio::time::timeout(quic::HELLO_LIMIT, call.connection.closed()).await;
    Ok(())
}

/// For the lasting connections, of which each member has one.
fn holder(purpose: &Purpose, role: MemberRole) -> Option<Holder> {
    match (purpose, role) {
        (Purpose::Raft(record), MemberRole::Scheduler) => {
            Some(Holder::Raft { address: record.address.clone() })
        }
        (Purpose::Assignments(it), MemberRole::Agent)
        | (Purpose::Routes(it), MemberRole::Gateway | MemberRole::Scheduler) => {
            Some(Holder::Subscriber { instance: it.instance })
        }
        _ => None,
    }
}

async fn subscribe(
    node: &Node,
    peer: Peer,
    wants: Wants,
    name: Name,
    call: &mut Call,
) -> Result<Infallible> {
    let readmitting = async {
        let is_forgotten =
            || !node.state().members.contains_key(&peer.id) && peer.role != MemberRole::Scheduler;
        while is_forgotten() {
            if node.confirm(REPORT_INTERVAL).await && is_forgotten() {
                let member = Member { role: peer.role, name: name.clone(), joined_with: None };
                let _ = node.write(Command::Readmit(peer.id, member)).await;
                tokio::time::sleep(REPORT_INTERVAL).await;
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        ended = exchange(node, peer, wants, call) => ended,
        never = readmitting => never,
    }
}

/// The certificate names the member, so it can report only for itself.
async fn exchange(
    node: &Node,
    Peer { id, .. }: Peer,
    wants: Wants,
    call: &mut Call,
) -> Result<Infallible> {
    let mut frames = {
        let inner = &mut *node.lock();
        inner.subscribers.add(inner.core.consensus().state(), id, wants, call.connection.clone())
    };
    let sending = async {
        while let Some(frame) = frames.recv().await {
            call.send.write_all(&frame).await?;
        }
        Err(call.connection.closed().await.into())
    };
    let hearing = async {
        let (format, from) = (quic::format(&call.connection), &mut call.receive);
        loop {
            node.feed(match wants {
                Wants::Assignments => {
                    Event::Report(id, codec::read_in(format, from, codec::REPORT_FRAME).await?)
                }
                Wants::Routes => {
                    Event::Traffic(id, codec::read_in(format, from, codec::REPORT_FRAME).await?)
                }
            });
        }
    };
    tokio::select! {
        ended = sending => ended,
        ended = hearing => ended,
    }
}
