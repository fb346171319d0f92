//! Times as dates, as Unix times in any unit, or counted from zero.

use std::ops::Range;
use std::time::Duration;

use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

use super::numbers::Decimal;
use super::quoted;

/// From 1990 to 2100, in Unix seconds. It is narrow enough to tell their units apart.
const PLAUSIBLE: Range<f64> = 631_152_000.0..4_102_444_800.0;
const MAX_FROM_ZERO_SECONDS: f64 = 1e7;
/// Those that cannot be misread, unlike 01/02/2024.
const DATES: [&str; 4] = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y"];
const CLOCKS: [&str; 2] = ["%H:%M:%S%.f", "%H:%M"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    FromZero,
    Local,
    Zoned,
}

pub struct Clock<'a> {
    pub zone: TimeZone,
    pub format: Option<&'a str>,
    pub unit: Duration,
    pub decimal: Decimal,
}

impl Clock<'_> {
    /// Milliseconds since 1970. Times from zero start at midnight on a Monday.
    pub fn read(&self, cell: &str) -> Result<(i64, Kind), String> {
        let shown = || quoted(cell);
        if let Some(format) = self.format {
            let time = self.formatted(format, cell);
            return time.map_err(|why| format!("{} does not fit --time-format: {why}", shown()));
        }
        if !cell.contains(':')
            && let Some(number) = self.decimal.read(cell)
        {
            return self.numeric(number).ok_or_else(|| {
                format!("{} is neither a time from 0 nor a Unix time from 1990 to 2100", shown())
            });
        }
        let cell = cell.strip_suffix(" UTC").map_or(cell.into(), |it| format!("{it}Z"));
        let cell = cell.replace(" +", "+").replace(" -", "-");
        let formats = DATES.iter().flat_map(|date| CLOCKS.map(|clock| format!("{date} {clock}")));
        let other =
            |_| formats.into_iter().find_map(|it| self.formatted(&it, &cell).ok()).ok_or(());
        self.iso(&cell).or_else(other).map_err(|()| {
            format!(
                "{} is not a time that can be read for certain: write it like \
                 2024-05-01T09:30:00Z, or give a --time-format such as '%m/%d/%Y %H:%M'",
                shown()
            )
        })
    }

    fn numeric(&self, number: f64) -> Option<(i64, Kind)> {
        let from_zero = number * self.unit.as_secs_f64();
        let mut unix = [1.0, 1e3, 1e6, 1e9].into_iter().map(|per_second| number / per_second);
        if (0.0..MAX_FROM_ZERO_SECONDS).contains(&from_zero) {
            return Some(((from_zero * 1000.0).round() as i64, Kind::FromZero));
        }
        // Under `hour`, 2024050109 is a date.
        let seconds =
            unix.find(|seconds| PLAUSIBLE.contains(seconds) && self.unit.as_secs() <= 1)?;
        Some(((seconds * 1000.0).round() as i64, Kind::Zoned))
    }

    fn iso(&self, cell: &str) -> Result<(i64, Kind), jiff::Error> {
        let pieces = Pieces::parse(cell)?;
        let zone = pieces.to_numeric_offset().map(TimeZone::fixed).or(pieces.to_time_zone()?);
        self.instant(pieces.date().to_datetime(pieces.time().unwrap_or_default()), zone)
    }

    fn formatted(&self, format: &str, cell: &str) -> Result<(i64, Kind), jiff::Error> {
        let parts = strtime::parse(format, cell)?;
        self.instant(parts.to_datetime()?, parts.offset().map(TimeZone::fixed))
    }

    fn instant(
        &self,
        time: jiff::civil::DateTime,
        zone: Option<TimeZone>,
    ) -> Result<(i64, Kind), jiff::Error> {
        let kind = if zone.is_some() { Kind::Zoned } else { Kind::Local };
        Ok((zone.as_ref().unwrap_or(&self.zone).to_timestamp(time)?.as_millisecond(), kind))
    }

    /// What must be added to a time of this kind to put it on the wall clock.
    pub fn origin(&self, kind: Kind) -> i64 {
        let monday = self.instant(jiff::civil::date(2024, 1, 1).into(), None);
        monday.ok().filter(|_| kind == Kind::FromZero).map_or(0, |(at, _)| at)
    }
}
