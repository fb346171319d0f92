//! The agent's side of the GPU monitor: what it is told about replicas, and where its ledger lies.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use berth_gpu::sim::{SimulatedGpus, User};
use berth_gpu::{Demand, Ledger, Monitor, Nvml, Rules, Stage, Steward, Tenant};
use berth_model::assignment::Assignments;
use berth_model::hardware::{Booking, Inventory, Part, Share};
use berth_model::ids::ReplicaId;
use berth_supervisor::protocol::Status;
use berth_wire::disk::Record;
use serde::{Deserialize, Serialize};

/// A driver can take seconds to wake its cards. A slower one is reported when it answers.
const FIRST_READING_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum GpuChoice {
    Nvml,
    Simulated(SimulatedGpus),
}

#[derive(Default, Serialize, Deserialize)]
struct SavedLedger(Ledger);

impl Record for SavedLedger {
    const FILE: &str = "gpus";
    const VERSION: u8 = 1;
}

/// Blocks until the GPUs have been read once.
pub fn start(choice: GpuChoice, rules: Rules, dir: &Path, demand: Demand) -> Result<Monitor> {
    let saved = SavedLedger::load(dir).map_err(|error| {
        anyhow!(
            "{error:#}; to start without it, delete it: quarantines are then forgotten, and the \
             partitions that berth made count as yours"
        )
    })?;
    let (SavedLedger(ledger), dir) = (saved.unwrap_or_default(), dir.to_owned());
    let save = move |ledger: &Ledger| {
        SavedLedger(ledger.clone()).save(&dir).map_err(|error| format!("{error:#}"))
    };
    let steward = match choice {
        GpuChoice::Nvml => Steward::new(Nvml::new(), rules, ledger, save),
        GpuChoice::Simulated(simulated) => Steward::new(simulated, rules, ledger, save),
    };
    let monitor = Monitor::run(steward, demand)?;
    monitor.wait_for_first(FIRST_READING_LIMIT);
    Ok(monitor)
}

/// A replica that may have processes, and what its supervisor last said.
pub type Running<'a> = (&'a ReplicaId, &'a Booking, Option<&'a Status>);

pub fn demand<'a>(assigned: &Assignments, running: impl Iterator<Item = Running<'a>>) -> Demand {
    let tenant = |id: &ReplicaId, booking: &Booking, stage, server| {
        let claims = booking.claims.clone();
        (!claims.is_empty()).then(|| (id.clone(), Tenant { claims, stage, server }))
    };
    let assignments = assigned.replicas.iter();
    let mut tenants: BTreeMap<_, _> =
        assignments.filter_map(|(id, it)| tenant(id, &it.booking, Stage::Assigned, None)).collect();
    tenants.extend(running.filter_map(|(id, booking, status)| {
        let stage = Stage::Running { ancestor: status.and_then(|it| it.ancestor) };
        tenant(id, booking, stage, status.and_then(|it| it.life.pid))
    }));
    Demand { tenants, cleared: assigned.cleared.clone() }
}

/// On a simulated GPU, a replica's part is busy while the replica is.
pub fn simulate_use<'a>(
    gpus: &SimulatedGpus,
    host: &Inventory,
    running: impl Iterator<Item = Running<'a>>,
) {
    gpus.set_users(running.flat_map(|(_, booking, status)| {
        booking.claims.iter().filter_map(move |claim| {
            Some(User {
                device: host.device_of(claim)?.clone(),
                pid: status?.ancestor?,
                share: if let Part::Share(share) = claim.part { share } else { Share::WHOLE },
                busy: status?.busy.unwrap_or_default(),
            })
        })
    }));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_ledger_is_refused_with_the_remedy() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(SavedLedger::FILE), "ber").unwrap();
        let started = start(GpuChoice::Nvml, Rules::default(), dir.path(), Demand::default());
        let error = started.err().unwrap().to_string();
        assert!(error.contains("gpus: it is damaged") && error.contains("delete it"), "{error}");
    }
}
