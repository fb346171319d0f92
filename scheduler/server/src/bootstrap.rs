//! Founding a cluster, joining one, or picking up where a data directory left off.

use std::path::Path;

use anyhow::{Result, ensure};
use berth_model::access::MemberRole;
use berth_model::ids::Address;
use berth_model::state::State;
use berth_wire::authority::Authority;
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

/// The first token, kept by the founder alone.
#[derive(Serialize, Deserialize)]
pub struct AdminToken(pub String);

impl Record for AdminToken {
    const FILE: &str = "admin-token";
    const VERSION: u8 = 1;
}

pub async fn open(
    dir: &Path,
    founding: Founding,
    applicant: Applicant,
    address: &Address,
) -> Result<(Identity, Store, Stored)> {
    let is_member = Identity::load_as(MemberRole::Scheduler, dir)?.is_some();
    let path = Store::path_in(dir);
    // A voter that forgot its log could undo an acknowledged change.
    ensure!(
        !is_member || path.metadata().is_ok_and(|file| file.len() > 0),
        "{} is missing; restore it, or empty the data directory and join as a new scheduler",
        path.display()
    );
    let store = Store::open(path)?;
    let stored = store.load()?;
    ensure!(
        is_member || (stored.image.index() <= 1 && stored.entries.is_empty()),
        "{} holds a cluster's log but no identity; restore that file, or use an empty directory",
        dir.display()
    );
    let join_token = match founding {
        Founding::Init if !is_member => {
            let (identity, stored) = found(dir, &store, applicant, address)?;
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

/// The identity is written last, so an interrupted attempt starts afresh.
fn found(
    dir: &Path,
    store: &Store,
    applicant: Applicant,
    address: &Address,
) -> Result<(Identity, Stored)> {
    let (ca, keys) = (Authority::create()?, Keys::generate()?);
    let (public, role) = (keys.public()?, MemberRole::Scheduler);
    let authority = Authority::unseal(&ca.sealed_key, &ca.cluster_key)?;
    let certificates = authority.issue(role, &public, &applicant.public_names)?;
    let (id, name, admin_token) = (public.node_id(), applicant.name, token::new_bearer_token());
    let admin_hash = token::hash(admin_token.as_bytes());
    let state = State::founded(id, name.clone(), address.clone(), admin_hash, &ca.sealed_key);
    let epoch = state.stamp.epoch;
    state.directory().save(dir)?;
    AdminToken(admin_token).save(dir)?;
    let stored = Stored::founded(id, state);
    let (hard_state, image) = (stored.hard_state.clone(), Some(stored.image.clone()));
    store.commit(&[Write { hard_state, image, ..Write::default() }])?;
    let cluster_key = Some(ca.cluster_key);
    let membership =
        Membership { id, role, name, epoch, ca: ca.certificate, certificates, cluster_key };
    let identity = Identity { membership, keys };
    identity.save(dir)?;
    tracing::info!("founded a new cluster");
    Ok((identity, stored))
}
