//! Puts rows on an even grid of time.

use std::time::Duration;

use berth_model::units::{Timestamp, count_of, show_duration};
use berth_policy::replay::Arrivals;

use super::layout::Layout;
use super::names::Words;
use super::rows::{Row, Rows};
use super::{
    Fault, Hints, MAX_BUCKET_SECONDS, MAX_DAYS, MAX_REQUESTS_A_SECOND, Missing, Trace, quoted,
};

const IF_A_LOG: &str = "if each row is one request, give --row-per-request";

pub fn gather(
    Rows { mut rows, dating, footers }: Rows,
    layout: &Layout,
    hints: &Hints,
) -> Result<Trace, Fault> {
    rows.sort_unstable_by_key(|row| (row.time, row.at));
    let (first, last) = (rows[0], rows[rows.len() - 1]);
    if first.time < 0 {
        return Err(Fault(first.at, "this is before 1970: write the year in full".into()));
    }
    if last.time - first.time >= MAX_DAYS as i64 * 86_400_000 {
        let days = (last.time - first.time) / 86_400_000;
        let limit = format!("a trace can span {MAX_DAYS}: correct it, or export less");
        return Err(Fault(
            last.at,
            format!("this is {days} days after the earliest row, and {limit}"),
        ));
    }
    let (mut reading, unit) = (count_of(rows.len(), "row"), layout.name(layout.time));
    let (width, buckets) = match layout.count {
        None if !hints.row_per_request && width_of(&rows).is_ok() => {
            return Err(Fault(
                first.at,
                format!("has even times and no counts: add them; {IF_A_LOG}"),
            ));
        }
        None => {
            reading += " of one request each";
            (1, by_second(&rows)?)
        }
        Some(column) => {
            let (words, width) = (Words::of(layout.name(column)), width_of(&rows)?);
            if width == 1
                && !unit.is_empty()
                && Words::of(unit).as_time() == 0
                && hints.time_column.is_none()
            {
                let fix = "head it seconds, minutes or hours";
                return Err(Fault(
                    first.at,
                    format!("{} may not count seconds: {fix}", quoted(unit)),
                ));
            }
            let per = rate_per(&words, &rows, hints).map_err(|why| {
                Fault(layout.header.as_ref().map_or(0, super::layout::offset), why.into())
            })?;
            let scale = per.map_or(1.0, |per| width as f64 / per.as_secs_f64());
            let per = per.map_or("requests".into(), |per| format!("requests per {per:?}"));
            reading +=
                &format!(" of {}, with {per} in {}", seconds(width), layout.describe(column));
            (width, on_grid(&rows, width, scale, hints.missing)?)
        }
    };
    reading.extend(
        (footers > 0).then(|| format!("; {} below them left out", count_of(footers, "row"))),
    );
    reading.extend(dating.map(|dating| format!("; {dating}")));
    let start = Timestamp(first.time as u64 / 1000 * 1000);
    Ok(Trace { arrivals: Arrivals::spread(start, width, &buckets), reading })
}

fn seconds(count: usize) -> String {
    show_duration(Duration::from_secs(count as u64))
}

fn by_second(rows: &[Row]) -> Result<Vec<Option<f64>>, Fault> {
    let mut buckets = Vec::new();
    for second in rows.chunk_by(|one, next| one.time / 1000 == next.time / 1000) {
        buckets.resize((second[0].time / 1000 - rows[0].time / 1000) as usize, Some(0.0));
        buckets.push(Some(within_limit(&second[0], second.len() as f64, 1)?));
    }
    Ok(buckets)
}

fn within_limit(row: &Row, count: f64, width: usize) -> Result<f64, Fault> {
    if count <= MAX_REQUESTS_A_SECOND * width as f64 {
        return Ok(count);
    }
    let limit = format!("a trace can have {MAX_REQUESTS_A_SECOND} requests a second");
    Err(Fault(row.at, format!("{limit}: scale it down, or choose another --count-column")))
}

/// How many buckets lie from one row to the next, allowing for a collector's jitter.
fn steps(pair: &[Row], width: usize) -> Option<usize> {
    let steps = (pair[1].time - pair[0].time) as f64 / (1000 * width) as f64;
    (steps > 0.5 && (steps - steps.round()).abs() <= 0.2).then_some(steps.round() as usize)
}

/// In seconds: the usual distance between rows, or the least if most are missing.
fn width_of(rows: &[Row]) -> Result<usize, Fault> {
    if rows.len() > 1 && rows[rows.len() - 1].time - rows[0].time < 500 {
        let fix = "write dates as dates, and not as a spreadsheet's day numbers";
        return Err(Fault(rows[1].at, format!("all the times lie within a second: {fix}")));
    }
    if let Some(pair) = rows.windows(2).find(|pair| pair[0].time == pair[1].time) {
        let fix = "export one series, with a zone on each time if the clocks went back";
        return Err(Fault(
            pair[1].at,
            format!("an earlier row has the same time: {fix}; {IF_A_LOG}"),
        ));
    }
    let mut gaps: Vec<_> = rows.windows(2).map(|pair| pair[1].time - pair[0].time).collect();
    gaps.sort_unstable();
    let Some(least) = gaps.first() else {
        return Err(Fault(
            rows[0].at,
            "one row does not show how long a row lasts: add more".into(),
        ));
    };
    let [usual, least] = [gaps[(gaps.len() - 1) / 2], *least].map(|ms| (ms as usize + 500) / 1000);
    let misfit = |width| rows.windows(2).find(|pair| steps(pair, width).is_none());
    let width = if misfit(usual).is_some() && misfit(least).is_none() { least } else { usual };
    if let Some(pair) = misfit(width) {
        let gap = Duration::from_millis((pair[1].time - pair[0].time) as u64);
        let rule = "rows must be evenly spaced, by whole seconds";
        return Err(Fault(
            pair[1].at,
            format!("comes {gap:?} after a row, but {rule}; {IF_A_LOG}"),
        ));
    }
    if width > MAX_BUCKET_SECONDS {
        let (width, most) = (seconds(width), seconds(MAX_BUCKET_SECONDS));
        return Err(Fault(
            rows[1].at,
            format!("rows are {width} apart: export them by {most} or less"),
        ));
    }
    Ok(width)
}

fn rate_per(words: &Words, rows: &[Row], hints: &Hints) -> Result<Option<Duration>, &'static str> {
    let counts = || rows.iter().filter_map(|row| row.count);
    let steps = counts().zip(counts().skip(1));
    let (rises, falls) = steps.fold((0, 0), |(rises, falls), (one, next)| {
        (rises + usize::from(next > one), falls + usize::from(next < one))
    });
    // A counter falls only when its server restarts. Under a plain header, this is a ramp.
    let is_counter = (words.has("total cumulative counter") && rises > 4 * falls)
        || (words.as_count() < 2 && rises >= 10 * (falls + 1));
    let is_unnamed = words.as_count() == 0 || words.has("value");
    match hints.rate_per.or(words.rate_per()) {
        Some(Duration::ZERO) => Err("--rate-per must be more than 0"),
        None if words.has("rate irate per") => {
            Err("the counts seem to be rates: give --rate-per, which for Prometheus is 1s")
        }
        None if words.has("increase delta") => Err(
            "the counts are increases: give the span that each is for as --rate-per, such as 5m",
        ),
        None if is_counter => Err(
            "the counts seem to be a running total: export the increase in each row, or if they \
             are that, give a row's span as --rate-per",
        ),
        None if is_unnamed && counts().any(|count| count.fract() > 0.0) => Err(
            "the counts have fractions, so they may be rates: give --rate-per, which is 1s for \
             Prometheus's rate(), and a row's span for counts",
        ),
        per => Ok(per),
    }
}

fn on_grid(
    rows: &[Row],
    width: usize,
    scale: f64,
    missing: Option<Missing>,
) -> Result<Vec<Option<f64>>, Fault> {
    let fill = |row: &Row, what: String| match missing {
        Some(missing) => Ok((missing == Missing::Zero).then_some(0.0)),
        None => Err(Fault(
            row.at,
            format!("{what}: give --missing zero if no request came, or else --missing unknown"),
        )),
    };
    let mut buckets = Vec::with_capacity(rows.len());
    for (index, row) in rows.iter().enumerate() {
        let skipped = steps(&[rows[index.saturating_sub(1)], *row], width).map_or(0, |it| it - 1);
        if skipped > 0 {
            let what = format!("no row covers the {} before this one", seconds(skipped * width));
            buckets.resize(buckets.len() + skipped, fill(row, what)?);
        }
        buckets.push(match row.count {
            Some(count) => Some(within_limit(row, count * scale, width)?),
            None => fill(row, "has no count".into())?,
        });
    }
    Ok(buckets)
}
