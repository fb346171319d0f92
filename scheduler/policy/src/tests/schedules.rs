use std::time::Duration;

use berth_model::report::Life;
use berth_model::units::Timestamp;

use super::fleet::{Fleet, ready, usage};

const OFFICE: &str = "{days: mon-fri, from: '09:00', to: '18:00', timeZone: Asia/Tokyo, min: 4}";

impl Fleet {
    /// Sets only the wall clock.
    pub fn set_time(&mut self, time: &str) {
        let time = time.parse::<jiff::Timestamp>().unwrap().as_millisecond();
        self.seen.set_wall_clock(self.now, Timestamp(time as u64));
    }

    /// Its replicas, from now on, take `seconds` to start, and one has.
    pub fn with_startup(scaling: &str, seconds: u64) -> Self {
        let mut fleet = Self::of(&[("a", 0)]);
        fleet.set_time("2027-01-02T12:00Z");
        fleet.newcomers = Life::default();
        fleet.apply("m", "");
        fleet.run(seconds);
        fleet.newcomers = ready();
        fleet.settle();
        fleet.newcomers = Life::default();
        fleet.apply("m", &format!("scaling: {{{scaling}}}"));
        assert_eq!(fleet.deployment("m").past.usual_startup(), Some(Duration::from_secs(seconds)));
        fleet
    }
}

/// Each case is a time, and the min and max then.
#[track_caller]
fn assert_bounds(scaling: &str, cases: &[(&str, u32, u32)]) {
    let mut fleet = Fleet::with_startup(scaling, 0);
    for (time, min, max) in cases {
        fleet.set_time(time);
        let explanation = fleet.explain("m");
        assert_eq!((explanation.min, explanation.max), (*min, *max), "at {time}");
    }
}

#[test]
fn a_schedule_holds_on_its_days_and_hours_in_its_zone() {
    // 2027-01-04 is a Monday.
    assert_bounds(
        &format!("max: 8, schedules: [{OFFICE}]"),
        &[
            ("2027-01-04T08:59+09", 1, 8),
            ("2027-01-04T09:00+09", 4, 8),
            ("2027-01-08T17:59:59+09", 4, 8),
            ("2027-01-08T18:00+09", 1, 8),
            ("2027-01-09T12:00+09", 1, 8),
        ],
    );
}

#[test]
fn the_first_match_wins_and_a_night_belongs_to_the_day_on_which_it_starts() {
    assert_bounds(
        "min: 2, max: 8, schedules: [{days: fri, from: '22:00', to: '06:00', min: 1, max: 3}, {days: sat, min: 5, max: 12}]",
        &[
            ("2027-01-08T03:00Z", 2, 8),
            ("2027-01-08T22:00Z", 1, 3),
            ("2027-01-09T05:59Z", 1, 3),
            ("2027-01-09T06:00Z", 5, 12),
            ("2027-01-09T23:59Z", 5, 12),
            ("2027-01-10T00:00Z", 2, 8),
        ],
    );
}

#[test]
fn local_times_hold_across_both_daylight_saving_changes() {
    let in_new_york = |from, to| {
        format!("schedules: [{{from: '{from}', to: '{to}', timeZone: America/New_York, min: 4}}]")
    };
    assert_bounds(
        &in_new_york("09:00", "10:00"),
        &[
            ("2027-03-13T13:30Z", 1, 4),
            ("2027-03-13T14:30Z", 4, 4),
            ("2027-03-14T13:30Z", 4, 4),
            ("2027-03-14T14:30Z", 1, 4),
        ],
    );
    // 02:30 does not exist on 14 March, and 01:30 comes twice on 7 November.
    assert_bounds(
        &in_new_york("02:30", "05:00"),
        &[
            ("2027-03-14T01:59-05", 1, 4),
            ("2027-03-14T03:30-04", 4, 4),
            ("2027-03-14T05:00-04", 1, 4),
        ],
    );
    assert_bounds(
        &in_new_york("01:30", "03:00"),
        &[
            ("2027-11-07T01:30-04", 4, 4),
            ("2027-11-07T01:10-05", 4, 4),
            ("2027-11-07T03:00-05", 1, 4),
        ],
    );
}

#[test]
fn a_raised_min_is_ordered_a_start_up_time_early_and_kept_though_starts_get_quicker() {
    for plain in ["min: 1", "min: 0, zero: {idle: 5s, minUptime: 0s}"] {
        let mut fleet = Fleet::with_startup(&format!("{plain}, schedules: [{OFFICE}]"), 200);
        fleet.set_time("2027-01-04T08:40+09");
        fleet.run(60);
        let (seconds, count) = fleet.next_resize(1200).unwrap();
        let early = 19 * 60 - seconds;
        assert!((200..=260).contains(&early) && count == 4, "{count}, {early}s early");
        fleet.assert_explains("min becomes 4 in 4m15s");
        fleet.newcomers = ready();
        assert_eq!(fleet.next_resize(600), None);
    }
}

#[test]
fn when_it_ends_the_plain_bounds_return() {
    let mut fleet = Fleet::with_startup(&format!("schedules: [{OFFICE}]"), 0);
    fleet.newcomers = ready();
    fleet.set_time("2027-01-04T17:50+09");
    assert_eq!(fleet.next_resize(1), Some((1, 4)));
    assert_eq!(fleet.next_resize(700), Some((599, 1)));
}

#[test]
fn a_lowered_max_caps_a_busy_deployment() {
    let mut fleet = Fleet::scaling(6, "", "min: 6");
    fleet.usage = usage(100, None);
    fleet.set_time("2027-01-04T21:59Z");
    fleet.apply("m", "scaling: {max: 6, schedules: [{from: '22:00', to: '06:00', max: 2}]}");
    assert_eq!(fleet.next_resize(99), Some((60, 2)));
    fleet.assert_explains("22:00 to 06:00 UTC has min 1 and max 2; max is 2");
}
