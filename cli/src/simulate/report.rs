//! What replays found, as a table and as JSON.

use std::time::Duration;

use berth_model::ids::Name;
use berth_model::spec::{Adaptive, Policy, Scaling, Utilization};
use berth_model::units::{count_of, show_duration};
use berth_policy::replay::{Case, Score};
use serde::Serialize;

use crate::terminal::table;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    name: Name,
    /// Where the load came from, and how it was read.
    load: String,
    start: String,
    seconds: usize,
    warm_up_seconds: usize,
    unknown_seconds: usize,
    scored_seconds: usize,
    scored_requests: u64,
    work_replica_hours: f64,
    slots: f64,
    service_seconds: f64,
    startup_seconds: f64,
    /// What the model of a replica rests on.
    basis: String,
    late_budget_percent: f64,
    wait_seconds: f64,
    pub results: Vec<Row>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    policy: &'static str,
    pub settings: String,
    /// Whether these are the spec's or the deployment's settings.
    own: bool,
    replica_hours: f64,
    idle_percent: Option<f64>,
    late_percent: Option<f64>,
    keeps_budget: bool,
    peak: u32,
    starts: u64,
}

impl Row {
    pub fn new(scaling: &Scaling, score: &Score, budget: &Adaptive) -> Self {
        let (policy, settings) = describe(scaling);
        Self {
            policy,
            settings,
            own: false,
            replica_hours: score.replica_hours(),
            idle_percent: score.idle_percent(),
            late_percent: score.late_percent(),
            keeps_budget: score.keeps(budget),
            peak: score.peak,
            starts: score.starts,
        }
    }

    pub fn marked_as_own(self) -> Self {
        Self { own: true, ..self }
    }

    pub fn policy(&self) -> &str {
        self.policy
    }

    /// Replica-hours, idle and late.
    pub fn figures(&self) -> [String; 3] {
        let percent =
            |it: Option<f64>, digits| it.map_or("-".into(), |it| format!("{it:.digits$}%"));
        let digits = if self.replica_hours < 10.0 { 2 } else { 1 };
        let hours = format!("{:.digits$}", self.replica_hours);
        [hours, percent(self.idle_percent, 1), percent(self.late_percent, 2)]
    }
}

fn describe(scaling: &Scaling) -> (&'static str, String) {
    let (min, max) = scaling.widest_bounds();
    let (policy, mut parts) = match scaling.policy() {
        _ if min == max => return ("fixed", count_of(max as usize, "replica")),
        Policy::Utilization(rule) => ("utilization", targets(rule)),
        Policy::Concurrency(rule) => {
            let (up, down) = (show_duration(rule.up_delay), show_duration(rule.down_delay));
            ("concurrency", vec![format!("up {} for {up}, down {} for {down}", rule.up, rule.down)])
        }
        Policy::Adaptive(goal) => {
            ("adaptive", vec![format!("{}% over {:?}", goal.late, goal.wait)])
        }
    };
    parts.extend(scaling.predicts().then(|| "predict".into()));
    parts.push(format!("min {}", scaling.min));
    let idle = || format!("idle {}", show_duration(scaling.rest_timers().idle));
    parts.extend(scaling.at_zero().map(|_| idle()));
    parts.extend((!scaling.schedules.is_empty()).then(|| "schedules".into()));
    (policy, parts.join(", "))
}

fn targets(rule: &Utilization) -> Vec<String> {
    let stated = [
        rule.cpu.map(|percent| format!("CPU {percent}%")),
        rule.gpu.map(|percent| format!("GPU {percent}%")),
        rule.requests_per_minute.map(|count| format!("{count} a minute")),
    ];
    let mut parts: Vec<_> = stated.into_iter().flatten().collect();
    if parts.is_empty() {
        parts.extend(rule.targets(false).map(|(_, it)| format!("{}%", it.0 / 10)));
    }
    parts.push(format!("window {}", show_duration(rule.window)));
    parts
}

/// To about three digits.
fn rounded(number: f64) -> f64 {
    let scale = 10f64.powi((2 - number.log10().floor() as i32).clamp(0, 9));
    (number * scale).round() / scale
}

impl Report {
    pub fn new(name: Name, case: &Case, load: String, basis: String) -> Self {
        let Case { arrivals, server, budget, warm_up, .. } = case;
        let scored_requests = case.scored().map(u64::from).sum();
        Self {
            name,
            load,
            start: arrivals.start().to_string(),
            seconds: arrivals.counts().len(),
            warm_up_seconds: *warm_up,
            unknown_seconds: arrivals.unknown_seconds(),
            scored_seconds: case.scored().count(),
            scored_requests,
            work_replica_hours: scored_requests as f64 / server.capacity() / 3600.0,
            slots: server.slots,
            service_seconds: server.service.as_secs_f64(),
            startup_seconds: server.startup.as_secs_f64(),
            basis,
            late_budget_percent: budget.late.as_f64(),
            wait_seconds: budget.wait.as_secs_f64(),
            results: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// `own` is what to call the settings that the others are compared with.
    pub fn render(&self, own: &str) -> String {
        let span = |seconds: usize| show_duration(Duration::from_secs(seconds as u64));
        let left_out = [(self.warm_up_seconds, "of warm-up"), (self.unknown_seconds, "unknown")];
        let left_out = left_out.iter().filter(|(seconds, _)| *seconds > 0);
        let left_out: String =
            left_out.map(|(it, why)| format!("; not {} {why}", span(*it))).collect();
        let [work, slots, service, startup] =
            [self.work_replica_hours, self.slots, self.service_seconds, self.startup_seconds]
                .map(rounded);
        let rate = rounded(self.slots / self.service_seconds);
        let (scored, requests) = (span(self.scored_seconds), self.scored_requests);
        let plural = if slots == 1.0 { "" } else { "s" };
        let mut lines = vec![
            format!("load     {} from {}: {}", span(self.seconds), self.start, self.load),
            format!(
                "scored   {scored}, with {requests} requests and {work} replica-hours of work{left_out}"
            ),
            format!(
                "replica  {slots} slot{plural} / {service}s = {rate} requests a second; ready after {startup}s"
            ),
            format!("         {}", self.basis),
            format!(
                "budget   {}% of requests may wait over {}s",
                self.late_budget_percent, self.wait_seconds
            ),
            String::new(),
        ];
        let rows = self.results.iter().map(|row| {
            let [hours, idle, late] = row.figures();
            let policy =
                if row.own { format!("{} ({own})", row.policy) } else { row.policy.into() };
            let budget = if row.keeps_budget { "kept" } else { "missed" }.into();
            let (peak, starts) = (row.peak.to_string(), row.starts.to_string());
            [policy, hours, idle, late, budget, peak, starts, row.settings.clone()]
        });
        let header =
            ["POLICY", "REPLICA-HOURS", "IDLE", "LATE", "BUDGET", "PEAK", "STARTS", "SETTINGS"];
        lines.push(table(header, rows));
        lines.extend((!self.notes.is_empty()).then(String::new));
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        lines.join("\n")
    }
}
