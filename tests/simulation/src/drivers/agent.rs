//! A host and its agent, after the agent's `service.rs` and `runtime.rs`.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_agent::reconciler::{Effect, Event, Reconciler};
use berth_model::access::MemberRole;
use berth_model::assignment::Assignments;
use berth_model::hardware::{Booking, Inventory};
use berth_model::ids::{NodeId, ReplicaId};
use berth_model::report::{HostUse, ReplicaUse};
use berth_model::routes::Directory;
use berth_model::units::Load;

use super::uplink::Uplink;
use super::{Driver, Frame, Input};
use crate::env::Env;
use crate::process::Processes;
use crate::{Bug, Happening, Program, hardware};

pub struct Host {
    id: NodeId,
    pub inventory: Inventory,
    pub processes: Processes,
    /// Its replicas' load cannot be read.
    pub blind: bool,
    saved_assignments: Assignments,
    launch_records: BTreeMap<ReplicaId, Booking>,
    uplink: Uplink,
    agent: Option<Agent>,
}

/// What a restart loses.
struct Agent {
    reconciler: Reconciler,
    unsaved: Option<Assignments>,
    loads: BTreeMap<ReplicaId, Load>,
}

impl Host {
    pub fn new(id: NodeId, inventory: Inventory, directory: Directory) -> Self {
        Self {
            id,
            inventory,
            processes: Processes::new(id),
            blind: false,
            saved_assignments: Assignments::default(),
            launch_records: BTreeMap::new(),
            uplink: Uplink::new(id, MemberRole::Agent, directory),
            agent: None,
        }
    }

    fn converge_and_report(&mut self, env: &mut Env) {
        let Some(Agent { reconciler, loads, .. }) = &mut self.agent else { return };
        for effect in reconciler.converge(env.time_on(self.id)) {
            match effect {
                Effect::Launch(id, booking, template) => {
                    let program = Program::of(&template);
                    self.processes.launch(env, &id, program, &booking, &self.inventory);
                    self.launch_records.insert(id, booking);
                }
                Effect::Drain(id) => {
                    self.processes.drain(env, &id);
                    if env.has(Bug::AssumesExit) {
                        reconciler.handle(Event::Exited(id, None));
                    }
                }
                Effect::Forget(id) => drop(self.launch_records.remove(&id)),
            }
        }
        let unknown = env.has(Bug::ReportsUnknownAsZero).then_some(Load(0));
        let report = reconciler.report(HostUse::default(), |id| {
            let load = loads.get(id).copied().or(unknown);
            ReplicaUse {
                cpu: load,
                gpu: load,
                running: load.map(Into::into),
                ..ReplicaUse::default()
            }
        });
        self.uplink.report(env, &Frame::Report(Arc::new(report)));
    }
}

impl Driver for Host {
    fn start(&mut self, env: &mut Env) {
        let (assigned, launched) = (self.saved_assignments.clone(), self.launch_records.clone());
        launched.keys().for_each(|id| self.processes.announce(env, id));
        env.checks.tally.add(Happening::Adoption, self.processes.live.len() as u64);
        let reconciler = Reconciler::new(self.inventory.clone(), assigned, launched);
        self.agent = Some(Agent { reconciler, unsaved: None, loads: BTreeMap::new() });
        self.uplink.tend(env);
        self.converge_and_report(env);
    }

    fn stop(&mut self, env: &mut Env) {
        // A save that was under way may have got there.
        if let Some(assignments) = self.agent.take().and_then(|agent| agent.unsaved)
            && env.chance(30)
        {
            self.saved_assignments = assignments;
        }
    }

    fn handle(&mut self, env: &mut Env, input: Input) {
        let Agent { reconciler, unsaved, loads } = self.agent.as_mut().expect("it is running");
        let changed = match input {
            Input::Timer => {
                let readable = self.processes.live.iter().filter(|_| !self.blind);
                *loads = readable.map(|(id, process)| (id.clone(), process.load)).collect();
                let live = self
                    .launch_records
                    .iter()
                    .filter(|(id, _)| self.processes.live.contains_key(*id));
                hardware::reslice(
                    &mut self.inventory,
                    live.flat_map(|(_, booking)| &booking.claims),
                );
                reconciler.handle(Event::Inventory(self.inventory.clone()));
                self.uplink.tend(env);
                true
            }
            Input::News(news) => reconciler.handle(news),
            Input::Frame(_, Frame::Directory(directory)) => return self.uplink.learn(directory),
            Input::Frame(_, Frame::Assignments(assignments)) => {
                let newest = unsaved.as_ref().map_or(reconciler.stamp(), |it| it.stamp);
                if assignments.stamp > newest && unsaved.replace(assignments).is_none() {
                    env.begin_sync(self.id);
                }
                false
            }
            Input::Synced => {
                let assignments = unsaved.take().expect("a save was begun");
                if !(env.has(Bug::SkipsSavingAssignments) && env.chance(80)) {
                    self.saved_assignments = assignments.clone();
                }
                reconciler.handle(Event::Assigned(assignments))
            }
            other => unreachable!("an agent got {other:?}"),
        };
        if changed {
            self.converge_and_report(env);
        }
    }
}
