//! A whole cluster, streaming and taking writes, through random kills, pauses and partitions.
//!
//! `BERTH_CHAOS_FAULTS` sets how many, and `BERTH_CHAOS_SEED` which. A seed repeats the choices,
//! but not the timing.

mod api;
mod blame;
mod faults;
mod fleet;
mod gpus;
mod load;
mod plan;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard};

use berth_model::api::{DeploymentState, Presence, Status};
use fastrand::Rng;
use tokio::task::JoinSet;

use self::fleet::Fleet;
use self::gpus::Model;
use self::writes::{Change, PARKED, Register};
use crate::harness::{until, until_true};

/// What the clients, the writers and the watcher of GPUs have seen.
#[derive(Default)]
struct History {
    ending: bool,
    requests_sent: u64,
    whole_streams: BTreeMap<&'static str, u64>,
    failures: Vec<load::Failure>,
    acknowledged: BTreeMap<Change, u64>,
    writes_in_doubt: u64,
    /// Every model server that has run, by pid.
    models: BTreeMap<u32, Model>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<History>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, History> {
        self.0.lock().unwrap()
    }
}

fn setting<T: std::str::FromStr<Err: Debug>>(name: &str) -> Option<T> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

#[tokio::test]
async fn random_faults_lose_no_change_share_no_gpu_and_fail_no_other_request() {
    let seed = setting("BERTH_CHAOS_SEED").unwrap_or_else(|| fastrand::u64(..));
    let count = setting("BERTH_CHAOS_FAULTS").unwrap_or(plan::KINDS.len());
    assert!(count >= plan::KINDS.len(), "it takes {} faults to try each kind", plan::KINDS.len());
    println!("BERTH_CHAOS_SEED={seed} BERTH_CHAOS_FAULTS={count}");
    let (mut random, history) = (Rng::with_seed(seed), Shared::default());
    let mut fleet = Fleet::start().await;

    let mut workers = JoinSet::new();
    workers.spawn(gpus::watch(fleet.gpus.clone(), history.clone()));
    load::start(&mut workers, &fleet, &history);
    writes::start(&mut workers, &fleet, &history, random.fork());
    let mut harms = Vec::new();
    let storm = async {
        for round in plan::rounds(count, &mut random) {
            until_work_goes_on(&fleet, &history).await;
            harms.extend(faults::inflict(&mut fleet, round).await);
        }
        until_work_goes_on(&fleet, &history).await;
        until_true("every kind of change is made, and a GPU changes hands", || {
            let history = history.lock();
            history.acknowledged.len() == Change::ALL.len() && gpus::handovers(&history.models) > 0
        })
        .await;
    };
    tokio::select! {
        () = storm => history.lock().ending = true,
        ended = workers.join_next() => panic!("a check failed: {:?}", ended.unwrap().err()),
    }
    let mut registers: Vec<Register> = workers.join_all().await.into_iter().flatten().collect();

    for scheduler in &fleet.schedulers() {
        let look = async || (api::status(scheduler).await, fleet.gpus.models());
        let settled = |(status, models): &(Option<Status>, Vec<Model>)| {
            status.as_ref().is_some_and(|status| has_converged(status, models))
        };
        let status = until("the cluster converges", look, settled).await.0.unwrap();
        registers.iter_mut().for_each(|register| register.check(&status));
    }
    fleet.assert_nothing_panicked();

    let history = history.lock();
    let excused = blame::explain(&history, &fleet.taken(), &harms);
    assert!(!excused.is_empty(), "no fault was felt, so the load proves nothing");
    println!(
        "{count} faults; {} whole streams; failed requests by cause: {excused:?}\n\
         acknowledged: {:?}; {} writes in doubt; {} model servers; {} GPU handovers",
        history.whole_streams.values().sum::<u64>(),
        history.acknowledged,
        history.writes_in_doubt,
        history.models.len(),
        gpus::handovers(&history.models),
    );
}

async fn until_work_goes_on(fleet: &Fleet, history: &Shared) {
    let counts = async || {
        let history = history.lock();
        let streams = fleet.entrances.keys().map(|name| history.whole_streams.get(name).copied());
        streams.chain([history.acknowledged.values().copied().reduce(|a, b| a + b)]).collect()
    };
    let before: Vec<_> = counts().await;
    until("every gateway streams, and a write is acknowledged", counts, |now| {
        now.iter().zip(&before).all(|(now, before)| now > before)
    })
    .await;
}

/// Every member is heard, and the model servers that run are exactly those that were asked for.
fn has_converged(status: &Status, models: &[Model]) -> bool {
    let hosts = status.hosts.iter().map(|host| host.state);
    let mut members = hosts.chain(status.gateways.iter().map(|gateway| gateway.state));
    let mut placeable =
        status.deployments.iter().filter(|it| !it.name.as_str().starts_with(PARKED));
    let listed: BTreeSet<_> = (status.deployments.iter().flat_map(|it| &it.replicas))
        .map(|replica| (replica.id.to_string(), replica.pid, replica.devices[0].to_string()))
        .collect();
    let running = models.iter().map(|it| (it.replica.clone(), Some(it.pid), it.gpu.clone()));
    members.all(|state| state == Presence::Ready)
        && status.schedulers.iter().all(|scheduler| scheduler.reachable)
        && listed == running.collect()
        && placeable.all(|it| {
            it.state == DeploymentState::Deployed
                && [it.desired, it.ready, it.replicas.len() as u32] == [it.min; 3]
                && it.replicas.iter().all(|replica| !replica.outdated)
        })
}
