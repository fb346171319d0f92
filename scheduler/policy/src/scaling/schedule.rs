//! The min and max in force, given the schedules.

use std::ops::Range;
use std::time::Duration;

use berth_model::spec::{Day, Scaling, Schedule, TimeOfDay};
use berth_model::units::{Timestamp, show_duration};
use jiff::SignedDuration;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;

use super::Subject;

#[derive(Clone, Debug)]
pub struct Bounds {
    pub min: u32,
    pub max: u32,
    /// A min that is soon to be in force. Replicas are not yet ordered for it, but are kept.
    pub keep: u32,
    pub notes: Vec<String>,
}

pub fn bounds(subject: &Subject) -> Bounds {
    let Subject { scaling, wall, .. } = *subject;
    let mut bounds = Bounds { min: scaling.min, max: scaling.max, keep: 0, notes: Vec::new() };
    if scaling.schedules.is_empty() {
        return bounds;
    }
    // The lead changes as replicas start, which must not undo the order for them.
    let (lead, horizon) = (subject.lead(), 2 * subject.lead() + Duration::from_secs(60));
    let mut spans = Vec::new();
    for schedule in &scaling.schedules {
        match TimeZone::get(&schedule.time_zone) {
            Ok(zone) => spans.extend(spans_near(schedule, &zone, wall).map(|it| (it, schedule))),
            Err(_) => bounds.notes.push(format!(
                "this release does not know time zone {}, so its schedule is not in force",
                schedule.time_zone
            )),
        }
    }
    let in_force = |at| spans.iter().find(|(span, _)| span.contains(&at)).map(|(_, it)| *it);
    if let Some(schedule) = in_force(wall) {
        (bounds.min, bounds.max) =
            (min_of(scaling, Some(schedule)), schedule.max.unwrap_or(scaling.max));
        bounds.notes.push(format!("{schedule} has min {} and max {}", bounds.min, bounds.max));
    }
    // An end can raise the min too, by uncovering a later schedule or the plain value.
    let mut changes: Vec<_> = spans.iter().flat_map(|(span, _)| [span.start, span.end]).collect();
    changes.retain(|at| wall < *at && *at <= wall + horizon);
    changes.sort();
    changes.dedup();
    for at in changes {
        let (min, wait) = (min_of(scaling, in_force(at)), at.since(wall));
        if min > bounds.min.max(bounds.keep) {
            bounds.notes.push(format!("min becomes {min} in {}", show_duration(wait)));
            bounds.keep = min;
        }
        if wait <= lead {
            (bounds.min, bounds.max) = (bounds.min.max(min), bounds.max.max(min));
        }
    }
    bounds
}

fn min_of(scaling: &Scaling, schedule: Option<&Schedule>) -> u32 {
    schedule.and_then(|it| it.min).unwrap_or(scaling.min)
}

/// When it is in force, from yesterday's start to tomorrow's. A time that the clocks skip moves
/// later by the jump, and one that they repeat is its first occurrence.
fn spans_near(
    schedule: &Schedule,
    zone: &TimeZone,
    now: Timestamp,
) -> impl Iterator<Item = Range<Timestamp>> {
    let instant = |date: Date, TimeOfDay(minutes), days_later: i64| {
        let after_midnight = SignedDuration::from_mins(i64::from(minutes) + days_later * 24 * 60);
        let local = date.to_datetime(Time::midnight()).checked_add(after_midnight).ok()?;
        Some(Timestamp(zone.to_timestamp(local).ok()?.as_millisecond().max(0) as u64))
    };
    let today =
        jiff::Timestamp::from_millisecond(now.0 as i64).map(|it| zone.to_datetime(it).date());
    let dates = today.into_iter().flat_map(|it| [it.yesterday(), Ok(it), it.tomorrow()]).flatten();
    let Schedule { days, from, to, .. } = schedule;
    dates
        .filter(|date| days.contains(&Day::ALL[date.weekday().to_monday_zero_offset() as usize]))
        .filter_map(move |date| {
            Some(instant(date, *from, 0)?..instant(date, *to, (to < from).into())?)
        })
}
