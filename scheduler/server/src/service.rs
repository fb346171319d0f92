//! Starts a scheduler's parts, and is what the rest of the program holds of it.

use std::convert::Infallible;
use std::net::UdpSocket;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use berth_model::access::MemberRole;
use berth_model::command::Command;
use berth_model::ids::{Address, HostName, Name, NodeId};
use berth_model::state::State;
use berth_wire::clock::steady_now;
use berth_wire::disk::{DataDir, Record};
use berth_wire::enrol;
use berth_wire::identity::Identity;
use berth_wire::protocol::{Applicant, Hello, Purpose};
use berth_wire::quic::{self, Dialer};

use crate::bootstrap::{self, AdminToken, Founding};
use crate::consensus::Options;
use crate::node::Node;
use crate::peers::Peers;
use crate::{Core, Event, api, enrolment, sessions};

const COMPACT_AFTER_BYTES: usize = 4 << 20;

pub struct Config {
    pub founding: Founding,
    pub name: Name,
    pub name_was_chosen: bool,
    /// Where members and clients reach this scheduler.
    pub address: Address,
    pub public_names: Vec<HostName>,
    /// One user on one machine: commands run in their spec file's folder, in any project.
    pub dev: bool,
}

pub struct Scheduler {
    node: Arc<Node>,
    endpoint: quinn::Endpoint,
    dev: bool,
    admin_token: Option<String>,
}

impl Scheduler {
    /// It makes no progress until [`Self::run`] is polled.
    pub async fn start(dir: &DataDir, socket: UdpSocket, config: Config) -> Result<Self> {
        let Config { founding, name, name_was_chosen, address, public_names, dev } = config;
        let (dir, role) = (dir.path(), MemberRole::Scheduler);
        let applicant = Applicant {
            role,
            name,
            name_was_chosen,
            public_names: public_names.clone(),
            address: Some(address.clone()),
        };
        let (mut identity, store, stored) =
            bootstrap::open(dir, founding, applicant, &address).await?;
        if identity.membership.certificates.public_names != public_names {
            let authority = enrolment::authority(&identity, &stored.image.state)
                .context("cannot change the names in the certificate before catching up")?;
            identity.membership.certificates =
                authority.issue(role, &identity.keys.public()?, &public_names)?;
            identity.save(dir)?;
        }

        let epoch = stored.image.state.stamp.epoch.max(identity.membership.epoch);
        let dialer = Dialer::new(identity.ca(), Some(identity.credential()))?;
        let hello = Hello { epoch, purpose: Purpose::Raft(address.clone()) };
        let mut peers = Peers::new(identity.id(), dialer, hello);
        peers.follow(&enrol::saved_directory(dir)?.schedulers);
        let options = Options {
            seed: fastrand::u64(..),
            compact_after_bytes: COMPACT_AFTER_BYTES,
            logger: slog::Logger::root(tracing_slog::TracingSlogDrain, slog::o!()),
        };
        let core = Core::new(identity.id(), stored, options, steady_now())?;
        let endpoint = quic::serve(socket, &identity)?;
        let (disk, writes) = mpsc::channel();
        let node = Node::new(identity, address, core, peers, disk)?;
        let writer = node.clone();
        std::thread::Builder::new().name("raft log".into()).spawn(move || {
            store.commit_all(&writes, |number| writer.feed(Event::Synced(number)))
        })?;
        tokio::spawn(sessions::accept_all(node.clone(), endpoint.clone()));
        let admin_token = AdminToken::load(dir)?.map(|token| token.0);
        Ok(Self { node, endpoint, dev, admin_token })
    }

    /// Returns only if the scheduler cannot go on.
    pub fn run(&self) -> impl Future<Output = Result<Infallible>> + Send + use<> {
        let node = self.node.clone();
        async move {
            tokio::select! {
                ended = node.run() => ended,
                never = keep_address_recorded(&node) => never,
            }
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.node.identity
    }

    /// Only the scheduler that founded the cluster has it.
    pub fn admin_token(&self) -> Option<&str> {
        self.admin_token.as_deref()
    }

    pub fn api(&self) -> axum::Router {
        api::router(self.node.clone(), self.dev)
    }

    pub async fn join_token(&self, role: MemberRole) -> Result<String> {
        Ok(enrolment::create_join_token(&self.node, role, Duration::from_secs(600), 1).await?)
    }

    /// The other schedulers' addresses, once they differ from `known`.
    pub async fn others_unless(&self, known: Option<&[Address]>) -> Vec<Address> {
        let others = |state: &State| self.node.other_schedulers(state);
        others(&self.node.state_where(|state| Some(&others(state)[..]) != known).await)
    }

    pub async fn remove_host(&self, host: NodeId) -> Result<()> {
        self.node.write(Command::RemoveHost(host)).await?;
        Ok(())
    }

    pub async fn until_host_is_recorded(&self, host: NodeId) {
        self.node.state_where(|state| state.hosts.contains_key(&host)).await;
    }

    /// Tells its callers that it is going, so that they need not wait for a timeout.
    pub async fn close(&self) {
        self.endpoint.close(0u32.into(), b"it is stopping");
        let _ = tokio::time::timeout(Duration::from_millis(100), self.endpoint.wait_idle()).await;
    }
}

async fn keep_address_recorded(node: &Node) -> ! {
    let (id, address) = (node.identity.id(), &node.address);
    loop {
        node.state_where(|state| state.schedulers.get(&id).is_some_and(|known| known != address))
            .await;
        if let Err(error) = node.write(Command::SetSchedulerAddress(id, address.clone())).await {
            tracing::warn!("cannot record this scheduler's new address yet: {error}");
        }
    }
}
