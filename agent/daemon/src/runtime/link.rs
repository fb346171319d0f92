//! The agent's line to one supervisor, from its launch until nothing of its replica is left.

use std::path::PathBuf;

use berth_artifacts::Held;
use berth_model::report::Failure;
use berth_supervisor::log::Log;
use berth_supervisor::protocol::{FromAgent, Launch, Order, Status, Steering, Trust};
use berth_wire::codec;
use tokio::io::AsyncWriteExt;
use tokio::process::Child;
use tokio::sync::{mpsc, watch};

use super::News;
use super::socket::Socket;
use crate::leftovers;

/// The agent's end.
pub struct Controls {
    pub order: watch::Sender<Option<Order>>,
    pub steering: watch::Sender<Steering>,
    pub restart: watch::Sender<String>,
}

pub struct Link {
    pub dir: PathBuf,
    pub launch: Launch,
    pub files: Vec<Held>,
    pub orders: watch::Receiver<Option<Order>>,
    pub steering: watch::Receiver<Steering>,
    pub restarts: watch::Receiver<String>,
    pub trust: watch::Receiver<Trust>,
    pub news: mpsc::Sender<News>,
}

impl Link {
    pub async fn attend(mut self, supervisor: Option<(Socket, Option<Child>)>) {
        let mut failure = None;
        if let Some((socket, child)) = supervisor {
            if let Err(error) = self.converse(socket).await {
                tracing::error!(
                    "lost touch with the supervisor of {}: {error}",
                    self.launch.replica
                );
            }
            if let Some(mut child) = child
                && let Ok(status) = child.wait().await
                && !status.success()
            {
                let message = format!("its supervisor ended ({status})");
                tracing::warn!("replica {}: {message}", self.launch.replica);
                Log::new(&self.dir).note(&message);
                // One that was killed says nothing about whether the replica can run.
                failure = status.code().map(|_| message);
            }
        }
        leftovers::clear(&self.launch).await;
        self.exited(failure).await;
    }

    /// Returns when the supervisor has closed its end, which it does by exiting.
    async fn converse(&mut self, socket: Socket) -> std::io::Result<()> {
        let (format, steering) = (socket.format, self.steering.clone());
        let (mut from, mut to) = socket.into_stream()?.into_split();
        let hearing = async {
            while let Ok(mut status) = codec::read_in(format, &mut from, codec::SMALL_FRAME).await {
                if format == 1 {
                    fill_in_for_format_1(&mut status, &steering.borrow());
                }
                let _ = self.news.send(News::Status(self.launch.replica.clone(), status)).await;
            }
        };
        let ordering = async {
            // An adopted supervisor has missed whatever changed while no agent ran.
            self.trust.mark_changed();
            self.steering.mark_changed();
            loop {
                let message = tokio::select! {
                    Ok(()) = self.orders.changed() => self.orders.borrow().map(FromAgent::Stop),
                    Ok(()) = self.trust.changed() => Some(FromAgent::Trust(self.trust.borrow().clone())),
                    Ok(()) = self.steering.changed() => Some(FromAgent::Steer(self.steering.borrow().clone())),
                    Ok(()) = self.restarts.changed() => Some(FromAgent::Restart(self.restarts.borrow().clone())),
                    else => std::future::pending().await,
                };
                if let Some(message) = message {
                    let _ = to.write_all(&codec::frame_in(format, &message)).await;
                }
            }
        };
        tokio::select! {
            () = hearing => Ok(()),
            never = ordering => never,
        }
    }

    pub async fn exited(self, failure: Option<String>) {
        drop(self.files);
        let _ = self
            .news
            .send(News::Exited(self.launch.replica, failure.map(Failure::without_log)))
            .await;
    }
}

/// Such a supervisor scrapes nothing, and counts overlapping requests as one.
fn fill_in_for_format_1(status: &mut Status, steering: &Steering) {
    const CAUSE: &str = "its supervisor is of an earlier release, and cannot scrape until the \
                         replica is replaced";
    status.running = status.busy.map(Into::into);
    let names = steering.scaling.scrapes.keys();
    status.metrics = names.map(|name| (name.clone(), Err(CAUSE.into()))).collect();
}
