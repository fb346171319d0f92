//! `berth simulate scale`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use berth_model::ids::Name;
use berth_model::spec::{Scaling, Spec};
use berth_model::units::parse_duration;
use berth_policy::replay::{Case, Rival, Server};
use clap::Args;
use jiff::tz::TimeZone;
use rayon::prelude::*;

use super::output::Output;
use super::report::{Report, Row};
use super::{Terms, chart, trace};
use crate::commands::apply::SpecFile;
use crate::terminal::{print, print_json};

const DAY: usize = 86_400;

#[derive(Args)]
pub struct Flags {
    /// A YAML or JSON spec file, or - for standard input.
    #[arg(short, long)]
    file: PathBuf,
    /// Which of the file's specs, if it has several.
    #[arg(long)]
    name: Option<Name>,
    /// A table of times and request counts, such as `seconds,requests`.
    #[arg(long, value_name = "CSV")]
    trace: PathBuf,
    /// How long one request runs.
    #[arg(long, value_name = "DURATION", value_parser = service_time)]
    service_time: Duration,
    /// How long a new replica takes to become ready.
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    startup: Duration,
    #[command(flatten)]
    terms: Terms,
    /// Write the spec's replica count at second 0 and at each change.
    #[arg(long, value_name = "OUT.csv")]
    timeline: Option<PathBuf>,
    /// Draw the load against the spec's replicas.
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Print everything, as JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    hints: trace::Hints,
}

fn service_time(text: &str) -> Result<Duration> {
    let (time, most) = (parse_duration(text)?, Duration::from_secs(DAY as u64));
    ensure!((Duration::from_micros(1)..=most).contains(&time), "must be from 1us to 24h");
    Ok(time)
}

pub fn run(flags: Flags) -> Result<()> {
    let spec = flags.spec()?;
    let own = &spec.settings.scaling;
    let (server, basis) = flags.server(&spec)?;
    let zone = own.schedules.first().and_then(|it| TimeZone::get(&it.time_zone).ok());
    let trace = trace::read(&flags.trace, &flags.hints, zone.unwrap_or(TimeZone::UTC))?;
    let warm_up = match trace.arrivals.counts().len() {
        seconds if seconds > 3 * DAY => 2 * DAY,
        seconds if seconds >= 1200 => 600,
        _ => 0,
    };
    let (arrivals, budget) = (trace.arrivals, flags.terms.budget(own));
    let case = Case { arrivals, server, budget, warm_up, first_count: 0 };
    ensure!(case.scored().next().is_some(), "the trace has no count for any time that is scored");

    let mut taken = vec![("--file", &*flags.file), ("--trace", &flags.trace)];
    let timeline = flags.timeline.as_deref().map(|path| Output::open(path, &taken)).transpose()?;
    taken.extend(flags.timeline.as_deref().map(|path| ("--timeline", path)));
    let plot = flags.plot.as_deref().map(|path| Output::open(path, &taken)).transpose()?;

    let (outcome, rivals) = rayon::join(|| case.replay(own), || rivals(own, &case));
    let own_row = Row::new(own, &outcome.score, &case.budget).marked_as_own();
    if let Some(file) = timeline {
        let rows = outcome.timeline.iter().map(|(second, count)| format!("{second},{count}\n"));
        file.write(&format!("seconds,desired\n{}", rows.collect::<String>()))?;
    }
    if let Some(file) = plot {
        file.write(&chart::draw(spec.name.as_str(), &own_row, &case, &outcome))?;
    }
    let mut report = Report::new(spec.name.clone(), &case, trace.reading, basis);
    report.results = [own_row].into_iter().chain(rivals).collect();
    if matches!(own.widest_bounds(), (min, max) if min == max) {
        report.notes.push("no policy can scale while min is max: raise scaling.max".into());
    }
    if flags.json {
        print_json(&report);
    } else {
        print(&report.render("the spec"));
    }
    Ok(())
}

fn rivals(own: &Scaling, case: &Case) -> Vec<Row> {
    let others = Rival::ALL.par_iter().map(|it| it.beside(own, case)).filter(|it| it != own);
    others.map(|it| Row::new(&it, &case.replay(&it).score, &case.budget)).collect()
}

impl Flags {
    fn spec(&self) -> Result<Spec> {
        let (_, mut specs) = SpecFile::read_specs(&self.file, "replayed")?;
        let names: Vec<_> = specs.iter().take(8).map(|spec| spec.name.to_string()).collect();
        specs.retain(|spec| self.name.as_ref().is_none_or(|name| *name == spec.name));
        let Ok([spec]) = <[Spec; 1]>::try_from(specs) else {
            bail!("choose one of the file's specs with --name: {}", names.join(", "));
        };
        if let Some(metric) = spec.settings.scaling.utilization.metrics.keys().next() {
            bail!(
                "scaling.utilization.metrics.{metric} cannot be replayed, since a trace of \
                 requests does not give its values: remove it from a copy of the spec"
            );
        }
        Ok(spec)
    }

    /// With what was assumed.
    fn server(&self, spec: &Spec) -> Result<(Server, String)> {
        let stated = spec.template.concurrency_limit;
        let limit = stated.or(spec.settings.scaling.implied_limit());
        let (slots, source) = match (self.terms.slots(limit)?, limit) {
            (Some(slots), _) => (slots, "are from --slots"),
            (_, Some(limit)) if stated.is_some() => (limit, "are its concurrencyLimit"),
            (_, Some(limit)) => (limit, "are the limit that concurrency scaling implies"),
            (None, None) => (1, "are a guess: set concurrencyLimit or --slots"),
        };
        let server = Server {
            slots: slots.into(),
            limit,
            service: self.service_time,
            startup: self.startup,
            cpu: Some(1.0),
            gpu: spec.template.resources.gpu.as_ref().map(|_| 1.0),
        };
        Ok((server, format!("slots {source}; utilization is the share of them that is busy")))
    }
}
