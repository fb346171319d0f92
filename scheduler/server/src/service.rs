//! Starts a scheduler's parts, and is what the rest of the program holds of it.

use std::convert::Infallible;
use std::net::UdpSocket;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use berth_model::access::MemberRole;
use berth_model::command::{CLUSTER_VERSION, Command, SchedulerRecord};
use berth_model::control::Control;
use berth_model::ids::{Address, HostName, Name, NodeId};
use berth_model::state::State;
use berth_web::PlainHttp;
use berth_wire::clock::{steady_now, wall_now};
use berth_wire::credentials::Credentials;
use berth_wire::disk::{DataDir, Record};
use berth_wire::enrol;
use berth_wire::protocol::{Applicant, Hello, Purpose};
use berth_wire::quic::{self, Dialer};

use crate::api::Api;
use crate::bootstrap::{self, AdminToken, Founding};
use crate::consensus::Options;
use crate::metrics::Metrics;
use crate::node::Node;
use crate::peers::{self, Peers};
use crate::{Core, Event, api, enrolment, sessions};

const COMPACT_AFTER_BYTES: usize = 4 << 20;
const HAND_OVER_LIMIT: Duration = Duration::from_secs(1);

pub struct Config {
    pub founding: Founding,
    pub name: Name,
    pub name_was_chosen: bool,
    /// Where members and clients reach this scheduler.
    pub address: Address,
    pub public_names: Vec<HostName>,
    /// Where other schedulers are now, if they have moved.
    pub peers: Vec<Address>,
    pub renew_after: Duration,
    /// Each `HOST:PORT` that metrics may be read from without TLS. Under `dev`, any may be.
    pub plain_http: Vec<String>,
    /// One user on one machine: commands run in their spec file's folder, in any project.
    pub dev: bool,
}

pub struct Scheduler {
    node: Arc<Node>,
    api: Arc<Api>,
    endpoint: quinn::Endpoint,
    admin_token: Option<String>,
}

impl Scheduler {
    /// It makes no progress until [`Self::run`] is polled.
    pub async fn start(dir: &DataDir, socket: UdpSocket, config: Config) -> Result<Self> {
        let Config {
            founding,
            name,
            name_was_chosen,
            address,
            public_names,
            peers: moved,
            renew_after,
            plain_http,
            dev,
        } = config;
        let plain = match dev {
            true => PlainHttp::Anywhere,
            false => PlainHttp::only(&plain_http).context("--allow-http")?,
        };
        let (dir, role) = (dir.path(), MemberRole::Scheduler);
        let record = SchedulerRecord { address, version: CLUSTER_VERSION };
        let applicant = Applicant {
            role,
            name,
            name_was_chosen,
            public_names: public_names.clone(),
            scheduler: Some(record.clone()),
        };
        let (identity, store, stored) = bootstrap::open(dir, founding, applicant, &record).await?;
        let (epoch, keys) = (
            stored.image.state.stamp.epoch.max(identity.membership.epoch),
            identity.keys.public()?,
        );
        let credentials = Credentials::new(dir, identity, public_names, renew_after)?;

        let dialer = Arc::new(Dialer::new(&credentials.ca, Some(credentials.certificate.clone()))?);
        let hello = Hello { epoch, purpose: Purpose::Raft(record.clone()) };
        let mut peers = Peers::new(credentials.id, dialer.clone(), hello);
        peers.follow(enrol::saved_directory(dir)?.schedulers);
        let options = Options {
            seed: fastrand::u64(..),
            compact_after_bytes: COMPACT_AFTER_BYTES,
            logger: slog::Logger::root(tracing_slog::TracingSlogDrain, slog::o!()),
        };
        let core = Core::new(credentials.id, stored, options, steady_now())?;
        let (disk, writes) = mpsc::channel();
        let node = Node::new(credentials.clone(), record, core, peers, disk)?;
        // With every scheduler's certificate expired, none could ask another.
        if credentials.due_in(wall_now()).is_zero()
            && let Ok(authority) = enrolment::authority(&node)
        {
            credentials.install(authority.issue(
                role,
                &keys,
                credentials.names(),
                wall_now(),
            )?)?;
        }

        let writer = node.clone();
        let write_log = move || store.commit_all(&writes, |outcome| writer.hear_from_disk(outcome));
        std::thread::Builder::new().name("raft log".into()).spawn(write_log)?;
        let endpoint = quic::serve(socket, &credentials)?;
        tokio::spawn(sessions::accept_all(node.clone(), endpoint.clone()));
        for address in moved {
            tokio::spawn(peers::find(node.clone(), dialer.clone(), address));
        }
        let admin_token = AdminToken::load(dir)?.map(|token| token.0);
        let metrics = Arc::new(Metrics::new(node.clone(), dialer, plain));
        let api = Arc::new(Api { node: node.clone(), metrics, dev });
        Ok(Self { node, api, endpoint, admin_token })
    }

    /// Returns only if the scheduler cannot go on.
    pub fn run(&self) -> impl Future<Output = Result<Infallible>> + Send + use<> {
        let (node, metrics) = (self.node.clone(), self.api.metrics.clone());
        async move {
            tokio::select! {
                ended = node.run() => ended,
                never = node.keep_own_record() => never,
                never = metrics.run() => never,
            }
        }
    }

    pub fn credentials(&self) -> &Arc<Credentials> {
        &self.node.credentials
    }

    /// Only the scheduler that founded or restored the cluster has it.
    pub fn admin_token(&self) -> Option<&str> {
        self.admin_token.as_deref()
    }

    pub fn api(&self) -> axum::Router {
        api::router(self.api.clone())
    }

    pub fn control(&self) -> Arc<dyn Control> {
        self.api.clone()
    }

    pub async fn join_token(&self, role: MemberRole) -> Result<String> {
        let (command, token) = enrolment::join_token(&self.node, role, Duration::from_secs(600), 1);
        self.node.write(command).await?;
        Ok(token)
    }

    /// The other schedulers' addresses, once they differ from `known`.
    pub async fn others_unless(&self, known: Option<&[Address]>) -> Vec<Address> {
        let others = |state: &State| self.node.other_schedulers(state);
        others(&self.node.state_where(|state| Some(&others(state)[..]) != known).await)
    }

    pub async fn remove_host(&self, host: NodeId) -> Result<()> {
        self.node.confirm(Duration::from_secs(5)).await;
        if self.node.state().members.contains_key(&host) {
            self.node.write(Command::RemoveMember(host)).await?;
        }
        Ok(())
    }

    pub async fn until_host_is_recorded(&self, host: NodeId) {
        self.node.state_where(|state| state.hosts.contains_key(&host)).await;
    }

    /// Lets another scheduler lead, so that stopping this one costs no election timeout.
    pub async fn hand_over(&self) {
        self.node.feed(Event::Retire(true));
        let _ = tokio::time::timeout(HAND_OVER_LIMIT, self.node.until_another_leads()).await;
    }

    /// Tells its callers that it is going, so that they need not wait for a timeout.
    pub async fn close(&self) {
        self.endpoint.close(0u32.into(), b"it is stopping");
        let _ = tokio::time::timeout(Duration::from_millis(100), self.endpoint.wait_idle()).await;
    }
}
