//! Other bounds for some hours of the week.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Scaling, Violations};
use crate::limits::{MAX_NAME_BYTES, MAX_REPLICAS_PER_DEPLOYMENT, MAX_SCHEDULES_PER_SPEC};

/// In minutes.
const DAY: usize = 24 * 60;
const WEEK: usize = 7 * DAY;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Schedule {
    /// On which it starts.
    pub days: BTreeSet<Day>,
    pub from: TimeOfDay,
    /// On the next day, if it is earlier than `from`.
    pub to: TimeOfDay,
    /// An IANA name. Releases know different zones, so whoever reads a spec checks it, and the
    /// replicated state does not.
    pub time_zone: String,
    pub min: Option<u32>,
    pub max: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

impl Day {
    pub const ALL: [Self; 7] =
        [Self::Mon, Self::Tue, Self::Wed, Self::Thu, Self::Fri, Self::Sat, Self::Sun];
}

/// Minutes after midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TimeOfDay(pub u16);

impl TimeOfDay {
    pub const END: Self = Self(24 * 60);
}

impl fmt::Display for TimeOfDay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02}:{:02}", self.0 / 60, self.0 % 60)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {} {}", self.from, self.to, self.time_zone)
    }
}

pub(super) fn check_all(scaling: &Scaling, found: &mut Violations) {
    // For each zone, the minutes of the week that some schedule has matched.
    let mut matched = BTreeMap::new();
    for (index, schedule) in scaling.schedules.iter().take(MAX_SCHEDULES_PER_SPEC).enumerate() {
        schedule.check(index, scaling, found);
        let matched = matched.entry(&schedule.time_zone).or_insert_with(|| vec![false; WEEK]);
        let added =
            schedule.minutes().filter(|it| !std::mem::replace(&mut matched[*it], true)).count();
        found.require(
            added > 0 || schedule.minutes().next().is_none(),
            &["scaling", "schedules", &index.to_string()],
            "never applies, since earlier schedules match all of its hours: put it before them",
        );
    }
}

impl Schedule {
    /// Counted from the start of Monday.
    fn minutes(&self) -> impl Iterator<Item = usize> {
        let [from, to] = [self.from, self.to].map(|it| usize::from(it.min(TimeOfDay::END).0));
        let hours = from..if to < from { to + DAY } else { to };
        self.days
            .iter()
            .flat_map(move |day| hours.clone().map(|it| (*day as usize * DAY + it) % WEEK))
    }

    fn check(&self, index: usize, plain: &Scaling, found: &mut Violations) {
        let index = index.to_string();
        let path = |key| ["scaling", "schedules", &index, key];
        let Self { days, from, to, time_zone, min, max } = self;
        found.require(!days.is_empty(), &path("days"), "name a day, or leave days out for all");
        found.require(*from < TimeOfDay::END, &path("from"), "must be from 00:00 to 23:59");
        found.require(*to <= TimeOfDay::END, &path("to"), "must be from 00:00 to 24:00");
        let message = "is the same as from: for a whole day, write 00:00 to 24:00";
        found.require(from != to, &path("to"), message);
        let is_name = time_zone.len() <= MAX_NAME_BYTES
            && time_zone.bytes().all(|b| b.is_ascii_alphanumeric() || b"/_+-".contains(&b));
        found.require(is_name, &path("timeZone"), "write an IANA name, like Asia/Tokyo");
        let message = "changes nothing: give it a min, a max or both";
        found.require(min.or(*max).is_some(), &path("")[..3], message);
        found.require_from_one_to(MAX_REPLICAS_PER_DEPLOYMENT, *max, &path("max"));
        let min = min.unwrap_or(plain.min);
        if let Some(max) = max.filter(|max| (1..min).contains(max)) {
            let message = format!("{max} is below min ({min}): raise it, or set a lower min here");
            found.require(false, &path("max"), message);
        }
    }
}
