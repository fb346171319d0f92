//! Reads a schedule's days, times and time zone.

use std::collections::BTreeSet;

use berth_model::spec::{Day, TimeOfDay};

use crate::problems::excerpt;
use crate::tree::Node;
use crate::values::text;

const DAY_NAMES: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A list of days or ranges, such as `[mon-fri, sun]`. One needs no list.
pub fn days(node: &Node) -> Result<BTreeSet<Day>, String> {
    let mut days = BTreeSet::new();
    for item in node.one_or_many() {
        for range in text(item)?.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (day(first)?, day(last)?);
            days.extend(Day::ALL.iter().cycle().skip(first).take((last + 7 - first) % 7 + 1));
        }
    }
    Ok(days)
}

fn day(word: &str) -> Result<usize, String> {
    let folded = word.trim().to_lowercase();
    (DAY_NAMES.iter().position(|name| folded.len() >= 3 && name.starts_with(&folded)))
        .ok_or_else(|| format!("{} is not a day: write them like [mon-fri, sun]", excerpt(word)))
}

pub fn time_of_day(node: &Node) -> Result<TimeOfDay, String> {
    let text = text(node)?;
    let number = |digits: &str| digits.parse::<u8>().ok().map(u16::from);
    let minutes = match text.trim().split(':').collect::<Vec<_>>()[..] {
        [hour, minute] | [hour, minute, "00"] if minute.len() == 2 => {
            number(hour).zip(number(minute).filter(|it| *it < 60)).map(|(h, m)| h * 60 + m)
        }
        _ => None,
    };
    minutes.map(TimeOfDay).filter(|time| *time <= TimeOfDay::END).ok_or_else(|| {
        format!("{} is not a time: write it like \"09:00\" or \"18:30\"", excerpt(text))
    })
}

/// In the database's own spelling.
pub fn time_zone(node: &Node) -> Result<String, String> {
    let text = text(node)?.trim();
    let zone = jiff::tz::TimeZone::get(text).ok();
    if let Some(name) = zone.as_ref().and_then(|zone| zone.iana_name()) {
        return Ok(name.into());
    }
    let folded: String = text.to_lowercase().replace(' ', "_").chars().take(64).collect();
    let is_meant = |name: &String| {
        let name = name.to_lowercase();
        name.rsplit('/').next() == Some(&folded) || strsim::osa_distance(&name, &folded) <= 2
    };
    let names = jiff::tz::db().available().map(|name| name.to_string());
    let advice = match names.filter(|name| name.contains('/')).find(is_meant) {
        Some(name) => format!("did you mean {name}?"),
        None => "write an IANA name, like Asia/Tokyo or UTC".into(),
    };
    Err(format!("{} is not a time zone: {advice}", excerpt(text)))
}
