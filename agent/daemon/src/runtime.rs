//! Launching supervisors, and staying in touch with them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result};
use berth_model::assignment::Assignment;
use berth_model::hardware::{Booking, DeviceId};
use berth_model::ids::ReplicaId;
use berth_model::report::Failure;
use berth_model::spec::{Download, Template};
use berth_supervisor::cgroup::{self, Cgroup};
use berth_supervisor::log::Log;
use berth_supervisor::protocol::{
    CONTROL_SOCKET, FromAgent, HostSetup, Launch, Order, Status, Steering, Trust,
};
use berth_wire::codec;
use berth_wire::disk::Record;
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, watch};

use crate::{Hosting, leftovers};

pub enum News {
    Status(ReplicaId, Status),
    Exited(ReplicaId, Option<Failure>),
}

pub struct Runtime {
    data_dir: PathBuf,
    host: HostSetup,
    trust: watch::Sender<Trust>,
    environment: Arc<[(OsString, OsString)]>,
    cgroup_parent: Option<PathBuf>,
    orders: BTreeMap<ReplicaId, watch::Sender<Option<Order>>>,
    news: mpsc::Sender<News>,
}

impl Runtime {
    pub async fn new(
        data_dir: &Path,
        host: HostSetup,
        trust: Trust,
        hosting: Hosting,
    ) -> Result<(Self, mpsc::Receiver<News>)> {
        DirBuilder::new().recursive(true).mode(0o700).create(data_dir.join("replicas"))?;
        let work = data_dir.join("work");
        fs::create_dir_all(&work)?;
        if host.run_as.is_some() {
            // Whatever the umask. Every file that berth keeps in them is private.
            for dir in [data_dir, &work] {
                let mode = fs::metadata(dir)?.permissions().mode();
                fs::set_permissions(dir, Permissions::from_mode(mode | 0o001))?;
            }
            let is_shut = |dir: &&Path| {
                fs::metadata(dir).is_ok_and(|it| it.permissions().mode() & 0o001 == 0)
            };
            if let Some(shut) = work.ancestors().find(is_shut) {
                tracing::warn!(
                    "model servers cannot reach their home folders through {}; use another --data-dir",
                    shut.display()
                );
            }
        }
        let cgroup_parent = cgroup::usable_parent();
        if cgroup_parent.is_none() {
            tracing::debug!("this user may not make cgroups, so CPU is read from process trees");
        }
        let (news, receiver) = mpsc::channel(256);
        let (data_dir, environment) = (data_dir.to_owned(), hosting.environment.into());
        Ok((
            Self {
                data_dir,
                host,
                trust: watch::Sender::new(trust),
                environment,
                cgroup_parent,
                orders: BTreeMap::new(),
                news,
            },
            receiver,
        ))
    }

    fn work_dir_of(&self, replica: &ReplicaId) -> PathBuf {
        self.data_dir.join("work").join(replica.as_str())
    }

    /// Takes over every replica that an earlier agent launched, running or not.
    pub fn adopt(&mut self) -> Result<Vec<(ReplicaId, Booking)>> {
        let mut adopted = Vec::new();
        for launch in launched(&self.data_dir)? {
            adopted.push((launch.replica.clone(), launch.booking.clone()));
            let moved = launch.host.listen != self.host.listen;
            let link = self.link(launch);
            if moved {
                // Gateways would look for it in vain. It is launched again once it has stopped.
                self.order(&link.launch.replica, Order::Drain);
            }
            let supervisor = connect(&link.dir).ok().map(|socket| (socket, None));
            tokio::spawn(link.attend(supervisor));
        }
        Ok(adopted)
    }

    pub fn engine(&self) -> Result<String, String> {
        Err("this version runs no containers".into())
    }

    pub fn downloads(&self) -> BTreeSet<Download> {
        BTreeSet::new()
    }

    /// Tells a running supervisor, if anything changed.
    pub fn steer(&self, _replica: &ReplicaId, _change: impl FnOnce(&mut Steering)) {}

    /// Has the supervisor kill the model server and start it again.
    #[allow(dead_code)]
    pub fn restart(&self, _replica: &ReplicaId, _reason: String) {}

    /// `devices` readies the booked devices, and gives their UUIDs or the reason that it cannot. It
    /// is dropped if the replica is stopped first.
    pub fn launch(
        &mut self,
        replica: ReplicaId,
        assignment: Assignment,
        template: Template,
        devices: impl Future<Output = Result<Vec<DeviceId>, String>> + Send + 'static,
    ) {
        let Assignment { booking, secrets, .. } = assignment;
        let name = format!("berth-{}-{replica}", self.host.id);
        let trust = self.trust.borrow().clone();
        let mut link = self.link(Launch {
            devices: Vec::new(),
            work_dir: self.work_dir_of(&replica),
            cgroup: self.cgroup_parent.as_ref().map(|parent| Cgroup::named(parent, &name)),
            host: self.host.clone(),
            replica,
            booking,
            template,
            secrets,
            trust,
        });
        let (dir, environment) = (link.dir.clone(), self.environment.clone());
        tokio::spawn(async move {
            match devices.await {
                Ok(devices) => link.launch.devices = devices,
                Err(why) => return link.exited(Some(why)).await,
            }
            let launch = link.launch.clone();
            let started = tokio::task::spawn_blocking(move || start(&dir, &launch, &environment));
            match started.await.unwrap_or_else(|error| Err(error.into())) {
                Ok((socket, child)) => link.attend(Some((socket, Some(child)))).await,
                Err(error) => {
                    link.exited(Some(format!("cannot start its supervisor: {error:#}"))).await
                }
            }
        });
    }

    /// Reaches the supervisors that are running too.
    pub fn change_trust(&self, change: impl FnOnce(&mut Trust)) {
        self.trust.send_if_modified(|trust| {
            let before = trust.clone();
            change(trust);
            before != *trust
        });
    }

    pub fn order(&self, replica: &ReplicaId, order: Order) {
        if let Some(orders) = self.orders.get(replica) {
            orders.send_replace(Some(order));
        }
    }

    pub fn forget(&mut self, replica: &ReplicaId) {
        self.orders.remove(replica);
        let dirs = [self.work_dir_of(replica), dir_of(&self.data_dir, replica)];
        tokio::task::spawn_blocking(move || {
            for dir in dirs.iter().filter(|dir| dir.exists()) {
                if let Err(error) = fs::remove_dir_all(dir) {
                    tracing::warn!("cannot remove {}: {error}", dir.display());
                }
            }
        });
    }

    fn link(&mut self, launch: Launch) -> Link {
        let (sender, orders) = watch::channel(None);
        self.orders.insert(launch.replica.clone(), sender);
        Link {
            dir: dir_of(&self.data_dir, &launch.replica),
            launch,
            orders,
            trust: self.trust.subscribe(),
            news: self.news.clone(),
        }
    }
}

/// Where there is no launch record, no supervisor was ever started.
fn launched(data_dir: &Path) -> Result<Vec<Launch>> {
    let dirs = fs::read_dir(data_dir.join("replicas")).into_iter().flatten();
    dirs.filter_map(|dir| {
        dir.map_err(Into::into).and_then(|dir| Launch::load(&dir.path())).transpose()
    })
    .collect()
}

/// Ends every replica of an agent that is not running.
pub async fn kill_replicas(data_dir: &Path) -> Result<()> {
    for launch in launched(data_dir)? {
        if let Ok(socket) = connect(&dir_of(data_dir, &launch.replica)) {
            socket.set_nonblocking(true)?;
            let mut socket = tokio::net::UnixStream::from_std(socket)?;
            let _ = codec::write(&mut socket, &FromAgent::Stop(Order::Kill)).await;
            let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
        }
        leftovers::clear(&launch).await;
    }
    Ok(())
}

/// Holds the launch record, the control socket and the log.
pub fn dir_of(data_dir: &Path, replica: &ReplicaId) -> PathBuf {
    data_dir.join("replicas").join(replica.as_str())
}

/// A socket's path may have only 107 bytes, and a data directory's can be longer.
fn with_socket_path<T>(dir: &Path, act: impl FnOnce(String) -> std::io::Result<T>) -> Result<T> {
    let dir = File::open(dir)?;
    Ok(act(format!("/proc/self/fd/{}/{CONTROL_SOCKET}", dir.as_raw_fd()))?)
}

fn connect(dir: &Path) -> Result<UnixStream> {
    with_socket_path(dir, UnixStream::connect)
}

fn start(
    dir: &Path,
    launch: &Launch,
    environment: &[(OsString, OsString)],
) -> Result<(UnixStream, Child)> {
    for dir in [dir, &launch.work_dir] {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
        made.with_context(|| format!("cannot make {}", dir.display()))?;
    }
    if let Some(account) = launch.host.run_as {
        std::os::unix::fs::lchown(&launch.work_dir, Some(account.uid), Some(account.gid))?;
    }
    launch.save(dir)?;
    // The supervisor inherits the socket, so there is no moment at which it cannot be reached.
    let _ = fs::remove_file(dir.join(CONTROL_SOCKET));
    let listener = with_socket_path(dir, UnixListener::bind)?;
    let socket = connect(dir)?;
    // This path holds the running release even after an upgrade has replaced the file.
    let child = Command::new("/proc/self/exe")
        .arg0("berth")
        .arg("supervise")
        .arg(dir)
        .current_dir("/")
        .env_clear()
        .envs(environment.iter().cloned())
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null())
        .stderr(berth_supervisor::log::open_for_appending(dir)?)
        .spawn()?;
    Ok((socket, child))
}

struct Link {
    dir: PathBuf,
    launch: Launch,
    orders: watch::Receiver<Option<Order>>,
    trust: watch::Receiver<Trust>,
    news: mpsc::Sender<News>,
}

impl Link {
    async fn attend(mut self, supervisor: Option<(UnixStream, Option<Child>)>) {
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
    async fn converse(&mut self, socket: UnixStream) -> std::io::Result<()> {
        socket.set_nonblocking(true)?;
        let (mut from, mut to) = tokio::net::UnixStream::from_std(socket)?.into_split();
        let hearing = async {
            while let Ok(status) = codec::read(&mut from, codec::SMALL_FRAME).await {
                let _ = self.news.send(News::Status(self.launch.replica.clone(), status)).await;
            }
        };
        let ordering = async {
            // An adopted supervisor has missed whatever changed while no agent ran.
            self.trust.mark_changed();
            loop {
                let message = tokio::select! {
                    Ok(()) = self.orders.changed() => self.orders.borrow().map(FromAgent::Stop),
                    Ok(()) = self.trust.changed() => Some(FromAgent::Trust(self.trust.borrow().clone())),
                    else => std::future::pending().await,
                };
                if let Some(message) = message {
                    let _ = codec::write(&mut to, &message).await;
                }
            }
        };
        tokio::select! {
            () = hearing => Ok(()),
            never = ordering => never,
        }
    }

    async fn exited(self, failure: Option<String>) {
        let _ = self
            .news
            .send(News::Exited(self.launch.replica, failure.map(Failure::without_log)))
            .await;
    }
}
