//! Launching supervisors, and staying in touch with them.

mod link;
mod socket;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result};
use berth_model::assignment::{Assignment, Assignments};
use berth_model::hardware::{Booking, DeviceId};
use berth_model::ids::ReplicaId;
use berth_model::report::{Condition, Failure, Life, Startup};
use berth_model::spec::{Download, Template};
use berth_model::units::Cpu;
use berth_supervisor::cgroup::{self, Cgroup};

use berth_supervisor::protocol::{FromAgent, HostSetup, Launch, Order, Status, Steering, Trust};
use berth_wire::codec;
use berth_wire::disk::Record;
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, watch};

use self::link::{Controls, Link};
use self::socket::Socket;
use crate::prepare::Preparer;
use crate::{Hosting, leftovers};

pub enum News {
    Status(ReplicaId, Status),
    Exited(ReplicaId, Option<Failure>),
    /// It was never started, and has no process.
    Unprepared(ReplicaId, Failure),
}

pub struct Runtime {
    data_dir: PathBuf,
    host: HostSetup,
    trust: watch::Sender<Trust>,
    environment: Arc<[(OsString, OsString)]>,
    cgroup_parent: Option<Cgroup>,
    preparer: Arc<Preparer>,
    controls: BTreeMap<ReplicaId, Controls>,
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
        let (data_dir, environment) = (data_dir.to_owned(), hosting.environment.clone().into());
        let preparer = Preparer::start(&data_dir, host.id, hosting).await?.into();
        Ok((
            Self {
                data_dir,
                host,
                trust: watch::Sender::new(trust),
                environment,
                cgroup_parent,
                preparer,
                controls: BTreeMap::new(),
                news,
            },
            receiver,
        ))
    }

    fn work_dir_of(&self, replica: &ReplicaId) -> PathBuf {
        self.data_dir.join("work").join(replica.as_str())
    }

    /// Takes over every replica that an earlier agent launched, running or not.
    pub fn adopt(&mut self, assigned: &Assignments) -> Result<Vec<(ReplicaId, Booking)>> {
        let mut adopted = Vec::new();
        for mut launch in launched(&self.data_dir)? {
            // The record may be out of date, and output that was to be dropped must not be kept.
            let assignment = assigned.replicas.get(&launch.replica);
            launch.steering.logging = assignment.is_some_and(|it| it.logging);
            if let Some(assignment) = assignment {
                launch.steering.scaling.clone_from(&assignment.scaling);
            }
            adopted.push((launch.replica.clone(), launch.booking.clone()));
            let moved = launch.host.listen != self.host.listen;
            let mut link = self.link(launch);
            link.files = self.preparer.hold_again(&link.launch);
            if moved {
                // Gateways would look for it in vain. It is launched again once it has stopped.
                self.order(&link.launch.replica, Order::Drain);
            }
            let supervisor = Socket::connect(&link.dir).ok().map(|socket| (socket, None));
            tokio::spawn(link.attend(supervisor));
        }
        Ok(adopted)
    }

    /// The container engine's name, or why there is none.
    pub fn engine(&self) -> Result<String, String> {
        self.preparer.engine()
    }

    /// A machine type's CPUs can be a little more than is booked.
    pub fn cpu_asked(&self, replica: &ReplicaId) -> Option<Cpu> {
        self.controls.get(replica).map(|controls| controls.cpu_asked)
    }

    pub fn storage(&self) -> berth_artifacts::Storage {
        self.preparer.storage()
    }

    pub fn downloads(&self) -> BTreeSet<Download> {
        self.preparer.downloads()
    }

    /// `devices` readies the booked devices, and gives their UUIDs or the reason that it cannot. It
    /// is dropped if the replica is stopped first.
    pub fn launch(
        &mut self,
        replica: ReplicaId,
        assignment: Assignment,
        template: Template,
        devices: impl Future<Output = Result<Vec<DeviceId>, String>> + Send + 'static,
    ) {
        let name = format!("berth-{}-{replica}", self.host.id);
        let trust = self.trust.borrow().clone();
        let mut link = self.link(Launch {
            work_dir: self.work_dir_of(&replica),
            cgroup: self.cgroup_parent.as_ref().map(|parent| parent.child(&name)),
            host: self.host.clone(),
            replica: replica.clone(),
            booking: assignment.booking.clone(),
            template,
            secrets: assignment.secrets.clone(),
            steering: Steering {
                logging: assignment.logging,
                gpu_busy: false,
                scaling: assignment.scaling.clone(),
                has_batch_work: false,
            },
            trust,
            devices: Vec::new(),
            artifacts: BTreeMap::new(),
            container: None,
            startup: Startup::default(),
        });
        let (preparer, environment) = (self.preparer.clone(), self.environment.clone());
        tokio::spawn(async move {
            let tell = |progress| {
                let life = Life { condition: Condition::Preparing(progress), ..Life::default() };
                let _ = link
                    .news
                    .try_send(News::Status(replica.clone(), Status { life, ..Status::default() }));
            };
            let prepared = tokio::select! {
                prepared = preparer.prepare(&mut link.launch, &assignment, devices, tell) => Some(prepared),
                _ = link.orders.changed() => None,
            };
            match prepared {
                Some(Ok(files)) => link.files = files,
                Some(Err(error)) => {
                    tracing::warn!("replica {replica}: {error:#}");
                    let failure = Failure::without_log(format!("{error:#}"));
                    return drop(link.news.send(News::Unprepared(replica, failure)).await);
                }
                None => return link.exited(None).await,
            }
            link.launch.steering = link.steering.borrow().clone();
            link.launch.trust = link.trust.borrow().clone();
            let (dir, launch) = (link.dir.clone(), link.launch.clone());
            let started = tokio::task::spawn_blocking(move || start(&dir, &launch, &environment));
            match started.await.unwrap_or_else(|error| Err(error.into())) {
                Ok((socket, child)) => link.attend(Some((socket, Some(child)))).await,
                Err(error) => {
                    link.exited(Some(format!("cannot start its supervisor: {error:#}"))).await
                }
            }
        });
    }

    /// Tells a running supervisor, if anything changed.
    pub fn steer(&self, replica: &ReplicaId, change: impl FnOnce(&mut Steering)) {
        if let Some(controls) = self.controls.get(replica) {
            send_if_changed(&controls.steering, change);
        }
    }

    /// Has the supervisor kill the model server and start it again.
    pub fn restart(&self, replica: &ReplicaId, reason: String) {
        if let Some(controls) = self.controls.get(replica) {
            controls.restart.send_replace(reason);
        }
    }

    /// Reaches the supervisors that are running too.
    pub fn change_trust(&self, change: impl FnOnce(&mut Trust)) {
        send_if_changed(&self.trust, change);
    }

    pub fn order(&self, replica: &ReplicaId, order: Order) {
        if let Some(controls) = self.controls.get(replica) {
            controls.order.send_replace(Some(order));
        }
    }

    pub fn forget(&mut self, replica: &ReplicaId) {
        self.controls.remove(replica);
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
        let (order, orders) = watch::channel(None);
        let (steer, steering) = watch::channel(launch.steering.clone());
        let (restart, restarts) = watch::channel(String::new());
        let cpu_asked = launch.template.resources.cpu_asked(&launch.booking);
        let controls = Controls { order, steering: steer, restart, cpu_asked };
        self.controls.insert(launch.replica.clone(), controls);
        Link {
            dir: dir_of(&self.data_dir, &launch.replica),
            launch,
            files: Vec::new(),
            orders,
            steering,
            restarts,
            trust: self.trust.subscribe(),
            news: self.news.clone(),
        }
    }
}

fn send_if_changed<T: Clone + PartialEq>(sender: &watch::Sender<T>, change: impl FnOnce(&mut T)) {
    sender.send_if_modified(|value| {
        let before = value.clone();
        change(value);
        before != *value
    });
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
        if let Ok(socket) = Socket::connect(&dir_of(data_dir, &launch.replica)) {
            let mut socket = socket.into_stream()?;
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

fn start(
    dir: &Path,
    launch: &Launch,
    environment: &[(OsString, OsString)],
) -> Result<(Socket, Child)> {
    for dir in [dir, &launch.work_dir] {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
        made.with_context(|| format!("cannot make {}", dir.display()))?;
    }
    if let Some(account) = launch.host.run_as {
        std::os::unix::fs::lchown(&launch.work_dir, Some(account.uid), Some(account.gid))?;
    }
    launch.save(dir)?;
    // The supervisor inherits the socket, so there is no moment at which it cannot be reached.
    let (listener, socket) = (socket::listen(dir)?, Socket::connect(dir)?);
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
