//! The one place where policy, prediction, zero, schedules, bounds and quota become a count.

use berth_model::api::{Factor, Step};
use berth_model::spec::Policy;

use super::rest::Rest;
use super::{Bounds, Scaler, Subject, Wish, bounds, utilization};

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub count: u32,
    /// In force now.
    pub min: u32,
    pub max: u32,
    /// Each works on the count of the one before it.
    pub steps: Vec<Step>,
}

impl Verdict {
    pub fn reason(&self) -> String {
        self.steps.iter().map(|step| &*step.text).collect::<Vec<_>>().join("; ")
    }

    /// Growth stops at `ceiling`. Replicas that min or a wake calls for stay wanted, and pending.
    pub(crate) fn stop_at_quota(&mut self, ceiling: u32, limit: &str) {
        let count = ceiling.max(self.min).max(1).min(self.count);
        self.step(Factor::Quota, count, format!("{limit}, which leaves room for {ceiling}"));
    }

    pub(crate) fn quota_step(&self) -> Option<&Step> {
        self.steps.last().filter(|step| step.factor == Factor::Quota)
    }

    fn step(&mut self, factor: Factor, count: u32, text: String) {
        self.count = count;
        self.steps.push(Step { factor, count, text });
    }
}

impl Scaler {
    pub fn decide(&self, subject: &Subject) -> Verdict {
        let Bounds { min, max, keep, notes } = bounds(subject);
        let mut verdict = Verdict { count: subject.desired, min, max, steps: Vec::new() };
        if min < max {
            self.follow_load(subject, min, &mut verdict);
        }
        for note in notes {
            verdict.step(Factor::Schedule, verdict.count.max(keep.min(subject.desired)), note);
        }
        if min == max {
            verdict.step(Factor::Bounds, min, format!("min and max are both {min}"));
        } else if verdict.count < min {
            verdict.step(Factor::Bounds, min, format!("min is {min}"));
        } else if verdict.count > max {
            verdict.step(Factor::Bounds, max, format!("max is {max}"));
        }
        verdict
    }

    fn follow_load(&self, subject: &Subject, min: u32, verdict: &mut Verdict) {
        let desired = subject.desired;
        let rest = subject.scaling.at_zero().map(|zero| (Rest::of(self, subject), zero.initial));
        if desired > 0 {
            self.follow_policy(subject, min, verdict);
        }
        let predicted = self.outlook.floor(subject);
        let is_expected = predicted.is_some();
        if let Some((count, why)) = predicted {
            verdict.step(Factor::Prediction, verdict.count.max(count), why);
        }
        let Some((rest, initial)) = rest else { return };
        let count = match rest {
            Rest::Asleep if is_expected => {
                let text = format!("it leaves zero with {initial} or more");
                return verdict.step(Factor::Zero, verdict.count.max(initial), text);
            }
            Rest::Waking => verdict.count.max(initial),
            _ if min > 0 => return,
            Rest::Asleep | Rest::Idle => 0,
            _ if !self.uptime.has_been_ready(subject) => verdict.count.max(desired.min(initial)),
            _ => verdict.count.max(1),
        };
        verdict.step(Factor::Zero, count, rest.explain(subject));
    }

    /// Missing readings can only hold the count up.
    fn follow_policy(&self, subject: &Subject, min: u32, verdict: &mut Verdict) {
        let desired = subject.desired;
        let wish = match subject.scaling.policy() {
            Policy::Utilization(rule) => {
                self.meter.as_ref().and_then(|meter| utilization::wish(meter, subject, rule))
            }
            Policy::Concurrency(rule) => self.streak.as_ref().map(|it| it.wish(subject, rule)),
            Policy::Adaptive(_) => self.adviser.as_ref().and_then(|it| it.wish(subject.now)),
        };
        let Some(Wish { count, why, blind }) = wish else {
            return verdict.step(
                Factor::Demand,
                desired,
                "there is no recent reading of its load".into(),
            );
        };
        verdict.step(Factor::Demand, count, why);
        let behind = || (!self.is_current(subject.now)).then(|| "readings resume".into());
        if count.max(min).max(1) < desired
            && let Some(awaited) = blind.or_else(behind)
        {
            verdict.step(Factor::Unknown, desired, format!("staying at {desired} until {awaited}"));
        }
    }
}
