//! One scheduler as a state machine: consensus, what it has heard, and the control loop.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use berth_model::command::Command;
use berth_model::ids::{Key, NodeId, Stamp};
use berth_model::limits::REPORT_INTERVAL;
use berth_model::report::{Condition, GatewayReport, HostReport};
use berth_model::state::Stage;
use berth_model::units::Timestamp;
use berth_policy::{Measured, MetricId, Observations, View};

use crate::consensus::{self, Consensus, Message, Options, RequestId, Stored, Write, WriteResult};
use crate::control::ControlLoop;

/// Long enough for several elections.
const WRITE_LIMIT: Duration = Duration::from_secs(8);

#[derive(Clone, Debug)]
pub enum Event {
    Raft(Message),
    /// Every [`Write`] up to this number is on disk.
    Synced(u64),
    Report(NodeId, Arc<HostReport>),
    Traffic(NodeId, Arc<GatewayReport>),
    /// A deployment's custom metric, from outside its replicas, or why it could not be read.
    Metric(MetricId, Result<Measured, String>),
    Write(RequestId, Command),
    /// Whether it should let another scheduler lead, because it is stopping or cannot write.
    Retire(bool),
    /// Find out, within this time, whether the state is current.
    Confirm(RequestId, Duration),
}

#[derive(Debug)]
pub enum Effect {
    Send(Message),
    Store(Box<Write>),
    Resolved(RequestId, WriteResult),
    Confirmed(RequestId, bool),
    Publish(Publication),
}

/// What agents and gateways must be sent again.
#[derive(Debug)]
pub enum Publication {
    Everything,
    Changes { hosts: BTreeSet<NodeId>, endpoints: BTreeSet<Key>, directory: bool, tokens: bool },
}

pub struct Core {
    consensus: Consensus,
    seen: Observations,
    control: Option<ControlLoop>,
    next_tick: Timestamp,
    next_sample: Timestamp,
    /// The newest in any report since the last sample was due.
    reported_stamp: Stamp,
}

impl Core {
    pub fn new(id: NodeId, stored: Stored, options: Options, now: Timestamp) -> Result<Self> {
        Ok(Self {
            consensus: Consensus::new(id, stored, options)?,
            seen: Observations::new(now),
            control: None,
            next_tick: now,
            next_sample: now,
            reported_stamp: Stamp::default(),
        })
    }

    pub fn consensus(&self) -> &Consensus {
        &self.consensus
    }

    pub fn view(&self, now: Timestamp) -> View<'_> {
        View { state: self.consensus.state(), seen: &self.seen, now }
    }

    /// Follow one event, or many, with [`Self::advance`]. Many make one batch.
    pub fn handle(&mut self, now: Timestamp, event: Event) {
        match event {
            Event::Raft(message) => self.consensus.step(message),
            Event::Synced(write) => self.consensus.synced(write),
            Event::Write(id, command) => self.consensus.write(id, command, now + WRITE_LIMIT),
            Event::Confirm(id, limit) => self.consensus.confirm(id, now + limit),
            Event::Retire(retiring) => self.consensus.retiring = retiring,
            Event::Report(host, report) => {
                if let Some(control) = &mut self.control {
                    let view = View { state: self.consensus.state(), seen: &self.seen, now };
                    control.hear(view, host, &report);
                }
                self.reported_stamp = self.reported_stamp.max(report.stamp);
                self.seen.hear(host, report, now);
            }
            Event::Traffic(gateway, report) => {
                let to_wake = self.seen.hear_gateway(self.consensus.state(), gateway, report, now);
                if let Some(control) = &mut self.control {
                    control.plan_again(to_wake);
                }
            }
            Event::Metric(id, reading) => self.seen.hear_metric(id, reading),
        }
    }

    /// Schedules and history go by the wall clock, which can be set while `now` runs on.
    pub fn set_wall_clock(&mut self, now: Timestamp, wall: Timestamp) {
        self.seen.set_wall_clock(now, wall);
    }

    /// When to call [`Self::advance`] if no event comes first.
    pub fn deadline(&self) -> Timestamp {
        if self.consensus.needs_ticks() {
            self.next_tick.min(self.next_sample)
        } else {
            self.next_sample
        }
    }

    /// An error means that this scheduler cannot go on.
    pub fn advance(&mut self, now: Timestamp) -> Result<Vec<Effect>> {
        if fires(&mut self.next_tick, consensus::TICK, now) {
            self.consensus.tick();
        }
        if fires(&mut self.next_sample, REPORT_INTERVAL, now) {
            self.sample(now);
        }
        let mut effects = Vec::new();
        loop {
            let advanced = self.consensus.advance(now, &mut effects)?;
            let view = View { state: self.consensus.state(), seen: &self.seen, now };
            self.control = self.consensus.leading_term().map(|term| {
                let same_term = self.control.take().filter(|control| control.term == term);
                same_term.unwrap_or_else(|| ControlLoop::new(term, view))
            });
            let command = self.control.as_mut().and_then(|control| {
                control.notice(&advanced.touched);
                control.next_command(view)
            });
            effects.extend(publication(advanced).map(Effect::Publish));
            let Some(command) = command else { return Ok(effects) };
            match (self.consensus.append(now, command), &mut self.control) {
                (Some(index), Some(control)) => control.awaited_index = index,
                // The log is full for now. A new loop will look at everything again.
                _ => {
                    self.control = None;
                    return Ok(effects);
                }
            }
        }
    }

    /// Load is summed over the replicas that the state has routed. A follower that is behind would
    /// take part of it for the whole, and shrink on becoming leader, so it leaves a gap instead.
    fn sample(&mut self, now: Timestamp) {
        let reported_stamp = std::mem::take(&mut self.reported_stamp);
        if let Some(control) = &mut self.control {
            let state = self.consensus.state();
            control.plan_again(self.seen.sample(state, now));
            let view = View { state, seen: &self.seen, now };
            control.review_losses(view);
            control.review_jobs(view);
            control.review_memories(view);
        } else if !trails_reports(self.view(now), reported_stamp) {
            self.seen.sample(self.consensus.state(), now);
        }
    }
}

/// Whether hosts tell of a replica that the state has yet to place or route.
fn trails_reports(view: View, reported_stamp: Stamp) -> bool {
    let starting = view.state.replicas.values().filter(|replica| replica.stage == Stage::Starting);
    let mut reports = starting.filter_map(|replica| view.report(replica));
    reported_stamp > view.state.stamp || reports.any(|it| it.life.condition == Condition::Ready)
}

/// Time missed in a pause is skipped, since catching up would expire timers that others have had
/// no chance to reset.
fn fires(next: &mut Timestamp, period: Duration, now: Timestamp) -> bool {
    let due = *next <= now;
    if due {
        *next = (*next + period).max(now + period / 2);
    }
    due
}

fn publication(advanced: consensus::Advanced) -> Option<Publication> {
    if advanced.replaced || advanced.touched.everyone {
        return Some(Publication::Everything);
    }
    let touched = advanced.touched;
    let any = touched.schedulers
        || touched.tokens
        || !touched.hosts.is_empty()
        || !touched.endpoints.is_empty();
    any.then_some(Publication::Changes {
        hosts: touched.hosts,
        endpoints: touched.endpoints,
        directory: touched.schedulers,
        tokens: touched.tokens,
    })
}
