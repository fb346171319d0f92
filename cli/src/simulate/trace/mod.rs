//! Reads a table of requests over time, as people export it. What could mean two things is refused.

mod buckets;
mod layout;
mod names;
mod numbers;
mod rows;
#[cfg(test)]
mod tests;
mod times;

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use berth_model::units::parse_duration;
use berth_policy::replay::Arrivals;
use clap::{Args, ValueEnum};
use jiff::tz::TimeZone;

use self::layout::Layout;
use self::numbers::Decimal;

const MAX_BYTES: u64 = 256 << 20;
const MAX_ROWS: usize = 6_000_000;
const MAX_DAYS: usize = 62;
const MAX_REQUESTS_A_SECOND: f64 = 1e6;
/// Requests that are spread over more than this say nothing of scaling.
const MAX_BUCKET_SECONDS: usize = 3600;

/// What a trace cannot always say for itself.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Reading the trace")]
pub struct Hints {
    /// The header of the times, or the column's number.
    #[arg(long, value_name = "NAME")]
    time_column: Option<String>,
    /// The header of the request counts, or the column's number.
    #[arg(long, value_name = "NAME")]
    count_column: Option<String>,
    /// Each row is one request.
    #[arg(long, conflicts_with_all = ["count_column", "rate_per", "missing"])]
    row_per_request: bool,
    /// The counts are rates: requests per this long, such as 1s.
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    rate_per: Option<Duration>,
    /// What a missing row or an empty count means.
    #[arg(long)]
    missing: Option<Missing>,
    /// Whether 1.234 or 1,234 is a little more than one.
    #[arg(long)]
    decimal: Option<Decimal>,
    /// How times are written, if not in ISO form or as numbers, such as '%m/%d/%Y %H:%M'.
    #[arg(long, value_name = "STRFTIME")]
    time_format: Option<String>,
    /// Of times that name none [default: the first schedule's, or else UTC]
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    time_zone: Option<TimeZone>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Missing {
    /// No request came.
    Zero,
    /// Nobody counted, so that time is not scored.
    Unknown,
}

#[derive(Debug)]
pub struct Trace {
    pub arrivals: Arrivals,
    /// How it was understood.
    pub reading: String,
}

/// What is wrong, and at which byte.
#[derive(Debug)]
struct Fault(usize, String);

impl Fault {
    /// A record's offset lies before any line ends that lead up to it.
    fn line(&self, text: &str) -> usize {
        let (bytes, is_end) = (text.as_bytes(), |byte: &&u8| b"\r\n".contains(byte));
        let before = &bytes[..self.0 + bytes[self.0..].iter().take_while(is_end).count()];
        let count = |end: u8| before.iter().filter(|byte| **byte == end).count();
        1 + count(b'\n').max(count(b'\r'))
    }
}

fn quoted(cell: &str) -> String {
    let shown: String = cell.chars().take(40).collect();
    format!("{shown:?}{}", if shown.len() < cell.len() { "..." } else { "" })
}

pub fn read(path: &Path, hints: &Hints, usual_zone: TimeZone) -> Result<Trace> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let unreadable = || format!("cannot read {name}");
    let file = std::fs::File::open(path).with_context(unreadable)?;
    let stated = file.metadata().with_context(unreadable)?.len();
    if stated <= MAX_BYTES {
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes).with_context(unreadable)?;
    }
    ensure!(
        stated.max(bytes.len() as u64) <= MAX_BYTES,
        "{name}: a trace can hold {} MiB: export fewer columns, or counts by the minute",
        MAX_BYTES >> 20
    );
    parse(&bytes, hints, usual_zone).map_err(|(line, message)| anyhow!("{name}:{line}: {message}"))
}

fn parse(bytes: &[u8], hints: &Hints, usual_zone: TimeZone) -> Result<Trace, (usize, String)> {
    // Times and counts are ASCII, so a title in another encoding does no harm.
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_start_matches('\u{feff}');
    let read = || {
        if let Some(at) = text.find('\0') {
            return Err(Fault(at, "not UTF-8 text: save the file as CSV in UTF-8".into()));
        }
        let layout = Layout::find(text, hints)?;
        let rows = rows::read(text, &layout, hints, hints.time_zone.clone().unwrap_or(usual_zone))?;
        buckets::gather(rows, &layout, hints)
    };
    read().map_err(|fault| (fault.line(text), fault.1))
}
