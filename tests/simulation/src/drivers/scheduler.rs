//! A scheduler, after its `node.rs`.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_model::ids::NodeId;
use berth_scheduler::consensus::{Consensus, Options, RequestId, Stored, WriteError};
use berth_scheduler::{Core, Effect, Event};

use super::subscribers::Subscribers;
use super::{Driver, Frame, Input};
use crate::Bug;
use crate::checks::CallId;
use crate::clock::Millis;
use crate::disk::Disk;
use crate::env::Env;

const QUORUM_LIMIT: Duration = Duration::from_secs(5);

pub struct Scheduler {
    id: NodeId,
    disk: Disk,
    node: Option<Node>,
}

/// What a crash loses.
struct Node {
    core: Core,
    subscribers: Subscribers,
    waiting: BTreeMap<RequestId, CallId>,
    wake_at: Millis,
}

impl Scheduler {
    pub fn new(id: NodeId, stored: Stored) -> Self {
        Self { id, disk: Disk::new(id, stored), node: None }
    }

    pub fn consensus(&self) -> Option<&Consensus> {
        self.node.as_ref().map(|node| node.core.consensus())
    }

    pub fn has_removed(&self, id: NodeId) -> bool {
        self.consensus().is_some_and(|it| it.image().has_removed(id))
    }

    /// As the API's `check_removal`.
    pub fn allows_removal(&self, env: &mut Env, id: NodeId) -> bool {
        let Some(Node { core, .. }) = &self.node else { return false };
        let (view, voters) = (core.view(env.time_on(self.id)), &core.consensus().image().voters);
        let has_replicas = view.state.hosts.get(&id).is_some_and(|it| !it.replicas.is_empty());
        let others = Vec::from_iter(voters.iter().copied().map(NodeId).filter(|it| *it != id));
        let reaches = |it: &&NodeId| env.machine(**it).running && env.network.joins(self.id, **it);
        let keeps_quorum = others.iter().filter(reaches).count() * 2 > others.len();
        !(has_replicas && view.host(id).is_some())
            && (others.len() == voters.len() || others.is_empty() || keeps_quorum)
    }

    fn node(&mut self) -> &mut Node {
        self.node.as_mut().expect("it is running")
    }

    /// The real loop wakes a moment after it is fed, so events sometimes share a batch.
    fn feed(&mut self, env: &mut Env, event: Event) {
        let now = env.time_on(self.id);
        self.node().core.handle(now, event);
        if env.chance(10) {
            let after = env.random.u64(..4);
            self.wake_within(env, after);
        } else {
            self.advance(env);
        }
    }

    fn wake_within(&mut self, env: &mut Env, after: Millis) {
        if env.now + after < self.node().wake_at {
            self.node().wake_at = env.now + after;
            env.post(after, self.id, Input::Timer);
        }
    }

    fn advance(&mut self, env: &mut Env) {
        let (id, now) = (self.id, env.time_on(self.id));
        let core = &mut self.node().core;
        let effects = core.advance(now).expect("the scheduler cannot go on");
        env.checks.advanced(env.now, core.consensus(), &effects);
        let idle = env.machine(id).clock.true_span(core.deadline().since(now));
        self.wake_within(env, idle);
        let caused: Vec<_> = effects.into_iter().filter_map(|it| self.carry_out(env, it)).collect();
        caused.into_iter().for_each(|event| self.feed(env, event));
    }

    /// Returns what the core is to be told next.
    fn carry_out(&mut self, env: &mut Env, effect: Effect) -> Option<Event> {
        let Node { core, subscribers, waiting, .. } = self.node.as_mut()?;
        match effect {
            Effect::Send(message) => env.send_raft(self.id, message),
            Effect::Publish(what) => subscribers.publish(env, core.consensus().state(), &what),
            Effect::Store(write) => {
                let number = write.number;
                self.disk.write(env, *write);
                return env.has(Bug::AcknowledgesBeforeSync).then_some(Event::Synced(number));
            }
            Effect::Confirmed(request, current) => {
                let call = waiting.remove(&request).expect("a request is answered once");
                if current {
                    return Some(self.write_after_confirming(env, call));
                }
                env.checks.answered(call, Err(WriteError::NoQuorum));
            }
            Effect::Resolved(request, result) => {
                let call = waiting.remove(&request).expect("a request is answered once");
                if env.has(Bug::RetriesInDoubt) && result == Err(WriteError::Unconfirmed) {
                    return Some(self.write(env, call));
                }
                env.checks.answered(call, result);
            }
        }
        None
    }

    fn register(&mut self, env: &mut Env, call: CallId) -> RequestId {
        let request = env.unique_number();
        self.node().waiting.insert(request, call);
        request
    }

    fn write_after_confirming(&mut self, env: &mut Env, call: CallId) -> Event {
        env.checks.confirmed(call, self.node().core.consensus().image().index());
        self.write(env, call)
    }

    fn write(&mut self, env: &mut Env, call: CallId) -> Event {
        let request = self.register(env, call);
        Event::Write(request, env.checks.proposing(call, request))
    }
}

impl Driver for Scheduler {
    fn start(&mut self, env: &mut Env) {
        let stored = self.disk.load(env);
        env.checks.loaded(self.id, &stored);
        let options = Options {
            seed: env.random.u64(..),
            compact_after_bytes: env.random.usize(500..4000),
            logger: slog::Logger::root(slog::Discard, slog::o!()),
        };
        self.node = Some(Node {
            core: Core::new(self.id, stored, options, env.time_on(self.id)).expect("it can start"),
            subscribers: Subscribers::default(),
            waiting: BTreeMap::new(),
            wake_at: Millis::MAX,
        });
        self.advance(env);
    }

    fn stop(&mut self, env: &mut Env) {
        self.node = None;
        self.disk.lose_power(env);
        env.checks.hung_up(self.id);
    }

    fn handle(&mut self, env: &mut Env, input: Input) {
        let event = match input {
            Input::Timer if env.now < self.node().wake_at => return,
            Input::Timer => {
                self.node().wake_at = Millis::MAX;
                return self.advance(env);
            }
            Input::Frame(stream, Frame::Hello(role)) => {
                let Node { core, subscribers, .. } = self.node();
                return subscribers.subscribe(
                    env,
                    core.consensus().state(),
                    role,
                    stream.reverse(),
                );
            }
            Input::Frame(stream, Frame::Report(report)) => Event::Report(stream.from, report),
            Input::Frame(stream, Frame::Traffic(report)) => Event::Traffic(stream.from, report),
            Input::Raft(message) if self.has_removed(NodeId(message.from)) => return,
            Input::Retire(retiring) => Event::Retire(retiring),
            Input::Raft(message) => Event::Raft(message),
            Input::Synced => {
                let number = self.disk.finish_sync(env);
                if env.has(Bug::AcknowledgesBeforeSync) {
                    return;
                }
                Event::Synced(number)
            }
            Input::Call(call) if env.has(Bug::ConfirmsAlone) => {
                self.write_after_confirming(env, call)
            }
            Input::Call(call) => Event::Confirm(self.register(env, call), QUORUM_LIMIT),
            other => unreachable!("a scheduler got {other:?}"),
        };
        self.feed(env, event);
    }
}
