//! An agent's or gateway's connections to every scheduler.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use berth_model::ids::{Address, NodeId};
use berth_model::routes::Directory;
use quinn::{Connection, RecvStream, SendStream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::credentials::Credentials;
use crate::disk::Record;
use crate::protocol::{Answer, Down, Hello, Purpose, Subscription};
use crate::quic::{self, Call, Dialer, Up};
use crate::{codec, enrol, token};

pub enum Received<T> {
    Update(T),
    /// A stream that a scheduler opened in order to ask something.
    Question(SendStream, RecvStream),
    /// This process must stop, for the reason given: it was removed, or is a copy.
    Expelled(String),
}

/// Gives a report's frame in the format that a scheduler reads.
type Report = Arc<dyn Fn(u8) -> Vec<u8> + Send + Sync>;

/// It also keeps the member's certificates renewed. Dropping it closes the connections.
pub struct Uplink<T> {
    report: watch::Sender<Report>,
    received: mpsc::Receiver<Received<T>>,
    _task: AbortOnDropHandle<()>,
}

struct Shared<T> {
    credentials: Arc<Credentials>,
    dialer: Dialer,
    purpose: Purpose,
    peers: Vec<Address>,
    report: watch::Receiver<Report>,
    received: mpsc::Sender<Received<T>>,
    directory: watch::Sender<Directory>,
    /// Two addresses may lead to one scheduler, which keeps one connection for each member.
    turns: Mutex<BTreeMap<NodeId, Arc<Mutex<()>>>>,
}

impl<T: DeserializeOwned + Send + 'static> Uplink<T> {
    /// `peers` are tried as well as the schedulers that the data directory remembers.
    pub fn start(
        credentials: &Arc<Credentials>,
        purpose: fn(Subscription) -> Purpose,
        peers: Vec<Address>,
    ) -> Result<Self> {
        let boot =
            std::fs::read("/proc/sys/kernel/random/boot_id").context("cannot read the boot id")?;
        let instance =
            token::sha256(&[&boot, credentials.dir().as_os_str().as_encoded_bytes()].concat());
        let (report, latest_report) = watch::channel::<Report>(Arc::new(|_| Vec::new()));
        let (sender, received) = mpsc::channel(16);
        let shared = Arc::new(Shared {
            credentials: credentials.clone(),
            dialer: Dialer::new(&credentials.ca, Some(credentials.certificate.clone()))?,
            purpose: purpose(Subscription {
                name: credentials.identity().membership.name,
                instance,
            }),
            peers,
            report: latest_report,
            received: sender,
            directory: watch::Sender::new(enrol::saved_directory(credentials.dir())?),
            turns: Mutex::default(),
        });
        let task = tokio::spawn(async move {
            tokio::join!(
                shared.follow_directory(),
                shared.credentials.keep_renewed(|| shared.addresses())
            );
        });
        Ok(Self { report, received, _task: AbortOnDropHandle::new(task) })
    }

    /// Replaces any report that a slow connection has not sent yet.
    pub fn report(&self, report: impl Serialize + Send + Sync + 'static) {
        self.report.send_replace(Arc::new(move |format| codec::frame_in(format, &report)));
    }

    /// Cancel-safe.
    pub async fn receive(&mut self) -> Received<T> {
        self.received.recv().await.expect("the task lives as long as the uplink")
    }
}

impl<T: DeserializeOwned + Send + 'static> Shared<T> {
    fn addresses(&self) -> Vec<Address> {
        self.peers.iter().chain(self.directory.borrow().schedulers.values()).cloned().collect()
    }

    async fn follow_directory(self: &Arc<Self>) {
        let mut changes = self.directory.subscribe();
        let mut links = BTreeMap::new();
        loop {
            let addresses = self.addresses();
            links.retain(|address, _| addresses.contains(address));
            for address in addresses {
                let (shared, to) = (self.clone(), address.clone());
                let link =
                    async move { quic::keep_connected(&to, |up| shared.link(&to, up)).await };
                links.entry(address).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(link)));
            }
            changes.changed().await.expect("this task holds the sender");
            let (directory, dir) = (changes.borrow().clone(), self.credentials.dir().to_owned());
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || directory.save(&dir)).await
            {
                tracing::warn!("{error:#}");
            }
        }
    }

    async fn connect(
        &self,
        scheduler: &Address,
    ) -> Result<(Connection, NodeId, OwnedMutexGuard<()>)> {
        loop {
            let connection = self.dialer.connect(scheduler).await?;
            let id = quic::peer(&connection).context("its certificate names no member")?.id;
            let turn = self.turns.lock().await.entry(id).or_default().clone();
            match turn.clone().try_lock_owned() {
                Ok(turn) => return Ok((connection, id, turn)),
                Err(_) => drop(connection),
            }
            drop(turn.lock().await);
        }
    }

    async fn link(&self, scheduler: &Address, up: Up) -> Result<Infallible> {
        let (connection, id, _turn) = self.connect(scheduler).await?;
        let still_trusted = || {
            ensure!(
                !self.directory.borrow().barred.contains(&id),
                "it has been removed from the cluster"
            );
            Ok(())
        };
        still_trusted()?;
        let hello =
            Hello { epoch: self.directory.borrow().stamp.epoch, purpose: self.purpose.clone() };
        let (Call { connection, mut send, mut receive }, answer) =
            quic::greet(connection, &hello).await?;
        if matches!(answer, Answer::Copy(_)) {
            self.credentials.set_aside();
        }
        match answer {
            Answer::Welcome => {}
            Answer::Removed | Answer::Copy(_) => {
                self.deliver(Received::Expelled(answer.trouble())).await;
                return std::future::pending().await;
            }
            other => bail!(other.trouble()),
        }
        up.mark();
        tracing::debug!("connected to the scheduler at {scheduler}");
        let format = quic::format(&connection);
        let reporting = async {
            let mut report = self.report.clone();
            loop {
                let frame_in = report.borrow_and_update().clone();
                send.write_all(&frame_in(format)).await?;
                if report.changed().await.is_err() {
                    // The uplink is being dropped, and this task with it.
                    std::future::pending::<()>().await;
                }
            }
        };
        let receiving = async {
            loop {
                let down = codec::read_in(format, &mut receive, codec::LARGE_FRAME).await?;
                still_trusted()?;
                match down {
                    Down::Directory(directory) => self.learn(directory),
                    Down::Update(update) => self.deliver(Received::Update(update)).await,
                }
            }
        };
        let answering = async {
            loop {
                let (send, receive) = connection.accept_bi().await?;
                still_trusted()?;
                self.deliver(Received::Question(send, receive)).await;
            }
        };
        tokio::select! {
            biased;
            ended = answering => ended,
            ended = reporting => ended,
            ended = receiving => ended,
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
            known.stamp.revision = heard.stamp.revision;
            std::mem::replace(known, heard) != *known
        });
    }
}
