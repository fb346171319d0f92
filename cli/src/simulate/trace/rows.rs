//! Reads each row's time and count, and passes over blank rows, repeated headers and totals.

use csv::StringRecord;
use jiff::tz::TimeZone;

use super::layout::{self, Layout, cell, is_figure, width};
use super::names::Words;
use super::numbers::{Decimal, Evidence};
use super::times::{Clock, Kind};
use super::{Fault, Hints, MAX_ROWS, quoted};

/// More rows without a time are likelier to be data.
const MOST_FOOTERS: usize = 3;
const NO_COUNT: [&str; 8] = ["", "-", "null", "nan", "n/a", "#n/a", "na", "undefined"];

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub at: usize,
    /// Milliseconds since 1970.
    pub time: i64,
    pub count: Option<f64>,
}

pub struct Rows {
    /// Never empty.
    pub rows: Vec<Row>,
    /// What was assumed of the times.
    pub dating: Option<String>,
    /// Notes and totals below the rows.
    pub footers: usize,
}

/// Visits the rows that hold anything, until `visit` returns false.
fn each_record(
    text: &str,
    layout: &Layout,
    mut visit: impl FnMut(usize, &StringRecord) -> Result<bool, Fault>,
) -> Result<(), Fault> {
    let mut reader = layout::records(&text[layout.body..], layout.delimiter);
    let (mut record, heading) = (StringRecord::new(), layout.name(layout.time));
    while reader.read_record(&mut record).map_err(|it| Fault(layout.body, it.to_string()))? {
        let is_header = !heading.is_empty() && cell(&record, layout.time) == heading;
        let is_data = width(&record) > 0 && !is_header && !cell(&record, 0).starts_with("# ");
        if is_data && !visit(layout.body + layout::offset(&record), &record)? {
            break;
        }
    }
    Ok(())
}

fn decimal_mark(text: &str, layout: &Layout) -> Result<Decimal, Fault> {
    let mut evidence = Evidence::default();
    each_record(text, layout, |at, record| {
        evidence.add_time(at, cell(record, layout.time));
        layout.count.iter().for_each(|column| evidence.add_count(at, cell(record, *column)));
        Ok(evidence.proven.is_none())
    })?;
    evidence.verdict(layout.delimiter).ok_or_else(|| {
        let (at, number) = evidence.doubt.unwrap_or_default();
        let fix = "give --decimal point or --decimal comma";
        Fault(at, format!("{} could be thousands or a fraction: {fix}", quoted(&number)))
    })
}

pub fn read(text: &str, layout: &Layout, hints: &Hints, zone: TimeZone) -> Result<Rows, Fault> {
    let decimal = hints.decimal.map_or_else(|| decimal_mark(text, layout), Ok)?;
    let unit = Words::of(layout.name(layout.time)).time_unit();
    let clock = Clock { zone, format: hints.time_format.as_deref(), unit, decimal };
    let (mut rows, mut kind) = (Vec::<Row>::new(), None);
    // Why the first row without a time is wrong, unless it turns out to be part of a footer.
    let (mut footer, mut footers) = (None, 0);
    each_record(text, layout, |at, record| {
        let fault = |message| Fault(at, message);
        if record.as_slice().contains(['\n', '\r']) {
            return Err(fault("a quoted cell runs past the end of the line: close it".into()));
        }
        let joined = layout.date.map(|it| [cell(record, it), cell(record, layout.time)].join(" "));
        let written = joined.as_deref().unwrap_or(cell(record, layout.time));
        let (time, this_kind) = match clock.read(written) {
            Ok(time) => time,
            Err(why) if footers < MOST_FOOTERS && is_footer(record, layout, &rows, decimal) => {
                footers += 1;
                footer.get_or_insert(fault(why));
                return Ok(true);
            }
            Err(why) => return Err(footer.take().unwrap_or(fault(why))),
        };
        footer.take().map_or(Ok(()), Err)?;
        if *kind.get_or_insert(this_kind) != this_kind {
            let shown = quoted(written);
            return Err(fault(format!(
                "{shown} is another kind of time than those above: use one"
            )));
        }
        if layout.count.is_some() && width(record) > layout.columns {
            let (cells, columns) = (width(record), layout.columns);
            let fix = "put a number that has a comma in quotes";
            return Err(fault(format!(
                "has {cells} cells, where there are {columns} columns: {fix}"
            )));
        }
        if rows.len() == MAX_ROWS {
            let fix = "export counts by the minute";
            return Err(fault(format!("a trace can have {MAX_ROWS} rows: {fix}")));
        }
        let count = layout.count.map_or(Ok(Some(1.0)), |it| count(cell(record, it), decimal));
        rows.push(Row { at, time, count: count.map_err(fault)? });
        Ok(true)
    })?;
    let kind = kind.ok_or_else(|| footer.unwrap_or(Fault(layout.body, "has no rows".into())))?;
    let origin = clock.origin(kind);
    rows.iter_mut().for_each(|row| row.time += origin);
    let zone = clock.zone.iana_name().unwrap_or("UTC");
    let dating = match kind {
        Kind::FromZero => Some(format!("0 is midnight on a Monday, {zone}")),
        Kind::Local => Some(format!("times are taken as {zone}")),
        Kind::Zoned => None,
    };
    Ok(Rows { rows, dating, footers })
}

fn count(cell: &str, decimal: Decimal) -> Result<Option<f64>, String> {
    match decimal.read(cell) {
        Some(count) if count >= 0.0 => Ok(Some(count)),
        None if NO_COUNT.iter().any(|word| word.eq_ignore_ascii_case(cell)) => Ok(None),
        _ => Err(format!(
            "{} is not a count of requests: write a plain number, 0 or more, with the same \
             decimal mark as the other rows",
            quoted(cell)
        )),
    }
}

/// A note, or a row of totals. A row that has only lost its time is neither.
fn is_footer(record: &StringRecord, layout: &Layout, above: &[Row], decimal: Decimal) -> bool {
    let is_label = |cell| Words::of(cell).has("total totals sum average mean min max");
    let count = layout.count.and_then(|column| decimal.read(cell(record, column)));
    let is_sum =
        |count: f64| (above.iter().filter_map(|it| it.count).sum::<f64>() - count).abs() < 1.0;
    !is_figure(cell(record, layout.time))
        && (record.iter().any(is_label) || count.is_none_or(is_sum))
}
