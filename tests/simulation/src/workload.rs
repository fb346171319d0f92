//! What users do: apply and delete specs, and send requests.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_model::command::Command;
use berth_model::hardware::Share;
use berth_model::ids::{Key, Name};
use berth_model::report::Condition;
use berth_model::spec::{
    GpuAmount, GpuRequest, Model, Resources, Scaling, Settings, Spec, Template, Utilization, Zero,
};
use berth_model::state::Stage;
use berth_model::units::{Cpu, Load, Memory};

use crate::World;
use crate::clock::Millis;
use crate::env::Event;
use crate::hardware::{MIG_PROFILE, SLICE_PROFILE, parsed};

pub const TARGET_PERCENT: u32 = 60;
pub const WINDOW: Duration = Duration::from_secs(6);
/// Shorter than any start, so that no restart falls between two rounds.
pub const SHARE_INTERVAL: Millis = 250;

/// One for each thing that can run out. At their smallest, they fit with room for rollouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    OneGpu,
    TwoGpus,
    Partition,
    Slice,
    Share,
    MuchCpu,
    MuchMemory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Serves,
    Crashes,
    Missing,
    /// No host can get its image.
    Unpullable,
}

impl Program {
    pub(crate) fn of(template: &Template) -> Self {
        let is_named = |it: &Self| format!("{it:?}") == template.model.command[0];
        [Self::Crashes, Self::Missing, Self::Unpullable]
            .into_iter()
            .find(is_named)
            .unwrap_or(Self::Serves)
    }
}

impl Service {
    pub const ALL: [Self; 7] = [
        Self::OneGpu,
        Self::TwoGpus,
        Self::Partition,
        Self::Slice,
        Self::Share,
        Self::MuchCpu,
        Self::MuchMemory,
    ];

    pub fn key(self) -> Key {
        Key { project: Name::default_project(), name: parsed(format!("{self:?}")) }
    }

    pub fn apply(self, program: Program, release: u32, min: u32, max: u32) -> Command {
        let Key { project, name } = self.key();
        let command = vec![format!("{program:?}"), release.to_string()];
        let model = Model { command, ..Model::default() };
        let template = Template { model, resources: self.resources(), concurrency_limit: None };
        let (cpu, interval) = (Some(TARGET_PERCENT), Duration::from_secs(2));
        let utilization =
            Utilization { cpu, gpu: None, interval, window: WINDOW, ..Utilization::default() };
        let (min_uptime, idle) = (Some(Duration::ZERO), Some(WINDOW));
        let zero = (min == 0).then_some(Zero { min_uptime, idle, ..Zero::default() });
        let settings = Settings {
            scaling: Scaling { min, max, utilization, zero, ..Scaling::default() },
            ..Settings::default()
        };
        Command::Apply { project, specs: vec![Spec { name, template, settings }] }
    }

    fn resources(self) -> Resources {
        let usual = |cores, gib| (Cpu::cores(cores), Memory::gib(gib));
        let little = (Cpu(50), Memory::mib(50));
        let ((cpu, memory), amount) = match self {
            Self::OneGpu => (usual(1, 1), Some(GpuAmount::Whole(1))),
            Self::TwoGpus => (usual(1, 1), Some(GpuAmount::Whole(2))),
            Self::Partition => (usual(1, 1), Some(GpuAmount::Mig(parsed(MIG_PROFILE)))),
            Self::Slice => (little, Some(GpuAmount::Mig(parsed(SLICE_PROFILE)))),
            Self::Share => (little, Some(GpuAmount::Share(Share(400)))),
            Self::MuchCpu => (usual(3, 1), None),
            Self::MuchMemory => (usual(1, 7), None),
        };
        let gpu = amount.map(|amount| GpuRequest { kind: None, amount });
        Resources { cpu: Some(cpu), memory: Some(memory), gpu, ..Resources::default() }
    }
}

impl World {
    pub(crate) fn act_at_random(&mut self, among: &[Service]) {
        let service = *self.env.pick(among).expect("there are services");
        let random = &mut self.env.random;
        match random.u32(..100) {
            0..25 => _ = self.demand.insert(service, random.u32(0..=5)),
            25..35 => _ = self.call(Command::Delete(service.key())),
            35..43 => self.apply_at_random(service, Program::Crashes),
            43..48 => self.apply_at_random(service, Program::Missing),
            48..54 => self.apply_at_random(service, Program::Unpullable),
            _ => self.apply_at_random(service, Program::Serves),
        }
    }

    pub(crate) fn apply_at_random(&mut self, service: Service, program: Program) {
        let random = &mut self.env.random;
        let can_double = matches!(
            service,
            Service::OneGpu | Service::Partition | Service::Slice | Service::Share
        );
        let min = random.u32(..=if can_double { 2 } else { 1 });
        // Mostly the same release, so that many applies change only settings.
        let (release, max) = (random.u32(..5).saturating_sub(2), random.u32(3..=5));
        if min == 0 && random.bool() {
            self.demand.insert(service, 0);
        }
        self.call(service.apply(program, release, min, max));
    }

    /// Spreads each service's demand evenly over its replicas that are routed and ready.
    pub(crate) fn share_load(&mut self) {
        let (state, mut serving) = (self.env.checks.state(), BTreeMap::<_, Vec<_>>::new());
        for (id, process) in self.hosts.values_mut().flat_map(|host| &mut host.processes.live) {
            process.load = Load(0);
            if let Some(replica) = state.replicas.get(id)
                && matches!(replica.stage, Stage::Routed { .. })
                && process.life.condition == Condition::Ready
            {
                serving.entry(replica.deployment()).or_default().push((id, process));
            }
        }
        let mut loads = BTreeMap::new();
        let in_demand = self.demand.iter().filter(|(_, replicas_worth)| **replicas_worth > 0);
        for gateway in self.gateways.values_mut() {
            gateway.called = in_demand.clone().map(|(service, _)| service.key()).collect();
        }
        for (service, replicas_worth) in in_demand {
            let total = Load::percent(TARGET_PERCENT * replicas_worth - TARGET_PERCENT / 3);
            let processes = serving.remove(&service.key()).unwrap_or_default();
            let count = processes.len() as u32;
            for (id, process) in processes {
                process.load = Load(total.0 / count);
                // It may well be serving, but the scheduler has given up on its host.
                if !state.hosts[&state.replicas[id].host].lost {
                    loads.insert(id.clone(), process.load);
                }
            }
        }
        self.env.checks.load_shared(self.env.now, loads);
        self.env.schedule(SHARE_INTERVAL, Event::ShareLoad);
    }
}
