//! Founding a cluster, joining one, or picking up where a data directory left off.

use std::path::Path;

use anyhow::{Result, ensure};
use berth_model::access::{Grant, MemberRole};
use berth_model::command::{CLUSTER_VERSION, Rejection, SchedulerRecord};
use berth_model::ids::HostName;
use berth_model::state::{State, Token};
use berth_wire::authority::Authority;
use berth_wire::cipher::CipherKey;
use berth_wire::clock::wall_now;
use berth_wire::disk::Record;
use berth_wire::identity::{Identity, Keys, Membership};
use berth_wire::protocol::Applicant;
use berth_wire::{enrol, token};
use serde::{Deserialize, Serialize};

use crate::consensus::{Stored, Write};
use crate::store::Store;

/// What to do if the data directory is new.
pub enum Founding {
    Init,
    Join(Option<String>),
}

/// Kept by the scheduler that founded or restored the cluster, for its `client.toml`.
#[derive(Serialize, Deserialize)]
pub struct AdminToken(pub String);

impl Record for AdminToken {
    const FILE: &str = "admin-token";
    const VERSION: u8 = 1;
}

/// All that a cluster can be started from.
#[derive(Serialize, Deserialize)]
pub struct ClusterSeed {
    pub state: State,
    pub ca: Vec<u8>,
    pub cluster_key: CipherKey,
}

pub async fn open(
    dir: &Path,
    founding: Founding,
    applicant: Applicant,
    record: &SchedulerRecord,
) -> Result<(Identity, Store, Stored)> {
    let is_member = Identity::load_as(MemberRole::Scheduler, dir)?.is_some();
    let path = Store::path_in(dir);
    // A voter that forgot its log could undo an acknowledged change.
    ensure!(
        !is_member || path.metadata().is_ok_and(|file| file.len() > 0),
        "{} is missing; empty the data directory and join as a new scheduler",
        path.display()
    );
    let store = Store::open(path)?;
    let stored = store.load()?;
    ensure!(
        is_member || (stored.image.index() <= 1 && stored.entries.is_empty()),
        "{} holds a cluster's log but no identity; restore that file, or use an empty directory",
        dir.display()
    );
    let version = stored.image.state.version;
    ensure!(version <= CLUSTER_VERSION, Rejection::SchedulerTooOld(version));
    let join_token = match founding {
        Founding::Init if !is_member => {
            let (ca, keys) = (Authority::create()?, Keys::generate()?);
            let state = State::founded(
                keys.public()?.node_id(),
                applicant.name,
                record.clone(),
                &ca.sealed_key,
            );
            let seed = ClusterSeed { state, ca: ca.certificate, cluster_key: ca.cluster_key };
            let (identity, stored) = establish(dir, &store, seed, keys, applicant.public_names)?;
            tracing::info!("founded a new cluster");
            return Ok((identity, store, stored));
        }
        Founding::Init => None,
        Founding::Join(token) => token,
    };
    ensure!(
        is_member || join_token.is_some(),
        "this scheduler belongs to no cluster; pass --init to start one, or --join TOKEN"
    );
    Ok((enrol::load_or_join(dir, join_token.as_deref(), applicant).await?, store, stored))
}

/// Makes the holder of `keys` the only scheduler of `seed`, with a new admin token. The identity
/// is written last, so an interrupted founding starts afresh.
pub fn establish(
    dir: &Path,
    store: &Store,
    seed: ClusterSeed,
    keys: Keys,
    public_names: Vec<HostName>,
) -> Result<(Identity, Stored)> {
    let ClusterSeed { mut state, ca, cluster_key } = seed;
    let (public, role, now) = (keys.public()?, MemberRole::Scheduler, wall_now());
    let certificates = Authority::unseal(&state.sealed_ca_key, &cluster_key)?.issue(
        role,
        &public,
        &public_names,
        now,
    )?;
    let (id, epoch, admin_token) = (public.node_id(), state.stamp.epoch, token::new_bearer_token());
    let token_name =
        if state.tokens.is_empty() { "admin".into() } else { format!("admin-{epoch}") };
    let token = Token { name: token_name.parse()?, grant: Grant::ADMIN, created: now };
    state.tokens.insert(token::hash(admin_token.as_bytes()), token);
    let name = state.members[&id].name.clone();
    let stored = Stored::founded(id, state);
    let (hard_state, image) = (stored.hard_state.clone(), Some(stored.image.clone()));
    store.commit(&[Write { hard_state, image, truncate_from: Some(0), ..Write::default() }])?;
    stored.image.state.directory().save(dir)?;
    AdminToken(admin_token).save(dir)?;
    let membership =
        Membership { id, role, name, epoch, ca, certificates, cluster_key: Some(cluster_key) };
    let identity = Identity { membership, keys };
    identity.save(dir)?;
    Ok((identity, stored))
}
