//! What can go wrong, and how it is put right.

use std::collections::BTreeMap;

use berth_model::access::MemberRole;
use berth_model::ids::{NodeId, ReplicaId};
use berth_model::state::HostMode;

use crate::World;
use crate::clock::Millis;
use crate::drivers::{Host, Input};
use crate::env::{Event, USUAL_SYNC_TIME};
use crate::hardware::CARDS;
use crate::network::Weather;

#[derive(Clone, Debug)]
pub enum Fault {
    Weather(Weather),
    /// Nothing gets from the first of each pair to the second.
    Partition(Vec<(NodeId, NodeId)>),
    /// These services die at once and lose their unsynced writes. Replicas run on.
    Crash(Vec<NodeId>),
    Reboot(NodeId),
    Pause(NodeId),
    SlowDisk(NodeId),
    ClockJump(NodeId, i64),
    /// The host cannot read its replicas' load.
    Blindness(NodeId),
    GpuFailure(NodeId, usize),
    Quarantine(NodeId, usize),
    FullCache(NodeId),
    ServerCrash(NodeId, ReplicaId),
    /// The whole replica ends, although it is still assigned.
    SupervisorExit(NodeId, ReplicaId),
    /// The scheduler would rather not lead.
    Retirement(NodeId),
    /// The machine is gone for good. Putting that right means removing it, and adding another.
    Destruction(NodeId, MemberRole),
    /// The operator replaces a scheduler that is still there.
    Dismissal(NodeId),
    Maintenance(NodeId, HostMode),
    ClusterPause,
}

impl World {
    pub fn inject_for(&mut self, span: Millis, fault: Fault) {
        self.inject(&fault);
        self.env.schedule(span, Event::Recover(fault));
    }

    pub fn inject(&mut self, fault: &Fault) {
        self.trace(fault);
        let (env, hosts) = (&mut self.env, &mut self.hosts);
        match fault {
            Fault::Weather(weather) => env.network.weather = *weather,
            Fault::Partition(cuts) => env.network.cuts.extend(cuts),
            Fault::Crash(ids) => ids.iter().for_each(|id| self.stop(*id)),
            Fault::Reboot(id) => {
                host(hosts, id).processes.lose_power(env);
                self.stop(*id);
            }
            Fault::Pause(id) => drop(env.machine(*id).backlog.get_or_insert_default()),
            Fault::SlowDisk(id) => env.machine(*id).sync_time = 50..=1500,
            Fault::ClockJump(id, millis) => env.machine(*id).clock.jump(*millis),
            Fault::Blindness(id) => host(hosts, id).blind = true,
            Fault::GpuFailure(id, gpu) => {
                host(hosts, id).inventory.gpus[*gpu].fault = Some("lost".into())
            }
            Fault::Quarantine(id, gpu) => {
                let gpu = &mut host(hosts, id).inventory.gpus[*gpu];
                (gpu.fault, gpu.quarantined) = (Some("broken".into()), true)
            }
            Fault::FullCache(id) => host(hosts, id).processes.cache_full = true,
            Fault::ServerCrash(id, replica) => host(hosts, id).processes.crash_server(env, replica),
            Fault::SupervisorExit(id, replica) => host(hosts, id).processes.drain(env, replica),
            Fault::Retirement(id) => env.post(0, *id, Input::Retire(true)),
            Fault::Destruction(id, _) => self.scrap(*id),
            Fault::Dismissal(id) => self.replace(*id, MemberRole::Scheduler),
            Fault::Maintenance(id, mode) => _ = self.operator.modes.insert(*id, *mode),
            Fault::ClusterPause => self.operator.paused = true,
        }
    }

    pub fn recover(&mut self, fault: Fault) {
        match fault {
            Fault::Weather(_) => self.env.network.weather = Weather::default(),
            Fault::Partition(cuts) => self.env.network.cuts.retain(|cut| !cuts.contains(cut)),
            Fault::Crash(ids) => ids.into_iter().for_each(|id| self.start(id)),
            Fault::Reboot(id) => self.start(id),
            Fault::Pause(id) => {
                let backlog = self.env.machine(id).backlog.take();
                backlog.into_iter().flatten().for_each(|input| self.deliver(id, input));
            }
            Fault::SlowDisk(id) => self.env.machine(id).sync_time = USUAL_SYNC_TIME,
            Fault::Blindness(id)
            | Fault::GpuFailure(id, _)
            | Fault::Quarantine(id, _)
            | Fault::FullCache(id)
                if self.env.machine(id).gone => {}
            Fault::Blindness(id) => host(&mut self.hosts, &id).blind = false,
            Fault::GpuFailure(id, gpu) | Fault::Quarantine(id, gpu) => {
                let gpu = &mut host(&mut self.hosts, &id).inventory.gpus[gpu];
                (gpu.fault, gpu.quarantined) = (None, false)
            }
            Fault::FullCache(id) => host(&mut self.hosts, &id).processes.cache_full = false,
            Fault::Retirement(id) => self.env.post(0, id, Input::Retire(false)),
            Fault::Destruction(id, role) => self.replace(id, role),
            Fault::Maintenance(id, _) => _ = self.operator.modes.remove(&id),
            Fault::ClusterPause => self.operator.paused = false,
            Fault::Dismissal(_)
            | Fault::ClockJump(..)
            | Fault::ServerCrash(..)
            | Fault::SupervisorExit(..) => {}
        }
    }

    /// `None` if there is nothing yet for the fault to strike.
    pub(crate) fn random_fault(&mut self) -> Option<Fault> {
        let (leader, all_vote, env) = (self.leader(), self.all_know_the_voters(), &mut self.env);
        let any_scheduler = *env.pick(self.schedulers.keys())?;
        let scheduler = leader.filter(|_| env.chance(40)).unwrap_or(any_scheduler);
        let anyone = if env.chance(50) { scheduler } else { env.pick(env.ids())? };
        let host = env.pick(self.hosts.keys().copied());
        let replica = host.and_then(|id| env.pick(self.hosts[&id].processes.live.keys()).cloned());
        let random = &mut env.random;
        Some(match random.u32(..33) {
            0..2 => Fault::Weather(Weather::random(random)),
            2..6 => self.random_partition(anyone),
            6..8 => Fault::Crash(vec![scheduler]),
            8 => Fault::Crash(self.schedulers.keys().copied().collect()),
            9 => Fault::Crash(vec![
                env.pick(self.hosts.keys().chain(self.gateways.keys())).copied()?,
            ]),
            10 => Fault::Reboot(host?),
            11..13 => Fault::Pause(anyone),
            13..15 => Fault::SlowDisk(anyone),
            15 => Fault::ClockJump(anyone, random.i64(-60_000..60_000)),
            16..18 => Fault::Blindness(host?),
            18 => Fault::GpuFailure(host?, random.usize(..CARDS)),
            19 => Fault::ServerCrash(host?, replica?),
            20 => Fault::SupervisorExit(host?, replica?),
            21..23 => Fault::Retirement(leader?),
            23 => Fault::Maintenance(host?, HostMode::Cordoned),
            24 => Fault::Maintenance(host?, HostMode::Draining),
            25 => Fault::ClusterPause,
            26 => Fault::Destruction(host?, MemberRole::Agent),
            30 => Fault::Quarantine(host?, random.usize(..CARDS)),
            31..33 => Fault::FullCache(host?),
            _ if !all_vote => return None,
            27 if self.schedulers.len() > 1 => Fault::Destruction(scheduler, MemberRole::Scheduler),
            _ => Fault::Dismissal(scheduler),
        })
    }

    /// One way for a host to fall silent.
    pub(crate) fn random_outage(&mut self) -> Option<Fault> {
        let host = *self.env.pick(self.hosts.keys())?;
        Some(match self.env.random.u32(..5) {
            0 => Fault::Crash(vec![host]),
            1 => Fault::Reboot(host),
            2 => Fault::Pause(host),
            3 => Fault::Destruction(host, MemberRole::Agent),
            _ => Fault::Partition(self.env.ids().map(|other| (host, other)).collect()),
        })
    }

    /// Until then, losing one more scheduler for good could be losing a majority.
    fn all_know_the_voters(&self) -> bool {
        let ids = || self.schedulers.keys().map(|id| &id.0);
        let mut images = self.schedulers.values().map(|it| Some(it.consensus()?.image()));
        self.applicants.is_empty()
            && self.chores().is_empty()
            && self.state().schedulers.keys().eq(self.schedulers.keys())
            && images.all(|image| image.is_some_and(|it| it.voters.iter().eq(ids())))
    }

    /// Parts `victim` and perhaps others from the rest, or from the other schedulers alone.
    fn random_partition(&mut self, victim: NodeId) -> Fault {
        let env = &mut self.env;
        let spares_members = env.chance(40);
        let involved = |id: &NodeId| !spares_members || self.schedulers.contains_key(id);
        let (inside, outside): (Vec<_>, Vec<_>) =
            env.ids().filter(involved).partition(|id| *id == victim || env.chance(20));
        let outward = inside.iter().flat_map(|a| outside.iter().map(|b| (*a, *b)));
        let inward = outward.clone().map(|(a, b)| (b, a));
        Fault::Partition(match env.random.u32(..4) {
            0 => outward.collect(),
            1 => inward.collect(),
            _ => outward.chain(inward).collect(),
        })
    }
}

fn host<'a>(hosts: &'a mut BTreeMap<NodeId, Host>, id: &NodeId) -> &'a mut Host {
    hosts.get_mut(id).expect("only a host can have this fault")
}
