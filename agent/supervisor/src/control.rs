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

use crate::protocol::{FromAgent, Launch, Order, Status, Steering, Trust};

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

/// The latest that agents have said.
pub struct Heard {
    pub orders: Orders,
    pub trust: watch::Receiver<Trust>,
    pub steering: watch::Receiver<Steering>,
    pub restarts: watch::Receiver<String>,
}

#[derive(Clone)]
struct Said {
    order: watch::Sender<Option<Order>>,
    trust: watch::Sender<Trust>,
    steering: watch::Sender<Steering>,
    restart: watch::Sender<String>,
}

impl Said {
    fn raise(&self, order: Order) {
        self.order.send_modify(|given| *given = Some(order).max(*given));
    }
}

/// Deleting the launch `record` is an order too, since no agent could ever adopt the replica.
pub fn listen(record: File, status: watch::Receiver<Status>, launch: &Launch) -> Result<Heard> {
    let listener =
        std::os::unix::net::UnixListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    listener.local_addr().context("only an agent can start a supervisor")?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let (order, orders) = watch::channel(None);
    let (trust_said, trust) = watch::channel(launch.trust.clone());
    let (steering_said, steering) = watch::channel(launch.steering.clone());
    let (restart, restarts) = watch::channel(String::new());
    let said = Said { order, trust: trust_said, steering: steering_said, restart };
    tokio::spawn(async move {
        let mut checks = tokio::time::interval(RECORD_CHECK_INTERVAL);
        loop {
            tokio::select! {
                Ok((agent, _)) = listener.accept() => {
                    tokio::spawn(attend(agent, status.clone(), said.clone()));
                }
                _ = checks.tick() => {
                    if record.metadata().is_ok_and(|file| file.nlink() == 0) {
                        said.raise(Order::Drain);
                    }
                }
                _ = terminate.recv() => said.raise(Order::Hurry),
            }
        }
    });
    Ok(Heard { orders: Orders(orders), trust, steering, restarts })
}

async fn attend(mut agent: UnixStream, mut status: watch::Receiver<Status>, said: Said) {
    let (mut from, mut to) = agent.split();
    let obeying = async {
        while let Ok(message) = codec::read(&mut from, codec::REPORT_FRAME).await {
            match message {
                FromAgent::Stop(order) => said.raise(order),
                FromAgent::Trust(newer) => drop(said.trust.send_replace(newer)),
                FromAgent::Steer(newer) => drop(said.steering.send_replace(newer)),
                FromAgent::Restart(reason) => drop(said.restart.send_replace(reason)),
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
