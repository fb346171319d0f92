//! The agent's line to one supervisor, from its launch until nothing of its replica is left.

use std::path::PathBuf;

use berth_artifacts::Held;
use berth_model::assignment::ScalingAids;
use berth_model::report::{Condition, Failure};
use berth_model::units::Cpu;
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
    pub cpu_asked: Cpu,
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
                    fill_in_for_format_1(&mut status, &self.launch, &steering.borrow().scaling);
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

/// Such a supervisor is told nothing of scaling, and counts overlapping requests as one.
fn fill_in_for_format_1(status: &mut Status, launch: &Launch, scaling: &ScalingAids) {
    let until_replaced = |lack| {
        format!("its supervisor is of an earlier release, and {lack} until the replica is replaced")
    };
    status.running = status.busy.map(Into::into);
    let unscraped = |name| (name, Err(until_replaced("cannot scrape")));
    status.metrics = scaling.scrapes.keys().cloned().map(unscraped).collect();
    let lacks_limit =
        scaling.implied_limit.is_some() && launch.template.concurrency_limit.is_none();
    if lacks_limit && status.life.condition == Condition::Ready {
        let lack = "the concurrency limit holds for each gateway separately";
        status.life.last_failure = Some(Failure::without_log(until_replaced(lack)));
    }
}
