//! Going to zero, and leaving it.

use std::time::Duration;

use berth_model::ids::TemplateId;
use berth_model::spec::RestTimers;
use berth_model::units::{Timestamp, show_duration};

use super::{Sample, Scaler, Subject};

/// A request that was turned away longer ago, as while there was no leader, has been given up on.
const WAKES_FOR: Duration = Duration::from_secs(60);

/// Since its last deploy or wake.
#[derive(Clone, Debug, Default)]
pub struct Uptime {
    template: Option<TemplateId>,
    woken: Option<Timestamp>,
    wanted_since: Timestamp,
    ready_since: Option<Timestamp>,
}

impl Uptime {
    pub fn record(&mut self, subject: &Subject, sample: &Sample) {
        if !self.describes(subject) || subject.desired == 0 {
            let Subject { template, woken, now, .. } = *subject;
            *self = Self { template: Some(template), woken, wanted_since: now, ready_since: None };
        }
        if sample.ready > 0 && !subject.is_deploying && subject.desired > 0 {
            self.ready_since.get_or_insert(subject.now);
        }
    }

    /// The record of a wake is forgotten after enough resizes.
    fn describes(&self, subject: &Subject) -> bool {
        self.template == Some(subject.template) && subject.woken.or(self.woken) == self.woken
    }

    pub fn has_been_ready(&self, subject: &Subject) -> bool {
        self.describes(subject) && self.ready_since.is_some()
    }
}

/// Where a deployment that may go to zero stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rest {
    Asleep,
    Waking,
    Starting,
    Young { left: Duration },
    Quiet { lasted: Duration },
    Unheard,
    Idle,
}

impl Rest {
    pub fn of(scaler: &Scaler, subject: &Subject) -> Self {
        let (RestTimers { min_uptime, idle }, now) = (subject.scaling.rest_timers(), subject.now);
        if subject.desired == 0 {
            let is_wanted = subject.last_active.is_some_and(|at| now.since(at) < wakes_for(idle));
            return if is_wanted { Self::Waking } else { Self::Asleep };
        }
        let Uptime { wanted_since, ready_since, .. } = scaler.uptime;
        // One that finds no host, or never starts, is not wanted for ever.
        let is_hopeless = !subject.is_placed || now.since(wanted_since) >= subject.deploy_timeout;
        let since = match ready_since {
            _ if subject.is_deploying || !scaler.uptime.describes(subject) => {
                return Self::Starting;
            }
            Some(since) if now.since(since) < min_uptime => {
                return Self::Young { left: min_uptime - now.since(since) };
            }
            Some(since) => since,
            None if is_hopeless => wanted_since,
            None => return Self::Starting,
        };
        let last_needed =
            subject.last_active.max(scaler.worked_at).max(scaler.outlook.expected_at(subject));
        let lasted = now.since(last_needed.map_or(since, |at| at.max(since)));
        if lasted < idle.max(wakes_for(idle)) {
            Self::Quiet { lasted }
        } else if scaler.knows_all_work(now) {
            Self::Idle
        } else {
            Self::Unheard
        }
    }

    pub fn explain(self, subject: &Subject) -> String {
        let RestTimers { min_uptime, idle } = subject.scaling.rest_timers();
        let (min_uptime, idle) = (show_duration(min_uptime), show_duration(idle));
        match self {
            Self::Asleep => "at zero until there is work for it".into(),
            Self::Waking => {
                let initial = subject.scaling.zero.unwrap_or_default().initial;
                format!("work has arrived at zero, and the initial count is {initial}")
            }
            Self::Starting => "its idle timer starts once it is deployed and ready".into(),
            Self::Young { left } => {
                format!("{} of minUptime ({min_uptime}) is left", show_duration(left))
            }
            Self::Quiet { lasted } => {
                format!("idle for {} of the {idle} that take it to zero", show_duration(lasted))
            }
            Self::Unheard => "not going to zero while a gateway or a backlog is unheard".into(),
            Self::Idle => format!("idle for {idle} -> 0"),
        }
    }
}

/// Never longer than it must be idle for, or what it went to zero after would wake it. Never
/// shorter than a few reports, or a request could come and go between two.
fn wakes_for(idle: Duration) -> Duration {
    idle.clamp(Duration::from_secs(2), WAKES_FOR)
}

pub fn is_due(scaler: &Scaler, subject: &Subject) -> bool {
    subject.scaling.at_zero().is_some()
        && matches!(Rest::of(scaler, subject), Rest::Waking | Rest::Idle)
        && super::bounds(subject).min == 0
}
