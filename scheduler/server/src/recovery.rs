//! Backups, and starting a cluster again from one or from a single surviving scheduler.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use berth_model::access::MemberRole;
use berth_model::command::{CLUSTER_VERSION, SchedulerRecord};
use berth_model::format;
use berth_model::ids::{Name, NodeId};
use berth_model::state::{AuditRecord, Member, State};
use berth_wire::cipher::CipherKey;
use berth_wire::clock::wall_now;
use berth_wire::disk::{self, DataDir};
use berth_wire::identity::{Identity, Keys};
use berth_wire::quic::Dialer;
use berth_wire::token;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::bootstrap::{self, ClusterSeed};
use crate::consensus::{Consensus, Options};
use crate::store::Store;

/// What a backup file holds.
#[derive(Serialize, Deserialize)]
struct SealedBackup {
    salt: [u8; 16],
    /// An exported [`ClusterSeed`].
    sealed: Vec<u8>,
}

const BACKUP_FORMAT: u8 = 1;

/// The backup before it is sealed, which happens where the passphrase is.
pub(crate) fn export(seed: &ClusterSeed) -> Vec<u8> {
    disk::seal(seed.state.format(), seed)
}

pub fn seal_backup(exported: Vec<u8>, passphrase: &str) -> Result<Vec<u8>> {
    disk::unseal::<ClusterSeed>(format::LATEST, &exported)
        .context("the scheduler's export is unreadable")?;
    let salt = token::random_bytes();
    let sealed = CipherKey::from_passphrase(passphrase, &salt).seal(exported);
    Ok(disk::seal(BACKUP_FORMAT, &SealedBackup { salt, sealed }))
}

/// Makes `dir` the data directory of the only scheduler of a new, paused epoch.
pub fn restore(dir: &DataDir, backup: &[u8], passphrase: &str, name: Name) -> Result<()> {
    let (dir, store_path) = (dir.path(), Store::path_in(dir.path()));
    let is_unused =
        Identity::load_as(MemberRole::Scheduler, dir)?.is_none() && !store_path.exists();
    ensure!(
        is_unused,
        "{} already holds a scheduler; restore into an empty directory",
        dir.display()
    );
    let SealedBackup { salt, sealed } =
        disk::unseal(BACKUP_FORMAT, backup).context("cannot read the backup")?;
    let exported = CipherKey::from_passphrase(passphrase, &salt)
        .open(&sealed)
        .context("the passphrase is wrong")?;
    let mut seed: ClusterSeed =
        disk::unseal(format::LATEST, &exported).context("cannot read the backup")?;
    let keys = Keys::generate()?;
    refound(&mut seed.state, &keys, name, "restore from a backup")?;
    bootstrap::establish(dir, &Store::open(store_path)?, seed, keys, Vec::new()).map(drop)
}

/// Makes a stopped scheduler the only one of a new, paused epoch.
pub async fn recover(dir: &DataDir) -> Result<()> {
    let dir = dir.path();
    let identity = Identity::load_as(MemberRole::Scheduler, dir)?;
    let Identity { membership, keys } =
        identity.with_context(|| format!("{} holds no scheduler", dir.display()))?;
    let store = Store::open(Store::path_in(dir))?;
    let mut stored = store.load()?;
    // Any entry that it holds may have been acknowledged by the others.
    stored.hard_state.commit =
        stored.entries.last().map_or(stored.image.index(), |last| last.index);
    let logger = slog::Logger::root(slog::Discard, slog::o!());
    let options = Options { seed: 0, compact_after_bytes: usize::MAX, logger };
    let mut consensus = Consensus::new(membership.id, stored, options)?;
    consensus.advance(wall_now(), &mut Vec::new())?;
    let mut state = consensus.state().clone();
    ensure!(
        state.schedulers.contains_key(&membership.id)
            || consensus.image().voters.contains(&membership.id.0),
        "this scheduler never caught up, or was removed; use another"
    );
    ensure_others_are_down(&state, membership.id, &membership.ca).await?;
    refound(&mut state, &keys, membership.name, "recover from one scheduler")?;
    let cluster_key = membership.cluster_key.context("the identity has no cluster key")?;
    let seed = ClusterSeed { state, ca: membership.ca, cluster_key };
    bootstrap::establish(dir, &store, seed, keys, membership.certificates.public_names).map(drop)
}

/// One that is running may have later changes, and would be barred with them.
async fn ensure_others_are_down(state: &State, own: NodeId, ca: &[u8]) -> Result<()> {
    let (dialer, mut calls) = (Arc::new(Dialer::new(ca, None)?), JoinSet::new());
    for (_, record) in state.schedulers.clone().into_iter().filter(|(id, _)| *id != own) {
        let dialer = dialer.clone();
        calls.spawn(async move { dialer.connect(&record.address).await.map(|_| record.address) });
    }
    match calls.join_all().await.into_iter().flatten().next() {
        Some(address) => bail!(
            "the scheduler at {address} is running; if a majority is gone for good, stop it first"
        ),
        None => Ok(()),
    }
}

fn refound(state: &mut State, keys: &Keys, name: Name, action: &str) -> Result<()> {
    let (id, now) = (keys.public()?.node_id(), wall_now());
    ensure!(
        state.version <= CLUSTER_VERSION,
        "the cluster was at version {}; use a newer berth",
        state.version
    );
    // It records its real address when it starts.
    let earlier = state
        .schedulers
        .get(&id)
        .or(state.schedulers.values().next())
        .context("it names no scheduler")?;
    let record = SchedulerRecord { address: earlier.address.clone(), version: CLUSTER_VERSION };
    state.removed.remove(&id);
    state.refound(
        id,
        Member { role: MemberRole::Scheduler, name: name.clone(), joined_with: None },
        record,
        now,
    );
    state.record_action(AuditRecord { at: now, by: name, action: action.into() });
    Ok(())
}
