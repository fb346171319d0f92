//! Quantities, and how people write them.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::ParseError;
use crate::limits::CPU_PERIOD_MICROS;

/// Splits `1.5 Gi` into its number and its unit.
fn number_and_unit(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..digits].parse().ok()?, text[digits..].trim_start()))
}

/// CPU time per second, in thousandths of a core.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cpu(pub u64);

impl Cpu {
    const MAX: Self = Self::cores(100_000);

    pub const fn cores(count: u64) -> Self {
        Self(count * 1000)
    }

    /// What it may use of each [`CPU_PERIOD_MICROS`]. The kernel takes no less than 1 ms.
    pub fn quota_micros(self) -> u64 {
        (self.0 * CPU_PERIOD_MICROS / 1000).max(1000)
    }

    pub fn as_cores(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl FromStr for Cpu {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let millis = match number_and_unit(text) {
            Some((cores, "")) => cores * 1000.0,
            Some((millis, "m")) => millis,
            _ => {
                return Err(ParseError(format!(
                    "{text:?} is not an amount of CPU: write cores (2, 0.25) or thousandths (250m)"
                )));
            }
        };
        if !(1.0..=Self::MAX.0 as f64).contains(&millis) {
            return Err(ParseError(format!("CPU must be from 1m to {} cores", Self::MAX)));
        }
        Ok(Self(millis.round() as u64))
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.as_cores())
    }
}

/// Bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Memory(pub u64);

impl Memory {
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn gib(count: u64) -> Self {
        Self(count << 30)
    }
}

impl FromStr for Memory {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let unreadable = || {
            ParseError(format!(
                "{text:?} is not an amount of memory: write it like 512Mi, 4Gi or 4GB"
            ))
        };
        let (number, unit) = number_and_unit(text).ok_or_else(unreadable)?;
        let unit = unit.to_ascii_lowercase();
        let scale = match unit.strip_suffix('b').unwrap_or(&unit) {
            "" => 1.0,
            "k" => 1e3,
            "m" => 1e6,
            "g" => 1e9,
            "t" => 1e12,
            "ki" => 1024f64,
            "mi" => 1024f64.powi(2),
            "gi" => 1024f64.powi(3),
            "ti" => 1024f64.powi(4),
            _ => return Err(unreadable()),
        };
        let bytes = (number * scale).round();
        if bytes < 1e6 && unit.is_empty() {
            return Err(ParseError(format!("{number} needs a unit: {number}Gi or {number}Mi")));
        }
        if !(1e6..=1024f64.powi(5)).contains(&bytes) {
            return Err(ParseError("memory must be from 1MB to 1024Ti".into()));
        }
        Ok(Self(bytes as u64))
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, name) = if *self < Self::gib(1) { (1 << 20, "Mi") } else { (1 << 30, "Gi") };
        write!(f, "{}{name}", (self.0 as f64 / f64::from(unit) * 10.0).round() / 10.0)
    }
}

/// Use of a capacity, in thousandths. Whole numbers keep three replicas at 60% exactly on target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Load(pub u32);

impl Load {
    pub const fn percent(percent: u32) -> Self {
        Self(percent * 10)
    }

    pub fn from_ratio(ratio: f64) -> Self {
        Self((ratio * 1000.0).round() as u32)
    }

    pub fn as_percent(self) -> f64 {
        f64::from(self.0) / 10.0
    }

    pub fn mean(loads: impl IntoIterator<Item = Self>) -> Option<Self> {
        let (sum, count) = loads
            .into_iter()
            .fold((0, 0), |(sum, count), load| (sum + u64::from(load.0), count + 1));
        sum.checked_div(count).map(|mean| Self(mean as u32))
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.as_percent())
    }
}

/// A number that is not negative, in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Amount(pub u64);

impl Amount {
    pub const ONE: Self = Self::whole(1);

    pub const fn whole(count: u64) -> Self {
        Self(count * 1000)
    }

    /// Negative numbers and NaN give zero.
    pub fn of(value: f64) -> Self {
        Self((value * 1000.0).round() as u64)
    }

    /// Like [`Self::of`], but a little is never rounded to nothing.
    pub fn at_least(value: f64) -> Self {
        Self::of(value).max(Self((value > 0.0).into()))
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl From<Load> for Amount {
    fn from(load: Load) -> Self {
        Self(load.0.into())
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.as_f64())
    }
}

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// Whole minutes since the Unix epoch.
    pub fn minute(self) -> u64 {
        self.0 / 60_000
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const YEAR_10000: u64 = 253_402_300_799_000;
        let time = std::time::UNIX_EPOCH + Duration::from_millis(self.0.min(YEAR_10000));
        humantime::format_rfc3339_seconds(time).fmt(f)
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

/// Reads `15s`, `1h30m` and the like.
pub fn parse_duration(text: &str) -> Result<Duration, ParseError> {
    humantime::parse_duration(text.trim()).map_err(|_| match number_and_unit(text) {
        Some((number, "")) => ParseError(format!("{number} needs a unit: {number}s or {number}m")),
        _ => ParseError(format!("{text:?} is not a duration: write it like 15s, 5m or 1h30m")),
    })
}

/// Writes whole seconds, such as `3m10s`.
pub fn show_duration(span: Duration) -> String {
    humantime::format_duration(Duration::from_secs(span.as_secs())).to_string().replace(' ', "")
}

/// `1 replica`, `2 replicas`.
pub fn count_of(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_read_in_binary_and_decimal_units() {
        for text in ["4Gi", "4GiB", "4 gib", "4096Mi", "4294967296"] {
            assert_eq!(text.parse(), Ok(Memory::gib(4)), "{text}");
        }
        assert_eq!("4GB".parse(), Ok(Memory(4_000_000_000)));
        assert_eq!("1.5Gi".parse::<Memory>().unwrap().to_string(), "1.5Gi");
    }

    #[test]
    fn cpu_is_read_in_cores_and_thousandths() {
        assert_eq!("100m".parse(), Ok(Cpu(100)));
        assert_eq!("0.25".parse(), Ok(Cpu(250)));
        for bad in ["0", "-1", "2Gi", "1e3", "NaN", "", "100M", "1,5"] {
            assert!(bad.parse::<Cpu>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_missing_unit_is_named() {
        assert_eq!("4".parse::<Memory>().unwrap_err().0, "4 needs a unit: 4Gi or 4Mi");
        assert_eq!(parse_duration("15").unwrap_err().0, "15 needs a unit: 15s or 15m");
        assert_eq!(show_duration(parse_duration("190s").unwrap()), "3m10s");
    }
}
