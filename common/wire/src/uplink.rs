//! An agent's or gateway's connections to every scheduler.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use berth_model::ids::Address;
use berth_model::routes::Directory;
use quinn::{RecvStream, SendStream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::disk::Record;
use crate::identity::Identity;
use crate::protocol::{Down, Hello, Purpose};
use crate::quic::{self, Call, Dialer, Up};
use crate::{codec, enrol};

pub enum Received<T> {
    Update(T),
    /// A stream that a scheduler opened in order to ask something.
    Question(SendStream, RecvStream),
}

/// Dropping it closes the connections.
pub struct Uplink<T> {
    report: watch::Sender<Arc<[u8]>>,
    received: mpsc::Receiver<Received<T>>,
    _task: AbortOnDropHandle<()>,
}

struct Shared<T> {
    dialer: Dialer,
    purpose: Purpose,
    report: watch::Receiver<Arc<[u8]>>,
    received: mpsc::Sender<Received<T>>,
    directory: watch::Sender<Directory>,
}

impl<T: DeserializeOwned + Send + 'static> Uplink<T> {
    /// `peers` are tried as well as the schedulers remembered in `dir`, until one of them answers.
    pub fn start(
        dir: &Path,
        identity: &Identity,
        purpose: Purpose,
        peers: Vec<Address>,
    ) -> Result<Self> {
        let (report, latest_report) = watch::channel(Arc::default());
        let (sender, received) = mpsc::channel(16);
        let shared = Arc::new(Shared {
            dialer: Dialer::new(identity.ca(), Some(identity.credential()))?,
            purpose,
            report: latest_report,
            received: sender,
            directory: watch::Sender::new(enrol::saved_directory(dir)?),
        });
        let task = tokio::spawn(shared.follow_directory(dir.to_owned(), peers));
        Ok(Self { report, received, _task: AbortOnDropHandle::new(task) })
    }

    /// Replaces any report that a slow connection has not sent yet.
    pub fn report(&self, report: &impl Serialize) {
        self.report.send_replace(codec::frame(report).into());
    }

    /// Cancel-safe.
    pub async fn receive(&mut self) -> Received<T> {
        self.received.recv().await.expect("the task lives as long as the uplink")
    }
}

impl<T: DeserializeOwned + Send + 'static> Shared<T> {
    async fn follow_directory(self: Arc<Self>, dir: PathBuf, mut peers: Vec<Address>) {
        let mut changes = self.directory.subscribe();
        let mut links = BTreeMap::new();
        loop {
            peers.extend(changes.borrow_and_update().schedulers.values().cloned());
            links.retain(|address, _| peers.contains(address));
            for address in peers.drain(..) {
                let (shared, to) = (self.clone(), address.clone());
                let link =
                    async move { quic::keep_connected(&to, |up| shared.link(&to, up)).await };
                links.entry(address).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(link)));
            }
            changes.changed().await.expect("this task holds the sender");
            let (directory, dir) = (changes.borrow().clone(), dir.clone());
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || directory.save(&dir)).await
            {
                tracing::warn!("{error:#}");
            }
        }
    }

    async fn link(&self, scheduler: &Address, up: Up) -> Result<Infallible> {
        let epoch = self.directory.borrow().stamp.epoch;
        let hello = Hello { epoch, purpose: self.purpose.clone() };
        let Call { connection, mut send, mut receive } =
            self.dialer.subscribe(scheduler, &hello).await?;
        up.mark();
        tracing::debug!("connected to the scheduler at {scheduler}");
        let reporting = async {
            let mut report = self.report.clone();
            loop {
                let frame = report.borrow_and_update().clone();
                send.write_all(&frame).await?;
                if report.changed().await.is_err() {
                    // The uplink is being dropped, and this task with it.
                    std::future::pending::<()>().await;
                }
            }
        };
        let receiving = async {
            loop {
                match codec::read(&mut receive, codec::LARGE_FRAME).await? {
                    Down::Directory(directory) => self.learn(directory),
                    Down::Update(update) => self.deliver(Received::Update(update)).await,
                }
            }
        };
        let answering = async {
            loop {
                let (send, receive) = connection.accept_bi().await?;
                self.deliver(Received::Question(send, receive)).await;
            }
        };
        tokio::select! {
            ended = reporting => ended,
            ended = receiving => ended,
            ended = answering => ended,
        }
    }

    async fn deliver(&self, received: Received<T>) {
        // Fails only while the uplink is being dropped.
        let _ = self.received.send(received).await;
    }

    fn learn(&self, heard: Directory) {
        self.directory.send_if_modified(|known| {
            if heard.stamp <= known.stamp {
                return false;
            }
            let differs =
                heard.schedulers != known.schedulers || heard.stamp.epoch != known.stamp.epoch;
            *known = heard;
            differs
        });
    }
}
