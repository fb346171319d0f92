//! The machines, and the loop that takes one event after another.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use berth_model::access::MemberRole;
use berth_model::command::Command;
use berth_model::ids::NodeId;
use berth_model::state::State;
use berth_scheduler::consensus::{Stored, WriteResult};

use crate::checks::{CallId, Checks};
use crate::clock::Millis;
use crate::drivers::{Driver, Gateway, Host, Input, Scheduler};
use crate::enrolment::{self, Applicant, FOUNDER};
use crate::env::{Env, Event};
use crate::operator::Operator;
use crate::{Service, Setup, Tally, Violation};

pub struct World {
    pub(crate) env: Env,
    pub(crate) schedulers: BTreeMap<NodeId, Scheduler>,
    pub(crate) hosts: BTreeMap<NodeId, Host>,
    pub(crate) gateways: BTreeMap<NodeId, Gateway>,
    pub(crate) applicants: BTreeMap<NodeId, Applicant>,
    pub(crate) operator: Operator,
    /// How many replicas' worth of requests each service gets.
    pub demand: BTreeMap<Service, u32>,
    digest: Option<DefaultHasher>,
    prints_events: bool,
}

impl World {
    /// One scheduler is running. The others, the hosts and a gateway are about to join.
    pub fn new(setup: Setup, schedulers: usize, hosts: usize) -> Self {
        let founded = Stored::founded(FOUNDER, enrolment::founding_state());
        let checks = Checks::new(&founded.image, setup.planted.map(|(_, check)| check));
        let mut world = Self {
            env: Env::new(setup, checks),
            schedulers: BTreeMap::from([(FOUNDER, Scheduler::new(FOUNDER, founded))]),
            hosts: BTreeMap::new(),
            gateways: BTreeMap::new(),
            applicants: BTreeMap::new(),
            operator: Operator::default(),
            demand: BTreeMap::new(),
            digest: setup.digest.then(DefaultHasher::new),
            prints_events: std::env::var_os("BERTH_TRACE").is_some(),
        };
        let founder = world.env.add_machine();
        world.start(founder);
        (1..schedulers).for_each(|_| world.join(MemberRole::Scheduler));
        (0..hosts).for_each(|_| world.join(MemberRole::Agent));
        world.join(MemberRole::Gateway);
        world.share_load();
        world.operate();
        world
    }

    /// After the last entry that any scheduler has applied.
    pub fn state(&self) -> &State {
        self.env.checks.state()
    }

    pub fn tally(&self) -> &Tally {
        &self.env.checks.tally
    }

    /// Of every event so far, if the setup asked for one.
    pub fn digest(&self) -> Option<u64> {
        self.digest.as_ref().map(Hasher::finish)
    }

    pub fn leader(&self) -> Option<NodeId> {
        let term = |(id, it): (&NodeId, &Scheduler)| Some((it.consensus()?.leading_term()?, *id));
        self.schedulers.iter().filter_map(term).max().map(|(_, id)| id)
    }

    /// Sends a command to any scheduler that is running. `None` if none is, or if its API refuses.
    pub fn call(&mut self, command: Command) -> Option<CallId> {
        let running = self.schedulers.iter().filter(|(_, it)| it.consensus().is_some());
        let (&scheduler, driver) = self.env.pick(running)?;
        if matches!(command, Command::RemoveMember(id) if !driver.allows_removal(&mut self.env, id))
        {
            return None;
        }
        let call = self.env.checks.called(scheduler, command);
        self.env.post(1, scheduler, Input::Call(call));
        Some(call)
    }

    pub fn call_and_wait(&mut self, command: Command) -> Result<WriteResult, Violation> {
        let call = self.call(command).expect("a scheduler is running");
        self.run_until(|world| {
            world.env.checks.answer(call).cloned().ok_or_else(|| "a call has no answer".into())
        })
    }

    pub fn run_for(&mut self, span: Millis) -> Result<(), Violation> {
        let end = self.env.now + span;
        while self.env.checks.violation.is_none()
            && let Some(event) = self.env.next_event(end)
        {
            self.trace(&event);
            self.handle(event);
        }
        let now = self.env.now;
        self.env.checks.violation.take().map_or(Ok(()), |found| Err(found.at(now)))
    }

    /// `reached` says what is missing. Still missing after two minutes, it is a violation.
    pub fn run_until<T>(
        &mut self,
        reached: impl Fn(&Self) -> Result<T, String>,
    ) -> Result<T, Violation> {
        let end = self.env.now + 120_000;
        loop {
            match reached(self) {
                Ok(value) => return Ok(value),
                Err(missing) if self.env.now >= end => {
                    return Err(Violation::new(crate::Check::Convergence, missing).at(end));
                }
                Err(_) => self.run_for(200)?,
            }
        }
    }

    pub(crate) fn trace(&mut self, what: &impl std::fmt::Debug) {
        if let Some(digest) = &mut self.digest {
            (self.env.now, format!("{what:?}")).hash(digest);
        }
        if self.prints_events {
            println!("{:>6} {what:?}", self.env.now);
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Input { to, run, input } => {
                let machine = self.env.machine(to);
                if machine.running && machine.run == run {
                    self.deliver(to, *input);
                }
            }
            Event::Transmit(stream) => self.env.transmit(stream),
            Event::Process(host, replica, step) => {
                if let Some(host) = self.hosts.get_mut(&host) {
                    host.processes.step(&mut self.env, &replica, step);
                }
            }
            Event::Enrol(id) => self.enrol(id),
            Event::ShareLoad => self.share_load(),
            Event::Operate => {
                self.turn_away_removed();
                self.operate();
            }
            Event::Recover(fault) => self.recover(fault),
        }
    }

    pub(crate) fn deliver(&mut self, to: NodeId, input: Input) {
        match &mut self.env.machine(to).backlog {
            Some(backlog) => backlog.push(input),
            None => self.drive(to, |driver, env| driver.handle(env, input)),
        }
        if self.schedulers.get(&to).is_some_and(|it| it.has_removed(to)) {
            self.scrap(to);
        }
    }

    /// A scheduler that missed its own removal is refused by the others, and then switched off.
    fn turn_away_removed(&mut self) {
        let is_told = |id: &NodeId| {
            let mut others = self.schedulers.iter();
            others.any(|(other, it)| it.has_removed(*id) && self.env.network.joins(*id, *other))
        };
        if let Some(id) = self.schedulers.keys().copied().find(is_told) {
            self.scrap(id);
        }
    }

    /// Stops a machine for good, with all that runs on it.
    pub(crate) fn scrap(&mut self, id: NodeId) {
        self.stop(id);
        self.env.machine(id).gone = true;
        self.schedulers.remove(&id);
        if let Some(mut host) = self.hosts.remove(&id) {
            host.processes.lose_power(&mut self.env);
        }
    }

    pub(crate) fn start(&mut self, id: NodeId) {
        self.drive(id, |driver, env| {
            let machine = env.machine(id);
            if !std::mem::replace(&mut machine.running, true) {
                machine.run += 1;
                machine.clock.restart();
                driver.start(env);
            }
        });
    }

    pub(crate) fn stop(&mut self, id: NodeId) {
        self.drive(id, |driver, env| {
            env.machine(id).backlog = None;
            if std::mem::take(&mut env.machine(id).running) {
                env.network.disconnect(id);
                driver.stop(env);
            }
        });
    }

    /// A machine that has yet to join, or is gone, has no driver.
    fn drive(&mut self, id: NodeId, act: impl FnOnce(&mut dyn Driver, &mut Env)) {
        if let Some(scheduler) = self.schedulers.get_mut(&id) {
            act(scheduler, &mut self.env);
        } else if let Some(host) = self.hosts.get_mut(&id) {
            act(host, &mut self.env);
        } else if let Some(gateway) = self.gateways.get_mut(&id) {
            act(gateway, &mut self.env);
        }
    }
}
