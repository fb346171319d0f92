use std::ops::Range;
use std::time::Duration;

use berth_model::command::{Command, Remembered};
use berth_model::limits::HISTORY_HOURS_PER_DEPLOYMENT;
use berth_model::state::{Level, Minute};

use super::fleet::{Fleet, key, ready, usage};

const DAY: u64 = 24 * 60;
const NINE: u64 = 9 * 60;
const PREDICTING: &str = "max: 20, predict: true";

/// Each replica at 60% serves two requests a second, of 1.5 s each.
fn carrying(replicas: f64) -> Minute {
    let level = |each: f64| Level::of(Some(replicas * each));
    Minute { requests: level(2.0), running: level(3.0), cpu: level(0.6), ..Minute::default() }
}

/// It is 08:45, and replicas take 100 s to start. `load` takes the days ago and the minute of the day.
fn with_history(scaling: &str, days: Range<u64>, load: impl Fn(u64, u64) -> f64) -> Fleet {
    let mut fleet = Fleet::with_startup(scaling, 100);
    fleet.set_time("2027-01-20T08:45Z");
    let today = fleet.seen.wall(fleet.now).minute() / DAY * DAY;
    let all = days.flat_map(|ago| (NINE - 60..NINE + 120).map(move |minute| (ago, minute)));
    let minutes = all.map(|(ago, it)| (today - ago * DAY + it, carrying(load(ago, it)))).collect();
    fleet.commit(Command::Remember(vec![Remembered {
        deployment: key("m"),
        minutes,
        learned: None,
    }]));
    fleet.run(30);
    fleet
}

fn from_nine(before: f64, after: f64) -> impl Fn(u64, u64) -> f64 {
    move |_, minute| if minute < NINE { before } else { after }
}

/// Seconds before 09:00, for a fleet from [`with_history`].
fn first_growth(fleet: &mut Fleet) -> Option<(i64, u32)> {
    fleet.next_resize(25 * 60).map(|(seconds, count)| (870 - seconds as i64, count))
}

#[test]
fn replicas_are_added_a_start_up_time_before_a_daily_rise() {
    let mut fleet = with_history(PREDICTING, 1..4, from_nine(0.0, 6.0));
    assert_eq!(first_growth(&mut fleet), Some((130, 6)));
    fleet.assert_explains("load rises about now on most days: 6 replicas within 2m10s");
}

#[test]
fn a_rise_comes_on_top_of_todays_load() {
    let mut fleet = with_history(PREDICTING, 1..4, from_nine(3.0, 6.0));
    fleet.usage = usage(30, None);
    assert_eq!(first_growth(&mut fleet), Some((130, 4)));
}

#[test]
fn a_wrong_prediction_leaves_through_the_usual_window() {
    let mut fleet = with_history(PREDICTING, 1..4, from_nine(0.0, 6.0));
    first_growth(&mut fleet).unwrap();
    fleet.newcomers = ready();
    let (seconds, count) = fleet.next_resize(1000).unwrap();
    assert!(
        (130 + 60 + 300..130 + 60 + 320).contains(&seconds) && count == 1,
        "{count} after {seconds}"
    );
}

#[test]
fn it_is_on_by_default_only_under_concurrency_and_never_passes_max() {
    for (scaling, expected) in [
        ("max: 20", None),
        ("max: 30, concurrency: {}", Some((130, 24))),
        ("max: 5, concurrency: {}", Some((130, 5))),
        ("max: 20, concurrency: {}, predict: false", None),
        ("max: 20, predict: true, utilization: {requestsPerMinute: 240}", Some((130, 3))),
    ] {
        let mut fleet = with_history(scaling, 1..4, from_nine(0.0, 6.0));
        assert_eq!(first_growth(&mut fleet), expected, "{scaling}");
    }
}

#[test]
fn it_only_adds() {
    let mut fleet = with_history(PREDICTING, 1..4, from_nine(6.0, 0.0));
    fleet.usage = usage(300, None);
    fleet.run(30);
    assert_eq!((fleet.desired("m"), fleet.next_resize(1500)), (5, None));
}

#[test]
fn what_happened_once_is_not_expected_but_a_weekly_rise_is() {
    for (days, expected) in [(&[1][..], None), (&[7], None), (&[7, 14], Some((130, 6)))] {
        let load = |ago, minute| if days.contains(&ago) && minute >= NINE { 6.0 } else { 0.0 };
        assert_eq!(first_growth(&mut with_history(PREDICTING, 1..15, load)), expected, "{days:?}");
    }
}

#[test]
fn a_weekday_rise_is_not_expected_at_the_weekend() {
    let load = |ago, minute| if ago < 6 && minute >= NINE { 6.0 } else { 0.0 };
    assert_eq!(first_growth(&mut with_history(PREDICTING, 1..8, load)), None);
}

#[test]
fn predicted_load_wakes_it_from_zero_until_it_has_been_idle_again() {
    let scaling = "min: 0, max: 30, concurrency: {}, zero: {idle: 10s}";
    let mut fleet = with_history(scaling, 1..4, from_nine(0.0, 0.1));
    fleet.newcomers = ready();
    assert_eq!((fleet.desired("m"), first_growth(&mut fleet)), (0, Some((130, 1))));
    assert_eq!(fleet.next_resize(999), Some((130 + 60 + 10, 0)));
}

#[test]
fn an_idle_replicas_own_cpu_use_predicts_no_wake() {
    let mut fleet =
        with_history("min: 0, predict: true, zero: {idle: 10s, minUptime: 0s}", 1..4, |_, _| 0.0);
    let today = fleet.seen.wall(fleet.now).minute() / DAY * DAY;
    let idling = Minute { cpu: Level::of(Some(0.2)), ..carrying(0.0) };
    let minutes = (1..4).map(|ago| (today - ago * DAY + NINE, idling)).collect();
    fleet.commit(Command::Remember(vec![Remembered {
        deployment: key("m"),
        minutes,
        learned: None,
    }]));
    assert_eq!((fleet.desired("m"), first_growth(&mut fleet)), (0, None));
}

#[test]
fn cpu_use_under_other_resources_predicts_nothing() {
    let mut fleet = with_history(PREDICTING, 1..4, from_nine(0.0, 6.0));
    fleet.newcomers = ready();
    fleet.now = fleet.seen.wall(fleet.now);
    fleet.forget_readings();
    fleet.apply("m", &format!("scaling: {{{PREDICTING}}}; resources: {{cpu: 8}}"));
    assert_eq!(first_growth(&mut fleet), None);
}

#[test]
fn history_is_in_the_state_by_the_minute_and_a_gap_is_unknown() {
    let mut fleet = Fleet::scaling(2, "", "min: 2");
    (fleet.gateways[0].rate, fleet.gateways[0].running, fleet.usage) = (7, 3, usage(25, None));
    fleet.run(150);
    let minute = fleet.deployment("m").past.minute(fleet.now.minute() - 1);
    let rounded = |level: Level| level.get().map(|it| (it * 100.0).round() / 100.0);
    let levels = [minute.requests, minute.running, minute.cpu, minute.gpu].map(rounded);
    assert_eq!(levels, [Some(7.0), Some(3.0), Some(0.5), None]);

    fleet.freeze(600);
    fleet.forget_readings();
    fleet.run(150);
    fleet.apply("m", "args: [new]");
    let known: Vec<_> = fleet.deployment("m").past.minutes().map(|(number, _)| number).collect();
    let gaps = known.windows(2).filter(|pair| pair[1] - pair[0] >= 10).count();
    assert_eq!((known.len() >= 4, gaps), (true, 1), "{known:?}");
}

#[test]
fn history_keeps_fifteen_days() {
    let mut fleet = Fleet::scaling(1, "", "");
    for _ in 0..400 {
        fleet.freeze(Duration::from_secs(3600 - 30).as_secs());
        fleet.run(30);
    }
    assert_eq!(fleet.deployment("m").past.minutes().count(), HISTORY_HOURS_PER_DEPLOYMENT);
}
