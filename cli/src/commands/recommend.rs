//! `berth recommend`.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use berth_model::history::History;
use berth_model::ids::Name;
use berth_model::limits::MAX_REPLICAS_PER_DEPLOYMENT;
use berth_model::spec::{Policy, Scaling};
use berth_model::units::{count_of, parse_duration, show_duration};
use berth_policy::replay::{Candidate, Given, Measurement, Range, Score, measure, search};
use clap::{Args, value_parser};
use serde::Serialize;

use super::Scope;
use crate::simulate::Terms;
use crate::simulate::report::{Report, Row};
use crate::terminal::{print, print_json, word};

const DAY: usize = 86_400;

#[derive(Args)]
pub struct Recommend {
    name: Name,
    #[command(flatten)]
    terms: Terms,
    /// How long a new replica takes to become ready [default: as measured]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    startup: Option<Duration>,
    /// The lowest min to consider.
    #[arg(long, default_value_t = 0)]
    min: u32,
    /// The max to stay within [default: the deployment's]
    #[arg(long, value_parser = value_parser!(u32).range(1..=i64::from(MAX_REPLICAS_PER_DEPLOYMENT)))]
    max: Option<u32>,
    /// Print everything, as JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Advice {
    #[serde(flatten)]
    report: Report,
    verdict: String,
    /// Lines for the spec file, if it should change.
    yaml: Option<String>,
}

impl Recommend {
    pub async fn run(self) -> Result<()> {
        let path = format!("deployments/{}/history", self.name);
        let advice = self.advise(&self.scope.clone().client()?.get(&path).await?)?;
        if self.json {
            print_json(&advice);
        } else {
            let parts = [advice.report.render("now"), advice.verdict].into_iter();
            print(&parts.chain(advice.yaml).collect::<Vec<_>>().join("\n\n"));
        }
        Ok(())
    }

    fn advise(&self, history: &History) -> Result<Advice> {
        let (now, budget) = (&history.scaling, self.terms.budget(&history.scaling));
        let max = self.max.unwrap_or(now.widest_bounds().1);
        ensure!(self.min <= max, "--min is above the max of {max}: lower it, or raise --max");
        let given = Given { slots: self.terms.slots(history.limit())?, startup: self.startup };
        let measured = measure(history, given, budget)
            .map_err(|why| anyhow!("nothing can be recommended for {}: {why}", self.name))?;
        let Measurement { case, basis, obstacle, .. } = &measured;
        let range = Range { min: self.min, max, cold: now.zero.unwrap_or_default().cold };
        let replay_now = || obstacle.is_none().then(|| case.replay(now).score);
        let (current, found) = rayon::join(replay_now, || search(&measured, range));

        let load = "its history by the minute".into();
        let mut report = Report::new(self.name.clone(), case, load, basis.clone());
        report.results.extend(current.map(|score| Row::new(now, &score, &budget).marked_as_own()));
        let others = found.iter().filter(|(it, _)| it != now);
        report.results.extend(others.map(|(it, score)| Row::new(it, score, &budget)));
        let unreplayed = |why| format!("the current settings cannot be replayed: {why}");
        report.notes.extend(obstacle.as_ref().map(unreplayed));
        if case.scored().count() < DAY {
            report.notes.push("under a day was scored, so its busiest hours may be missing".into());
        }

        let (lowest, highest) = now.widest_bounds();
        let may_stay = |it: &Score| it.keeps(&budget) && lowest >= self.min && highest <= max;
        let (verdict, change) = verdict(current, current.filter(may_stay), found.first(), max);
        if lowest < self.min || highest > max {
            report.notes.push("the current bounds lie outside --min and --max".into());
        }
        report.notes.extend(change.iter().flat_map(|best| cautions(now, best)));
        Ok(Advice { report, verdict, yaml: change.map(|best| yaml(history, best)) })
    }
}

/// `to_beat` is the current settings' score, if they may stay.
fn verdict(
    current: Option<Score>,
    to_beat: Option<Score>,
    best: Option<&Candidate>,
    max: u32,
) -> (String, Option<&Scaling>) {
    let is_better =
        |score: &Score| to_beat.is_none_or(|it| score.replica_seconds < it.replica_seconds);
    let Some((best, score)) = best.filter(|(_, score)| is_better(score)) else {
        let most = count_of(max as usize, "replica");
        let verdict = match to_beat {
            Some(_) => "Keep the current settings: no others kept the budget for less.".into(),
            None => format!(
                "No settings kept the budget with at most {most}. Try a higher --max, --late or --wait."
            ),
        };
        return (verdict, None);
    };
    let change = current.filter(|it| it.replica_seconds > 0.0).map_or(String::new(), |current| {
        let percent = 100.0 * (score.replica_seconds / current.replica_seconds - 1.0);
        format!(", {:.0}% {} than now", percent.abs(), if percent > 0.0 { "more" } else { "less" })
    });
    (format!("In hindsight, these would have kept the budget for least{change}:"), Some(best))
}

fn cautions(now: &Scaling, best: &Scaling) -> impl Iterator<Item = String> {
    let lower =
        format!("min falls from {} to {}; --min keeps spares for failures", now.min, best.min);
    let cautions = [
        (best.min < now.min && now.min > 1, lower),
        (!now.schedules.is_empty(), "the recommended settings have no schedules".into()),
    ];
    cautions.into_iter().filter_map(|(holds, caution)| holds.then_some(caution))
}

/// Writes the settings that a search can give.
fn yaml(history: &History, scaling: &Scaling) -> String {
    // The replay assumed the limit that the present policy implies.
    let limit = history.concurrency_limit.or(scaling.implied_limit());
    let lost = history.limit().filter(|_| limit.is_none());
    let mut lines = Vec::from_iter(lost.map(|limit| format!("concurrencyLimit: {limit}")));
    lines.push(format!("scaling:\n  min: {}\n  max: {}", scaling.min, scaling.max));
    let policy = match scaling.policy() {
        Policy::Utilization(rule) => {
            let target = (rule.cpu.map(|percent| format!("cpu: {percent}")))
                .or(rule.gpu.map(|percent| format!("gpu: {percent}")))
                .or(rule.requests_per_minute.map(|count| format!("requestsPerMinute: {count}")));
            target
                .map(|it| format!("utilization: {{{it}, window: {}}}", show_duration(rule.window)))
        }
        Policy::Concurrency(rule) => {
            let [up, down] = [rule.up_delay, rule.down_delay].map(show_duration);
            let thresholds = format!("up: {}, down: {}", rule.up, rule.down);
            Some(format!("concurrency: {{{thresholds}, upDelay: {up}, downDelay: {down}}}"))
        }
        Policy::Adaptive(goal) => {
            Some(format!("adaptive: {{late: {}%, wait: {}s}}", goal.late, goal.wait.as_secs_f64()))
        }
    };
    let zero = scaling.zero.map(|zero| {
        let timers = scaling.rest_timers();
        let [uptime, idle] = [timers.min_uptime, timers.idle].map(show_duration);
        let (initial, cold) = (zero.initial, word(zero.cold));
        format!("zero: {{initial: {initial}, minUptime: {uptime}, idle: {idle}, cold: {cold}}}")
    });
    let predict = scaling.predict.map(|predict| format!("predict: {predict}"));
    lines.extend([policy, predict, zero].into_iter().flatten().map(|line| format!("  {line}")));
    lines.join("\n")
}

#[cfg(test)]
mod tests;
