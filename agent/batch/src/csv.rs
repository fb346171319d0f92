//! The cells of a row of CSV. Vertex AI takes a quoted cell for text and any other for a number,
//! and the `csv` crate does not tell which were quoted.

use std::borrow::Cow;

use serde_json::value::RawValue;

pub struct Cell<'a> {
    pub text: Cow<'a, str>,
    is_quoted: bool,
}

pub fn cells(mut row: &str) -> Result<Vec<Cell<'_>>, String> {
    let mut cells = Vec::new();
    loop {
        let rest = if let Some(quoted) = row.trim_start_matches(' ').strip_prefix('"') {
            let (text, rest) = until_closing_quote(quoted).ok_or("a quote is never closed")?;
            cells.push(Cell { text: text.replace("\"\"", "\"").into(), is_quoted: true });
            rest.trim_start_matches(' ')
        } else {
            let (text, rest) = row.split_at(row.find(',').unwrap_or(row.len()));
            cells.push(Cell { text: text.into(), is_quoted: false });
            rest
        };
        match rest.strip_prefix(',') {
            Some(next) => row = next,
            None if rest.is_empty() => return Ok(cells),
            None => {
                let column = cells.len();
                return Err(format!(
                    "column {column} goes on after its closing quote: put commas between cells, \
                     and write a quote inside one twice"
                ));
            }
        }
    }
}

fn until_closing_quote(text: &str) -> Option<(&str, &str)> {
    let mut from = 0;
    loop {
        let quote = from + text[from..].find('"')?;
        match text[quote + 1..].starts_with('"') {
            true => from = quote + 2,
            false => return Some((&text[..quote], &text[quote + 1..])),
        }
    }
}

impl Cell<'_> {
    /// Without the spaces around it, unless they are in its quotes.
    fn bare(&self) -> &str {
        if self.is_quoted { &self.text } else { self.text.trim_matches(' ') }
    }

    pub fn is_missing(&self) -> bool {
        self.bare().is_empty() && !self.is_quoted
    }

    pub fn json(&self) -> Cow<'_, str> {
        match self.number() {
            Some(number) => number,
            None if self.is_missing() => "null".into(),
            None => serde_json::Value::from(&*self.text).to_string().into(),
        }
    }

    /// As it was written. JSON cannot spell `007` or `+4930123`, which are codes more often than not.
    fn number(&self) -> Option<Cow<'_, str>> {
        let text = self.bare();
        if self.is_quoted || !text.parse().is_ok_and(f64::is_finite) {
            return None;
        }
        // JSON wants a digit on each side of the point.
        let text: Cow<str> = match text.split_once('.') {
            Some((sign @ ("" | "-"), rest)) => format!("{sign}0.{rest}").into(),
            Some((whole, rest)) if !rest.starts_with(|it: char| it.is_ascii_digit()) => {
                format!("{whole}.0{rest}").into()
            }
            _ => text.into(),
        };
        serde_json::from_str::<&RawValue>(&text).is_ok().then_some(text)
    }
}

/// The names in a header row.
pub fn columns(row: &[u8]) -> Result<Vec<String>, String> {
    let row = str::from_utf8(row).map_err(|_| crate::instances::NOT_UTF8)?;
    let cells = cells(row)?;
    if let [Cell { text, is_quoted: false }] = &cells[..]
        && let Some(separator) = text.chars().find(|it| [';', '\t', '|'].contains(it))
    {
        return Err(format!("its cells are parted by {separator:?}: save it with commas"));
    }
    // A table's index often has no name.
    if cells.iter().filter(|cell| cell.bare().is_empty()).count() > 1 {
        return Err("its first row leaves columns unnamed: name them, or remove any title".into());
    }
    // Taking a row of data for the header would drop it unseen. But pandas writes 0,1,2 as one.
    if cells.iter().all(|cell| !cell.is_quoted && cell.bare().parse::<f64>().is_ok())
        && !cells.iter().zip(0..).all(|(cell, number)| cell.bare().parse() == Ok(number))
    {
        return Err("its first row holds only numbers: add a header row".into());
    }
    Ok(cells.iter().map(|cell| cell.bare().into()).collect())
}
