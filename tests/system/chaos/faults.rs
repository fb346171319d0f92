//! Inflicts faults, heals them, and records whose requests they may fail.

use std::time::{Duration, Instant};

use berth_model::api::{ReplicaState, Status};
use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::sleep;

use super::api;
use super::blame::{Harm, Victim};
use super::fleet::{AGENTS, FIRST_REPLICAS, Fleet, GATEWAYS, ROLLING, SCHEDULERS, STEADY};
use super::gpus::Model;
use super::plan::{Fault, Round, Target};
use crate::harness::{is_running, until, until_true};

/// A shorter pause reaches none of berth's timeouts, so it may fail no request at all.
const HARMLESS_PAUSE: Duration = Duration::from_secs(10);
/// How long after a replica's death a busy gateway may still hand it a request.
const TIME_TO_NOTICE: Duration = Duration::from_secs(1);

type Names = Vec<&'static str>;

#[derive(Debug)]
enum Struck {
    Services(Names),
    Process(u32, Model),
    Links { from: Names, to: Names },
}

pub async fn inflict(fleet: &mut Fleet, Round { faults, hold, mut random }: Round) -> Vec<Harm> {
    let leader = api::leader(&fleet.entrances[SCHEDULERS[0]], None).await;
    let (leader, followers): (Names, Names) = SCHEDULERS.iter().partition(|name| **name == leader);
    let witness = fleet.entrances[followers[0]].clone();
    let mut open = Vec::new();
    for fault in faults {
        let (struck, began) = (choose(fleet, fault, leader[0], &mut random).await, Instant::now());
        println!("{began:?} {fault:?}: {struck:?}");
        strike(fleet, fault, &struck);
        if fault.deposes_leader() {
            api::leader(&witness, Some(leader[0])).await;
        }
        if let (Fault::HostLoss, Struck::Links { from, .. }) = (fault, &struck) {
            let replaced = |status: &Option<Status>| {
                status.as_ref().is_some_and(|it| ready_elsewhere(it, from[0]) == FIRST_REPLICAS)
            };
            until("its replicas are replaced", async || api::status(&witness).await, replaced)
                .await;
        }
        open.push((fault, struck, began));
        sleep(Duration::from_millis(random.u64(..300))).await;
    }
    sleep(hold).await;
    open.iter().for_each(|(fault, struck, _)| heal(fleet, *fault, struck));
    let (healed, mut harms) = (Instant::now(), Vec::new());
    for (fault, struck, began) in open {
        let over = match (fault, &struck) {
            (Fault::Pause(_), _) if healed - began < HARMLESS_PAUSE => continue,
            (_, Struck::Services(names)) => until_serving(fleet, names).await,
            (Fault::Kill(_), Struck::Process(_, model)) => {
                until_true("the model server is gone", || !is_running(model.pid)).await;
                Instant::now() + TIME_TO_NOTICE
            }
            // TCP doubles its waits, so a connection can stay silent for as long again.
            _ => healed + (healed - began),
        };
        harms
            .extend(victims(struck).into_iter().map(|victim| Harm { victim, during: began..over }));
    }
    harms
}

async fn choose(fleet: &Fleet, fault: Fault, leader: &'static str, random: &mut Rng) -> Struck {
    let some = |names: &[&'static str], count, random: &mut Rng| {
        Struck::Services(random.choose_multiple(names.iter().copied(), count))
    };
    let against_the_rest = |side: Names, outwards| {
        let rest = Fleet::members().filter(|name| !side.contains(name)).collect();
        let (from, to) = if outwards { (side, rest) } else { (rest, side) };
        Struck::Links { from, to }
    };
    match fault {
        Fault::Kill(target) | Fault::Pause(target) => match target {
            Target::Leader => Struck::Services(vec![leader]),
            Target::TwoSchedulers => some(&SCHEDULERS, 2, random),
            Target::AllSchedulers => Struck::Services(SCHEDULERS.into()),
            Target::Agent => some(&AGENTS, 1, random),
            Target::Gateway => some(&GATEWAYS, 1, random),
            Target::Supervisor | Target::ModelServer => {
                let model = any_model(fleet, &[STEADY, ROLLING], random).await;
                let pid = if target == Target::Supervisor { model.supervisor } else { model.pid };
                Struck::Process(pid, model)
            }
        },
        Fault::Split => {
            let company = AGENTS.into_iter().chain(GATEWAYS).filter(|_| random.bool());
            against_the_rest(company.chain([leader]).collect(), true)
        }
        Fault::OneWayCut => {
            let members: Names = Fleet::members().chain([leader; 3]).collect();
            against_the_rest(vec![random.choice(members).unwrap()], random.bool())
        }
        Fault::HostLoss => {
            against_the_rest(vec![any_model(fleet, &[STEADY], random).await.host], true)
        }
    }
}

async fn any_model(fleet: &Fleet, deployments: &[&str], random: &mut Rng) -> Model {
    let look = async || {
        let mut models = fleet.gpus.models();
        // Pid 1 is the parent of one that is dying with its supervisor.
        models.retain(|model| {
            model.supervisor > 1 && deployments.iter().any(|name| model.replica.starts_with(name))
        });
        models
    };
    let models = until("a model server runs", look, |models| !models.is_empty()).await;
    models[random.usize(..) % models.len()].clone()
}

fn strike(fleet: &mut Fleet, fault: Fault, struck: &Struck) {
    match (fault, struck) {
        (Fault::Pause(_), _) => send(fleet, struck, Signal::SIGSTOP),
        (_, Struck::Links { from, to }) => {
            fleet.network().cut(from, to);
            if fault != Fault::OneWayCut {
                fleet.network().cut(to, from);
            }
        }
        _ => send(fleet, struck, Signal::SIGKILL),
    }
}

fn heal(fleet: &mut Fleet, fault: Fault, struck: &Struck) {
    match (fault, struck) {
        (Fault::Pause(_), _) => send(fleet, struck, Signal::SIGCONT),
        (_, Struck::Services(names)) => names.iter().for_each(|name| fleet.restart(name)),
        (_, Struck::Links { .. }) => Fleet::members().for_each(|name| fleet.network().mend(name)),
        // Restarting a replica is berth's job.
        (_, Struck::Process(..)) => {}
    }
}

fn send(fleet: &mut Fleet, struck: &Struck, signal: Signal) {
    match struck {
        Struck::Services(names) => names.iter().for_each(|name| fleet.service(name).send(signal)),
        // A rollout may have just ended it.
        Struck::Process(pid, _) => _ = kill(Pid::from_raw(*pid as i32), signal),
        Struck::Links { .. } => unreachable!("links take no signals"),
    }
}

async fn until_serving(fleet: &Fleet, names: &[&str]) -> Instant {
    for caller in names.iter().filter_map(|name| fleet.entrances.get(name)) {
        until("it serves again", async || api::get(caller, "/healthz").await, Option::is_some)
            .await;
    }
    Instant::now()
}

fn ready_elsewhere(status: &Status, host: &str) -> u32 {
    let steady = status.deployments.iter().filter(|it| it.name.as_str() == STEADY);
    let replicas = steady.flat_map(|deployment| &deployment.replicas);
    replicas.filter(|it| it.state == ReplicaState::Ready && it.host.as_str() != host).count() as u32
}

/// Agents carry no requests, so the loss of one excuses nothing.
fn victims(struck: Struck) -> Vec<Victim> {
    let is_host = |name: &&str| AGENTS.contains(name);
    match struck {
        Struck::Services(names) => {
            names.into_iter().filter(|name| !is_host(name)).map(Victim::Gateway).collect()
        }
        Struck::Process(_, model) => vec![Victim::Replica(model)],
        Struck::Links { from, to } => (from.iter())
            .flat_map(|a| to.iter().flat_map(move |b| [(*a, *b), (*b, *a)]))
            .filter(|(gateway, host)| !is_host(gateway) && is_host(host))
            .map(|(gateway, host)| Victim::Path { gateway, host })
            .collect(),
    }
}
