//! The socket on which an agent, now or after its restart, watches and stops this supervisor.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_wire::codec;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::protocol::{FromAgent, Order, Status, Trust};

const RECORD_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The most urgent order so far.
#[derive(Clone)]
pub struct Orders(watch::Receiver<Option<Order>>);

impl Orders {
    pub async fn at_least(&self, order: Order) {
        let mut orders = self.0.clone();
        let _ = orders.wait_for(|given| *given >= Some(order)).await;
    }
}

/// Deleting the launch `record` is an order too, since no agent could ever adopt the replica.
pub fn listen(
    record: File,
    status: watch::Receiver<Status>,
    trust: watch::Sender<Trust>,
) -> Result<Orders> {
    let listener =
        std::os::unix::net::UnixListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    listener.local_addr().context("only an agent can start a supervisor")?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let (given, orders) = watch::channel(None);
    tokio::spawn(async move {
        let mut checks = tokio::time::interval(RECORD_CHECK_INTERVAL);
        loop {
            tokio::select! {
                Ok((agent, _)) = listener.accept() => {
                    tokio::spawn(attend(agent, status.clone(), given.clone(), trust.clone()));
                }
                _ = checks.tick() => {
                    if record.metadata().is_ok_and(|file| file.nlink() == 0) {
                        raise(&given, Order::Drain);
                    }
                }
                _ = terminate.recv() => raise(&given, Order::Hurry),
            }
        }
    });
    Ok(Orders(orders))
}

fn raise(given: &watch::Sender<Option<Order>>, order: Order) {
    given.send_modify(|given| *given = Some(order).max(*given));
}

async fn attend(
    mut agent: UnixStream,
    mut status: watch::Receiver<Status>,
    given: watch::Sender<Option<Order>>,
    trust: watch::Sender<Trust>,
) {
    let (mut from, mut to) = agent.split();
    let obeying = async {
        while let Ok(message) = codec::read(&mut from, codec::REPORT_FRAME).await {
            match message {
                FromAgent::Stop(order) => raise(&given, order),
                FromAgent::Trust(newer) => drop(trust.send_replace(newer)),
            }
        }
    };
    let reporting = async {
        loop {
            let latest = status.borrow_and_update().clone();
            if codec::write(&mut to, &latest).await.is_err() || status.changed().await.is_err() {
                break;
            }
        }
    };
    tokio::join!(obeying, reporting);
}
