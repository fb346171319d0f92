//! `berth simulate`: the production policies on inputs from files, with no cluster.

mod chart;
mod output;
pub mod report;
mod scale;
mod trace;

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_model::limits::{MAX_CONCURRENCY_LIMIT, QUEUE_TIME_LIMIT};
use berth_model::spec::{Adaptive, Scaling};
use berth_model::units::{Amount, parse_duration, show_duration};
use clap::{Args, Subcommand, value_parser};

#[derive(Subcommand)]
pub enum Command {
    /// Replay a trace of requests through a spec's scaling, and compare it with other policies.
    Scale(Box<scale::Flags>),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Scale(flags) => scale::run(*flags),
        }
    }
}

/// What every replay is told.
#[derive(Args)]
pub struct Terms {
    /// The share of requests that may be late [default: scaling.adaptive.late, or else 1%]
    #[arg(long, value_name = "PERCENT", value_parser = late)]
    late: Option<Amount>,
    /// A request that waits longer is late [default: scaling.adaptive.wait, or else 1s]
    #[arg(long, value_name = "DURATION", value_parser = wait)]
    wait: Option<Duration>,
    /// How many requests one replica runs at once at full speed [default: its concurrency limit]
    #[arg(long, value_parser = value_parser!(u32).range(1..=i64::from(MAX_CONCURRENCY_LIMIT)))]
    slots: Option<u32>,
}

impl Terms {
    pub fn budget(&self, scaling: &Scaling) -> Adaptive {
        let own = scaling.adaptive.unwrap_or_default();
        Adaptive { late: self.late.unwrap_or(own.late), wait: self.wait.unwrap_or(own.wait) }
    }

    pub fn slots(&self, limit: Option<u32>) -> Result<Option<u32>> {
        if let Some((slots, limit)) = self.slots.zip(limit) {
            ensure!(
                slots <= limit,
                "--slots is {slots}, but a replica is sent only {limit} at once: raise \
                 concurrencyLimit, or lower --slots"
            );
        }
        Ok(self.slots)
    }
}

fn late(text: &str) -> Result<Amount, &'static str> {
    let percent = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
    let percent = percent.filter(|percent| (0.001..=50.0).contains(percent));
    percent.map(Amount::of).ok_or("write a percentage from 0.001% to 50%, with its sign")
}

fn wait(text: &str) -> Result<Duration> {
    let wait = parse_duration(text)?;
    let is_possible = (Duration::from_millis(1)..QUEUE_TIME_LIMIT).contains(&wait);
    ensure!(is_possible, "must be at least 1ms and under {}", show_duration(QUEUE_TIME_LIMIT));
    Ok(wait)
}
