//! Scaling on concurrency: one step, once the load has stayed beyond a threshold for its delay.

use std::time::Duration;

use berth_model::limits::{LOST_AFTER, REPORT_INTERVAL};
use berth_model::spec::Concurrency;
use berth_model::units::{Amount, Timestamp, count_of, show_duration};

use super::meter::JITTER;
use super::{Sample, Subject, Wish};

/// How long the load has been on its side of the thresholds.
#[derive(Clone, Debug)]
pub struct Streak {
    /// What it was measured against. A step, or a new setting, restarts the timer.
    terms: Terms,
    side: Side,
    lasted: Duration,
    /// Running and waiting.
    requests: Amount,
    /// Their mean over the streak's last minute or so.
    usual: f64,
    /// When the side was last certain.
    known_at: Timestamp,
    is_known: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Terms {
    rule: Concurrency,
    replicas: u32,
    limit: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Above,
    Between,
    Below,
}

impl Terms {
    fn of(subject: &Subject, rule: &Concurrency) -> Self {
        Self { rule: *rule, replicas: subject.desired, limit: subject.limit.unwrap_or(1) }
    }

    fn side(&self, requests: Amount) -> Side {
        let slots = u64::from(self.replicas) * u64::from(self.limit);
        if requests.0 >= slots * self.rule.up.0 {
            Side::Above
        } else if requests.0 < slots * self.rule.down.0 {
            Side::Below
        } else {
            Side::Between
        }
    }
}

impl Streak {
    pub fn next(
        last: Option<Self>,
        subject: &Subject,
        sample: &Sample,
        rule: &Concurrency,
    ) -> Self {
        let (terms, now) = (Terms::of(subject, rule), subject.now);
        let requests = Amount::of(sample.flow.running + sample.flow.waiting);
        let side = terms.side(requests);
        let is_known = sample.flow.complete || side == Side::Above;
        // The timer stands still while a gateway is silent, which lasts until it is given up on.
        let last = last.filter(|it| it.terms == terms && now.since(it.known_at) <= 2 * LOST_AFTER);
        match last {
            Some(last) if !is_known => Self { requests, is_known, ..last },
            last => {
                let (before, usual) = (last.filter(|it| it.side == side))
                    .map_or((Duration::ZERO, 0.0), |it| (it.lasted, it.usual));
                let lasted = if is_known { before + REPORT_INTERVAL } else { before };
                let usual =
                    usual + (requests.as_f64() - usual) / lasted.as_secs_f64().clamp(1.0, 60.0);
                Self { terms, side, lasted, requests, usual, known_at: now, is_known }
            }
        }
    }

    pub fn is_due(&self, subject: &Subject) -> bool {
        let (min, max) = subject.scaling.widest_bounds();
        self.count().clamp(min.max(1), max) != subject.desired && subject.desired > 0
    }

    fn has_run_out(&self) -> bool {
        let Concurrency { up_delay, down_delay, .. } = self.terms.rule;
        let delay = if self.side == Side::Above { up_delay } else { down_delay };
        self.is_known && self.lasted + JITTER >= delay
    }

    fn would_flap(&self) -> bool {
        let fewer = Terms { replicas: self.terms.replicas.saturating_sub(1), ..self.terms };
        fewer.side(self.to_carry()) == Side::Above
    }

    /// A dip of one second does not show that one fewer would do.
    fn to_carry(&self) -> Amount {
        self.requests.max(Amount::of(self.usual))
    }

    fn count(&self) -> u32 {
        match self.side {
            Side::Above if self.has_run_out() => self.terms.replicas + 1,
            Side::Below if self.has_run_out() && !self.would_flap() => self.terms.replicas - 1,
            _ => self.terms.replicas,
        }
    }

    pub fn wish(&self, subject: &Subject, rule: &Concurrency) -> Wish {
        let terms = Terms::of(subject, rule);
        let Terms { replicas, limit, .. } = terms;
        let load_on = |requests: Amount, count: u32| {
            requests.as_f64() / (f64::from(count) * f64::from(limit))
        };
        let mut why = format!(
            "{} running or waiting / ({} x limit {limit}) = {:.2}",
            self.requests,
            count_of(replicas as usize, "replica"),
            load_on(self.requests, replicas)
        );
        if terms != self.terms {
            why += &format!(", and the timer has just restarted -> {replicas}");
            return Wish { count: replicas, why, blind: None };
        }
        let Concurrency { up, down, up_delay, down_delay } = *rule;
        let timer = |delay: Duration| {
            format!("for {} of {}", show_duration(self.lasted.min(delay)), show_duration(delay))
        };
        why += &match self.side {
            _ if !self.is_known => " or more, as a gateway is not reporting".into(),
            Side::Above => format!(", at or above {up} {}", timer(up_delay)),
            Side::Between => format!(", between {down} and {up}"),
            Side::Below if replicas == 1 => format!(", below {down}"),
            Side::Below if self.would_flap() => {
                format!(
                    ", below {down}, but one fewer would be at {:.2}",
                    load_on(self.to_carry(), replicas - 1)
                )
            }
            Side::Below => format!(", below {down} {}", timer(down_delay)),
        };
        let count = self.count();
        Wish { count, why: format!("{why} -> {count}"), blind: None }
    }
}
