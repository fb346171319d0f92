//! A state, and stand-ins for its agents.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use berth_model::access::MemberRole;
use berth_model::command::Command;
use berth_model::hardware::{DeviceId, Gpu, Inventory, Mig, Partition};
use berth_model::ids::{Key, Name, NodeId, ReplicaId};
use berth_model::report::{Condition, HostReport, Life, ReplicaReport, ReplicaUse};
use berth_model::state::{Applying, Deployment, Member, Replica, State};
use berth_model::units::{Cpu, Load, Memory, Timestamp};

use crate::{Explanation, LossWatch, Observations, View};

pub struct Fleet {
    pub state: State,
    seen: Observations,
    losses: LossWatch,
    now: Timestamp,
    pub silent: BTreeSet<NodeId>,
    /// What ready replicas report, unless `usage_of` names them.
    pub usage: ReplicaUse,
    pub usage_of: BTreeMap<ReplicaId, ReplicaUse>,
    /// What replicas report until they have been ready.
    pub newcomers: Life,
    /// What the others report.
    pub veterans: Life,
}

pub fn ready() -> Life {
    Life { condition: Condition::Ready, port: Some(1), ..Life::default() }
}

pub fn usage(cpu: u32, gpu: Option<u32>) -> ReplicaUse {
    ReplicaUse {
        gpu_memory: None,
        cpu: Some(Load::percent(cpu)),
        gpu: gpu.map(Load::percent),
        gpu_from_requests: false,
    }
}

pub fn key(name: &str) -> Key {
    Key { project: Name::default_project(), name: name.parse().unwrap() }
}

impl Fleet {
    /// Hosts are (zone, H100s), named `h0` onwards, each with 56 CPUs and 448Gi.
    pub fn of(hosts: &[(&str, usize)]) -> Self {
        let now = Timestamp(1_000_000);
        let mut fleet = Self {
            state: State::default(),
            seen: Observations::new(now),
            losses: LossWatch::new(now),
            now,
            silent: BTreeSet::new(),
            usage: usage(0, Some(0)),
            usage_of: BTreeMap::new(),
            newcomers: ready(),
            veterans: ready(),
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
                    None,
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
        self.state.stamp.revision += 1;
        let mut entry = Applying {
            index: self.state.stamp.revision,
            at: self.now,
            touched: Default::default(),
        };
        self.state.apply(command, &mut entry).unwrap();
    }

    /// `rest` is YAML, with `;` between lines.
    pub fn submit(&mut self, name: &str, rest: &str) {
        let text = format!("name: {name}\ncommand: [x]\n{}", rest.replace("; ", "\n"));
        let specs = berth_spec::parse(text.as_bytes()).unwrap();
        self.commit(Command::Apply { project: Name::default_project(), specs });
    }

    pub fn apply(&mut self, name: &str, rest: &str) {
        self.submit(name, rest);
        while self.step() {}
    }

    /// One round of reports and one plan. Returns whether it changed anything.
    pub fn step(&mut self) -> bool {
        self.report();
        let mut due = self.state.deployments.keys().cloned().collect();
        let decisions = crate::plan(self.view(), &mut due).decisions;
        let changed = !decisions.is_empty();
        self.commit(Command::Decide(decisions));
        changed
    }

    pub fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now = self.now + Duration::from_secs(1);
            self.report();
            let marks =
                self.losses.review(View { state: &self.state, seen: &self.seen, now: self.now });
            let marked = !marks.is_empty();
            self.commit(Command::MarkLost(marks));
            if !self.seen.sample(&self.state, self.now).is_empty() || marked {
                while self.step() {}
            }
        }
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
                let life = if is_new { self.newcomers.clone() } else { self.veterans.clone() };
                let usage = self.usage_of.get(&id).copied().unwrap_or(self.usage);
                (id, ReplicaReport { life, usage })
            });
            let report = HostReport {
                inventory: host.inventory.clone(),
                stamp: assignments.stamp,
                usage: Default::default(),
                replicas: replicas.collect(),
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

    pub fn lost(&self) -> Vec<u64> {
        self.state.hosts.iter().filter(|(_, host)| host.lost).map(|(id, _)| id.0).collect()
    }

    pub fn explain(&self, name: &str) -> Explanation {
        crate::explain(self.view(), &key(name), self.deployment(name))
    }
}
