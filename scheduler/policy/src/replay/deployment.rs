//! Stands in for a cluster: keeps a deployment's state, and drives its scaler as a scheduler does.

use std::collections::VecDeque;
use std::time::Duration;

use berth_model::ids::TemplateId;
use berth_model::limits::HISTORY_HOURS_PER_DEPLOYMENT;
use berth_model::spec::Scaling;
use berth_model::state::Past;
use berth_model::units::{Amount, Timestamp};

use super::{Case, Server};
use crate::{Flow, Sample, Scaler, Subject, Total};

pub struct Deployment<'a> {
    scaling: &'a Scaling,
    server: &'a Server,
    start: Timestamp,
    now: Timestamp,
    past: Past,
    ready: u32,
    /// When each starting replica was ordered, oldest first.
    starting: VecDeque<Timestamp>,
    woken: Option<Timestamp>,
    last_active: Option<Timestamp>,
    has_changed: bool,
    /// Of the second that has just ended.
    sample: Sample,
}

impl<'a> Deployment<'a> {
    pub fn new(scaling: &'a Scaling, case: &'a Case) -> Self {
        let (server, start, (min, max)) =
            (&case.server, case.arrivals.start(), scaling.widest_bounds());
        let mut past = Past::default();
        past.record_startup(server.startup);
        // A deploy starts replicas even where min is 0.
        let ready =
            scaling.at_zero().map_or(min, |zero| zero.initial).max(case.first_count.min(max));
        Self {
            scaling,
            server,
            start,
            now: start,
            past,
            ready,
            starting: VecDeque::new(),
            woken: None,
            last_active: None,
            has_changed: true,
            sample: Sample::default(),
        }
    }

    pub fn ready(&self) -> u32 {
        self.ready
    }

    pub fn desired(&self) -> u32 {
        self.ready + self.starting.len() as u32
    }

    /// Decides from the seconds before this one. Returns how many replicas that started.
    pub fn begin(&mut self, second: usize, scaler: &mut Scaler) -> u32 {
        let (min, max) = self.scaling.widest_bounds();
        if min == max {
            return 0;
        }
        self.now = self.start + Duration::from_secs(second as u64);
        self.sample.starting.clear();
        self.sample.starting.extend(self.starting.iter().map(|at| self.now.since(*at)));
        let Flow { arrived, running, waiting, .. } = self.sample.flow;
        if arrived + running + waiting > 0.0 {
            self.last_active = Some(self.now);
        }
        let is_due = scaler.record(&self.subject(), &self.sample);
        if self.now.minute() != (self.now - Duration::from_secs(1)).minute()
            && let Some((number, minute)) = scaler.minutes().last()
        {
            self.past.record_minute(number, minute, HISTORY_HOURS_PER_DEPLOYMENT);
        }
        while self.starting.pop_front_if(|at| self.now.since(*at) >= self.server.startup).is_some()
        {
            self.ready += 1;
            self.has_changed = true;
        }
        if !(is_due || self.has_changed) {
            return 0;
        }
        let (before, count) = (self.desired(), scaler.decide(&self.subject()).count);
        self.has_changed = count != before;
        if before == 0 && count > 0 {
            self.woken = Some(self.now);
        }
        self.ready = if second == 0 { count } else { self.ready.min(count) };
        self.starting.resize((count - self.ready) as usize, self.now);
        count.saturating_sub(before)
    }

    /// Takes the readings of the second that was just served.
    pub fn observe(&mut self, flow: Flow) {
        let busy = (flow.running / self.server.slots).min(self.ready.into());
        let total = |when_full: Option<f64>| Total {
            amount: Amount::of((busy * when_full.unwrap_or(0.0)).min(self.ready.into())),
            complete: when_full.is_some() && self.ready > 0,
        };
        (self.sample.cpu, self.sample.gpu) = (total(self.server.cpu), total(self.server.gpu));
        (self.sample.flow, self.sample.ready) = (flow, self.ready);
    }

    fn subject(&self) -> Subject<'_> {
        let needs_limit = self.scaling.concurrency.is_some();
        Subject {
            scaling: self.scaling,
            past: &self.past,
            template: TemplateId(0),
            has_gpu: self.server.gpu.is_some(),
            cpu: None,
            limit: self.server.limit.or(needs_limit.then_some(self.server.slots as u32)),
            deploy_timeout: Duration::MAX,
            is_deploying: false,
            desired: self.desired(),
            is_placed: self.desired() > 0,
            woken: self.woken,
            last_active: self.last_active,
            now: self.now,
            wall: self.now,
        }
    }
}
