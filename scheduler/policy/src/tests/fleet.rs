//! A state, and stand-ins for its agents.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use berth_model::access::MemberRole;
use berth_model::batch::Outcomes;
use berth_model::command::{CLUSTER_VERSION, Command, Rejection};
use berth_model::hardware::{DeviceId, Geometry, Gpu, Inventory, Mig, Partition, Shape, Slicing};
use berth_model::ids::{Key, Name, NodeId, ReplicaId};
use berth_model::report::{Condition, HostReport, HostUse, Life, ReplicaReport, ReplicaUse};
use berth_model::spec::Spec;
use berth_model::state::{Applying, Deployment, Member, Replica, State, Touched};
use berth_model::units::{Amount, Cpu, Load, Memory, Timestamp};
use proptest::test_runner::{Config as ProptestConfig, RngSeed};

use super::requests::Gateway;
use crate::{Explanation, LossWatch, Observations, View};

pub type Scraped = BTreeMap<Name, Result<Amount, String>>;

pub struct Fleet {
    pub state: State,
    pub seen: Observations,
    losses: LossWatch,
    pub now: Timestamp,
    pub silent: BTreeSet<NodeId>,
    /// What ready replicas report, unless `usage_of` names them.
    pub usage: ReplicaUse,
    pub usage_of: BTreeMap<ReplicaId, ReplicaUse>,
    /// What replicas report until they have been ready.
    pub newcomers: Life,
    /// What the others report.
    pub veterans: Life,
    /// What every replica on a host reports instead.
    pub life_on: BTreeMap<NodeId, Life>,
    pub host_use: BTreeMap<NodeId, HostUse>,
    /// What ready replicas scrape, unless `metrics_of` names them.
    pub metrics: Scraped,
    pub metrics_of: BTreeMap<ReplicaId, Scraped>,
    /// Of each host's batch tasks.
    pub outcomes: BTreeMap<NodeId, Outcomes>,
    pub gateways: [Gateway; 2],
}

pub fn ready() -> Life {
    Life { condition: Condition::Ready, port: Some(1), ..Life::default() }
}

pub fn usage(cpu: u32, gpu: Option<u32>) -> ReplicaUse {
    ReplicaUse {
        cpu: Some(Load::percent(cpu)),
        gpu: gpu.map(Load::percent),
        ..ReplicaUse::default()
    }
}

/// Shapes are (profile, size, starts).
pub fn geometry(compute_slices: u32, shapes: &[(&str, u32, &[u32])]) -> Geometry {
    let shapes = shapes.iter().map(|(profile, size, starts)| Shape {
        profile: profile.parse().unwrap(),
        memory: Memory::gib(1),
        size: *size,
        starts: starts.to_vec(),
        most: if profile.ends_with("+me") { 1 } else { starts.len() as u32 },
    });
    Geometry { compute_slices, shapes: shapes.collect() }
}

pub fn h100() -> Geometry {
    geometry(
        7,
        &[
            ("1g.10gb", 1, &[0, 1, 2, 3, 4, 5, 6]),
            ("1g.10gb+me", 1, &[0, 1, 2, 3, 4, 5, 6]),
            ("1g.20gb", 2, &[0, 2, 4, 6]),
            ("2g.20gb", 2, &[0, 2, 4]),
            ("3g.40gb", 4, &[0, 4]),
            ("4g.40gb", 4, &[0]),
            ("7g.80gb", 8, &[0]),
        ],
    )
}

/// A spec's `rest`, packed, for `replicas` with this value of `resources.gpu`.
pub fn wanting(gpu: &str, replicas: usize) -> String {
    format!("resources: {{gpu: {{{gpu}}}}}; scaling: {{min: {replicas}}}; spread: none")
}

pub fn seeded(cases: u32) -> ProptestConfig {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
    ProptestConfig { cases, rng_seed, failure_persistence, ..ProptestConfig::default() }
}

/// `rest` is YAML, with `;` between lines.
pub fn spec(name: &str, rest: &str) -> Spec {
    let text = format!("name: {name}\ncommand: [x]\n{}", rest.replace("; ", "\n"));
    berth_spec::parse(text.as_bytes()).unwrap().remove(0)
}

pub fn key(name: &str) -> Key {
    Key { project: Name::default_project(), name: name.parse().unwrap() }
}

impl Fleet {
    /// Hosts are (zone, H100s), named `h0` onwards, each with 56 CPUs and 448Gi.
    pub fn of(hosts: &[(&str, usize)]) -> Self {
        let now = Timestamp(1_000_000);
        let mut fleet = Self {
            state: State { version: CLUSTER_VERSION, ..State::default() },
            seen: Observations::new(now),
            losses: LossWatch::new(now),
            now,
            silent: BTreeSet::new(),
            usage: usage(0, Some(0)),
            usage_of: BTreeMap::new(),
            newcomers: ready(),
            veterans: ready(),
            life_on: BTreeMap::new(),
            host_use: BTreeMap::new(),
            metrics: BTreeMap::new(),
            metrics_of: BTreeMap::new(),
            outcomes: BTreeMap::new(),
            gateways: Default::default(),
        };
        for (id, (zone, gpus)) in (0..).zip(hosts) {
            let name = format!("h{id}").parse().unwrap();
            fleet
                .state
                .members
                .insert(NodeId(id), Member { role: MemberRole::Agent, name, joined_with: None });
            let gpu = |index| {
                Gpu::new(
                    DeviceId(format!("GPU-{id}-{index}").into()),
                    "h100-80gb".parse().unwrap(),
                    Some(Memory::gib(80)),
                )
            };
            let inventory = Inventory {
                zone: zone.parse().unwrap(),
                address: "127.0.0.1".parse().unwrap(),
                cpu: Cpu::cores(56),
                memory: Memory::gib(448),
                gpus: (0..*gpus).map(gpu).collect(),
                simulated: true,
                ports: 1000,
                engine: Ok("Docker".into()),
            };
            fleet.commit(Command::RecordHosts(vec![(NodeId(id), inventory)]));
        }
        fleet
    }

    pub fn change_host(&mut self, id: u64, change: impl FnOnce(&mut Inventory)) {
        let mut inventory = self.state.hosts[&NodeId(id)].inventory.clone();
        change(&mut inventory);
        self.commit(Command::RecordHosts(vec![(NodeId(id), inventory)]));
    }

    /// The same, with berth allowed to slice every card.
    pub fn managed(hosts: &[(&str, usize)]) -> Self {
        let mut fleet = Self::of(hosts);
        for id in 0..hosts.len() as u64 {
            fleet.change_cards(id, |gpu| gpu.slicing = Slicing::Managed(h100()));
        }
        fleet
    }

    pub fn change_cards(&mut self, id: u64, change: impl FnMut(&mut Gpu)) {
        self.change_host(id, |host| host.gpus.iter_mut().for_each(change));
    }

    pub fn slice_into_sevenths(gpu: &mut Gpu) {
        let part = |start| Partition {
            uuid: DeviceId(format!("MIG-{}-{start}", gpu.uuid).into()),
            profile: "1g.10gb".parse().unwrap(),
            start: Some(start),
            memory: None,
            managed: false,
            fault: None,
        };
        gpu.mig = Some(Mig { compute_slices: 7, partitions: (0..7).map(part).collect() });
    }

    pub fn commit(&mut self, command: Command) {
        self.try_commit(command).unwrap();
    }

    pub fn try_commit(&mut self, command: Command) -> Result<Touched, Rejection> {
        self.state.stamp.revision += 1;
        let mut entry = Applying {
            index: self.state.stamp.revision,
            at: self.now,
            touched: Default::default(),
        };
        self.state.apply(command, &mut entry).map(|_| entry.touched)
    }

    pub fn submit(&mut self, name: &str, rest: &str) {
        let specs = vec![spec(name, rest)];
        self.commit(Command::Apply { project: Name::default_project(), specs });
    }

    pub fn apply(&mut self, name: &str, rest: &str) {
        self.submit(name, rest);
        self.settle();
    }

    pub fn settle(&mut self) {
        assert!((0..1000).any(|_| !self.step()), "it never comes to rest");
    }

    /// One round of reports and one plan. Returns whether it changed anything.
    pub fn step(&mut self) -> bool {
        self.report();
        let mut due = self.state.deployments.keys().cloned().collect();
        let decisions = crate::plan(self.view(), &mut due).decisions;
        let changed = !decisions.is_empty();
        self.commit(Command::Decide(decisions));
        let mut due = self.state.jobs.keys().cloned().collect();
        let advances = crate::plan_jobs(self.view(), &mut due);
        let changed = changed || !advances.is_empty();
        self.commit(Command::Advance(advances));
        changed
    }

    pub fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now = self.now + Duration::from_secs(1);
            self.report();
            self.gateways.iter_mut().for_each(Gateway::pass_a_second);
            let is_woken = self.hear_gateways();
            let marks =
                self.losses.review(View { state: &self.state, seen: &self.seen, now: self.now });
            let marked = !marks.is_empty();
            self.commit(Command::MarkLost(marks));
            if !self.seen.sample(&self.state, self.now).is_empty() || marked || is_woken {
                while self.step() {}
            }
            self.commit(Command::Remember(crate::unremembered(self.view())));
        }
    }

    /// Time passes in which this scheduler takes no sample.
    pub fn freeze(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
    }

    /// As a scheduler that has just started.
    pub fn forget_readings(&mut self) {
        self.seen = Observations::new(self.now);
    }

    fn report(&mut self) {
        for (id, host) in self.state.hosts.iter().filter(|(id, _)| !self.silent.contains(id)) {
            let assignments = self.state.assignments(*id).unwrap();
            let replicas = assignments.replicas.into_keys().map(|id| {
                let is_new = self.state.replicas[&id].stage == berth_model::state::Stage::Starting;
                let usual = if is_new { &self.newcomers } else { &self.veterans };
                let life =
                    self.life_on.get(&self.state.replicas[&id].host).unwrap_or(usual).clone();
                let usage = self.usage_of.get(&id).copied().unwrap_or(self.usage);
                let metrics = self.metrics_of.get(&id).unwrap_or(&self.metrics).clone();
                (id, ReplicaReport { life, usage, metrics })
            });
            let report = HostReport {
                inventory: host.inventory.clone(),
                stamp: assignments.stamp,
                usage: self.host_use.get(id).cloned().unwrap_or_default(),
                replicas: replicas.collect(),
                jobs: Some(self.outcomes.get(id).cloned().unwrap_or_default()),
            };
            self.seen.hear(*id, Arc::new(report), self.now);
        }
    }

    pub fn view(&self) -> View<'_> {
        View { state: &self.state, seen: &self.seen, now: self.now }
    }

    pub fn deployment(&self, name: &str) -> &Deployment {
        &self.state.deployments[&key(name)]
    }

    pub fn desired(&self, name: &str) -> u32 {
        self.deployment(name).desired
    }

    pub fn replicas(&self, name: &str) -> Vec<&Replica> {
        self.view().live(self.deployment(name)).collect()
    }

    /// How many of its replicas each host has.
    pub fn layout(&self, name: &str) -> Vec<usize> {
        let replicas = self.replicas(name);
        self.state
            .hosts
            .keys()
            .map(|host| replicas.iter().filter(|it| it.host == *host).count())
            .collect()
    }

    /// What its replicas hold of cards, in order.
    pub fn claims(&self, name: &str) -> Vec<String> {
        let replicas = self.replicas(name).into_iter();
        let mut claims: Vec<_> = replicas.flat_map(|it| &it.booking.claims).collect();
        claims.sort();
        claims.iter().map(ToString::to_string).collect()
    }

    pub fn pending(&self, name: &str) -> String {
        self.explain(name).pending.expect("a replica is pending").reason
    }

    pub fn lost(&self) -> Vec<u64> {
        self.state.hosts.iter().filter(|(_, host)| host.lost).map(|(id, _)| id.0).collect()
    }

    pub fn explain(&self, name: &str) -> Explanation {
        crate::explain(self.view(), &key(name), self.deployment(name))
    }
}
