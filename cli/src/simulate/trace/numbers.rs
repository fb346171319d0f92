//! Numbers with a decimal point or comma, and with or without thousands separators.

use clap::ValueEnum;

const SPACERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

impl Decimal {
    pub fn read(self, cell: &str) -> Option<f64> {
        if let Ok(whole) = cell.parse::<u64>() {
            return Some(whole as f64);
        }
        let (mark, thousands) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let (whole, fraction) = cell.split_once(mark).unwrap_or((cell, ""));
        let groups: Vec<_> = whole.split(|c| c == thousands || SPACERS.contains(&c)).collect();
        let leads = (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0');
        let is_three_digits = |it: &&str| it.len() == 3 && it.bytes().all(|b| b.is_ascii_digit());
        if groups.len() > 1 && !(leads && groups[1..].iter().all(is_three_digits)) {
            return None;
        }
        let point = if fraction.is_empty() { "" } else { "." };
        [&groups.concat(), point, fraction].concat().parse().ok().filter(|it: &f64| it.is_finite())
    }
}

/// What the numbers of a file show of its decimal mark.
#[derive(Debug, Default)]
pub struct Evidence {
    pub proven: Option<Decimal>,
    /// The first number that reads both ways, and where.
    pub doubt: Option<(usize, String)>,
    has_whole: bool,
    has_comma: bool,
}

impl Evidence {
    pub fn add_time(&mut self, at: usize, cell: &str) {
        if !cell.contains(['.', ',']) {
            return;
        }
        match [Decimal::Point, Decimal::Comma].map(|mark| mark.read(cell)) {
            [Some(_), None] => self.proven = Some(Decimal::Point),
            [None, Some(_)] => self.proven = Some(Decimal::Comma),
            [Some(_), Some(_)] => {
                self.doubt.get_or_insert_with(|| (at, cell.into()));
                self.has_comma |= cell.contains(',');
            }
            [None, None] => {}
        }
    }

    pub fn add_count(&mut self, at: usize, cell: &str) {
        self.has_whole |= !cell.contains(['.', ',']);
        self.add_time(at, cell);
    }

    /// Where commas divide cells, points are decimal, unless only some counts have one.
    pub fn verdict(&self, delimiter: u8) -> Option<Decimal> {
        let is_usual = delimiter == b',' && self.has_comma == self.has_whole;
        self.proven.or((self.doubt.is_none() || is_usual).then_some(Decimal::Point))
    }
}
