//! Finds the delimiter, the header under any titles, and the columns that matter.

use csv::StringRecord;

use super::names::Words;
use super::{Fault, Hints, quoted};

/// A later one wins a tie, since a comma may be a decimal mark.
const DELIMITERS: [u8; 4] = *b",|\t;";
const ROWS_SEARCHED: usize = 64;

#[derive(Debug)]
pub struct Layout {
    pub delimiter: u8,
    /// The offset of the first row of data.
    pub body: usize,
    pub columns: usize,
    pub header: Option<StringRecord>,
    pub time: usize,
    /// A column of dates, where `time` has only the time of day.
    pub date: Option<usize>,
    /// None if each row is one request.
    pub count: Option<usize>,
}

pub fn records(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

pub fn offset(record: &StringRecord) -> usize {
    record.position().map_or(0, |position| position.byte() as usize)
}

/// Without the space and quotes that typing `1, "2"` leaves.
pub fn cell(record: &StringRecord, column: usize) -> &str {
    let is_padding = |c: char| c.is_whitespace() || c == '"' || c == '\u{feff}';
    record.get(column).unwrap_or_default().trim_matches(is_padding)
}

/// Up to its last cell that holds anything.
pub fn width(record: &StringRecord) -> usize {
    (0..record.len()).rfind(|column| !cell(record, *column).is_empty()).map_or(0, |last| last + 1)
}

/// A number or a date.
pub fn is_figure(cell: &str) -> bool {
    cell.trim_start_matches(['-', '+', '.']).starts_with(|c: char| c.is_ascii_digit())
}

/// The first row of data under one delimiter, and the row above it if that is a header.
struct Top {
    delimiter: u8,
    header: Option<StringRecord>,
    first: StringRecord,
    is_named: bool,
}

impl Top {
    fn find(text: &str, delimiter: u8, hints: &Hints) -> Option<Self> {
        let all = records(text, delimiter).into_records().map_while(Result::ok);
        let rows: Vec<_> = all.filter(|row| width(row) > 0).take(ROWS_SEARCHED).collect();
        let heads_times = |name: &str| match &hints.time_column {
            Some(wanted) => wanted.eq_ignore_ascii_case(name),
            None => Words::of(name).as_time() > 0,
        };
        let is_words = |row: &StringRecord| (0..row.len()).all(|at| !is_figure(cell(row, at)));
        let named = rows.windows(2).position(|pair| {
            let mut columns = 0..pair[0].len();
            columns.any(|at| heads_times(cell(&pair[0], at)) && is_figure(cell(&pair[1], at)))
        });
        // A first row that is spoilt must be refused, and not passed over as a title.
        let fully_named = rows.iter().position(|row| {
            row.iter().any(heads_times) && row.iter().any(|name| Words::of(name).as_count() > 0)
        });
        let header = named.or(fully_named).filter(|at| at + 1 < rows.len());
        let first = header.map(|at| at + 1).or(rows.iter().position(|row| !is_words(row)))?;
        let above = first.checked_sub(1).map(|at| &rows[at]);
        let fits = |row: &&StringRecord| header.is_some() || width(row) == width(&rows[first]);
        let (is_named, header) = (header.is_some(), above.filter(fits).cloned());
        Some(Self { delimiter, header, first: rows[first].clone(), is_named })
    }

    fn columns(&self) -> usize {
        width(self.header.as_ref().unwrap_or(&self.first))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        (0..self.columns()).map(|at| self.header.as_ref().map_or("", |row| cell(row, at)))
    }

    fn fault(&self, message: String) -> Fault {
        Fault(offset(self.header.as_ref().unwrap_or(&self.first)), message)
    }

    /// The column that `flag` names, or else the one that `rank` puts first.
    fn column(
        &self,
        (flag, wanted): (&str, &Option<String>),
        rank: impl Fn(usize, Words) -> u8,
    ) -> Result<Option<usize>, Fault> {
        if let Some(wanted) = wanted {
            let by_number = wanted.parse::<usize>().ok().and_then(|it| it.checked_sub(1));
            let by_name = self.names().position(|name| name.eq_ignore_ascii_case(wanted));
            let found = by_name.or(by_number.filter(|at| *at < self.columns()));
            let missing = || self.fault(format!("{flag}: there is no column {}", quoted(wanted)));
            return found.ok_or_else(missing).map(Some);
        }
        let ranks = || self.names().enumerate().map(|(at, it)| (at, it, rank(at, Words::of(it))));
        let best = ranks().map(|(.., rank)| rank).max().filter(|best| *best > 0);
        match ranks().filter(|(.., rank)| Some(*rank) == best).take(2).collect::<Vec<_>>()[..] {
            [(_, one, _), (_, other, _)] => Err(self.fault(format!(
                "either {} or {} could be meant: choose with {flag}",
                quoted(one),
                quoted(other)
            ))),
            ref found => Ok(found.first().map(|(at, ..)| *at)),
        }
    }
}

impl Layout {
    pub fn find(text: &str, hints: &Hints) -> Result<Self, Fault> {
        let tops = DELIMITERS.into_iter().filter_map(|it| Top::find(text, it, hints));
        let top = tops.max_by_key(|top| (top.columns() > 1, top.is_named, top.columns()));
        let top = top.ok_or_else(|| {
            Fault(
                0,
                "found no rows of figures: write a header such as `seconds,requests`, then a \
                      time and a count in each row"
                    .into(),
            )
        })?;
        let only = |word| top.names().position(|name| Words::of(name).is(word));
        let date = only("date").filter(|_| only("time").is_some());
        let rank = |at, words: Words| if Some(at) == date { 0 } else { words.as_time() };
        let time = top.column(("--time-column", &hints.time_column), rank)?.unwrap_or(0);
        let date = date.filter(|at| *at != time && !cell(&top.first, time).contains(['-', '/']));
        let others: Vec<_> =
            (0..top.columns()).filter(|at| *at != time && Some(*at) != date).collect();
        let rank = |at, words: Words| if others.contains(&at) { words.as_count() } else { 0 };
        let counts = || top.column(("--count-column", &hints.count_column), rank);
        // Beside other figures, `Failed requests` or `value` is not surely the one that is meant.
        let is_clear = |count: &usize| {
            hints.count_column.is_some()
                || top.names().nth(*count).is_some_and(|name| Words::of(name).as_count() > 1)
                || others.iter().all(|at| at == count || !is_figure(cell(&top.first, *at)))
        };
        let count = match &others[..] {
            _ if hints.row_per_request => None,
            [] if top.is_named && hints.count_column.is_none() => None,
            [other] => counts()?.or(Some(*other)),
            _ => Some(counts()?.filter(is_clear).ok_or_else(|| {
                top.fault(
                    "cannot tell which column has the times and which the request counts: give \
                     --time-column and --count-column, or --row-per-request"
                        .into(),
                )
            })?),
        };
        if count == Some(time) {
            return Err(top.fault("times and counts need a column each: give --time-column".into()));
        }
        let (body, columns) = (offset(&top.first), top.columns());
        Ok(Self { delimiter: top.delimiter, body, columns, header: top.header, time, date, count })
    }

    pub fn name(&self, column: usize) -> &str {
        self.header.as_ref().map_or("", |header| cell(header, column))
    }

    /// By its header, or else its number.
    pub fn describe(&self, column: usize) -> String {
        match self.name(column) {
            "" => format!("column {}", column + 1),
            name => quoted(name),
        }
    }
}
