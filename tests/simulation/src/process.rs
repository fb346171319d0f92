//! A host's replicas, each a supervisor and its model server. They outlive the agent.

use std::collections::BTreeMap;
use std::ops::Range;

use berth_model::hardware::{Booking, Inventory};
use berth_model::ids::{NodeId, ReplicaId};
use berth_model::report::{Condition, Failure, Life};
use berth_model::units::Load;

use crate::Program;
use crate::clock::Millis;
use crate::drivers::Input;
use crate::env::{Env, Event};
use berth_agent::reconciler::Event as News;

pub const CACHE_FULL: &str = "the cache is full";

pub const KILLED: &str = "a fault killed the server";

const START_TIME: Range<Millis> = 300..1200;
const BACK_OFF: Range<Millis> = 0..300;
const EXIT_TIME: Range<Millis> = 20..1500;

pub struct Process {
    pub life: Life,
    pub load: Load,
    program: Program,
    next: Option<(u64, Step)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Prepare,
    Spawn,
    FinishStarting,
    Exit,
}

pub struct Processes {
    host: NodeId,
    /// No new replica can be prepared.
    pub cache_full: bool,
    pub live: BTreeMap<ReplicaId, Process>,
}

impl Processes {
    pub fn new(host: NodeId) -> Self {
        Self { host, cache_full: false, live: BTreeMap::new() }
    }

    pub fn launch(
        &mut self,
        env: &mut Env,
        id: &ReplicaId,
        program: Program,
        booking: &Booking,
        inventory: &Inventory,
    ) {
        env.checks.launched(self.host, inventory, id, booking);
        let (port, condition) =
            (Some(env.random.u16(21000..22000)), Condition::Preparing("pulling".into()));
        let life = Life { port, condition, ..Life::default() };
        self.live.insert(id.clone(), Process { life, load: Load(0), program, next: None });
        self.plan(env, id, Step::Prepare, 1..200);
    }

    pub fn step(&mut self, env: &mut Env, id: &ReplicaId, number: u64) {
        let Some(process) = self.live.get_mut(id) else { return };
        let Some((_, step)) = process.next.take_if(|(planned, _)| *planned == number) else {
            return;
        };
        let life = &mut process.life;
        match (step, process.program) {
            (Step::Prepare, program) if self.cache_full || program == Program::Unpullable => {
                let cause = if self.cache_full { CACHE_FULL } else { "there is no such image" };
                life.condition = Condition::Unprepared;
                life.last_failure = Some(Failure::without_log(cause));
                self.announce(env, id);
            }
            (Step::Prepare, _) => self.plan(env, id, Step::Spawn, 1..30),
            (Step::Spawn, Program::Missing) => self.fail(env, id, Condition::Broken, 1000..4000),
            (Step::Spawn, _) => {
                (life.condition, life.pid) = (Condition::Starting, Some(number as u32));
                self.plan(env, id, Step::FinishStarting, START_TIME);
            }
            (Step::FinishStarting, Program::Serves) => {
                (life.condition, life.last_failure) = (Condition::Ready, None);
                self.announce(env, id);
            }
            (Step::FinishStarting, _) => self.crash_server(env, id),
            (Step::Exit, _) => {
                self.live.remove(id);
                env.checks.exited(id);
                self.announce(env, id);
            }
        }
    }

    /// The supervisor starts it again.
    pub fn crash_server(&mut self, env: &mut Env, id: &ReplicaId) {
        if self.live.get(id).is_some_and(|process| process.life.pid.is_some()) {
            self.fail(env, id, Condition::BackingOff, BACK_OFF);
        }
    }

    pub fn drain(&mut self, env: &mut Env, id: &ReplicaId) {
        if let Some(process) = self.unless_exiting(id) {
            process.life.condition = Condition::Draining;
            self.plan(env, id, Step::Exit, EXIT_TIME);
        }
    }

    pub fn lose_power(&mut self, env: &mut Env) {
        std::mem::take(&mut self.live).keys().for_each(|id| env.checks.exited(id));
    }

    /// Tells the agent, if one is running. A fixed delay keeps the news in order.
    pub fn announce(&self, env: &mut Env, id: &ReplicaId) {
        let news = match self.live.get(id) {
            Some(process) => News::Status(id.clone(), process.life.clone()),
            None => News::Exited(id.clone(), None),
        };
        env.post(5, self.host, Input::News(news));
    }

    fn fail(&mut self, env: &mut Env, id: &ReplicaId, condition: Condition, pause: Range<Millis>) {
        let Some(Process { life, load, program, .. }) = self.unless_exiting(id) else { return };
        (life.condition, life.pid, *load) = (condition, None, Load(0));
        life.restarts += 1;
        let cause = if *program == Program::Serves { KILLED } else { "the server failed" };
        life.last_failure = Some(Failure::without_log(cause));
        self.plan(env, id, Step::Spawn, pause);
    }

    fn unless_exiting(&mut self, id: &ReplicaId) -> Option<&mut Process> {
        self.live.get_mut(id).filter(|process| !matches!(process.next, Some((_, Step::Exit))))
    }

    fn plan(&mut self, env: &mut Env, id: &ReplicaId, step: Step, after: Range<Millis>) {
        let (number, after) = (env.unique_number(), env.random.u64(after));
        self.live.get_mut(id).expect("it is live").next = Some((number, step));
        env.schedule(after, Event::Process(self.host, id.clone(), number));
        self.announce(env, id);
    }
}
