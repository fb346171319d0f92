use std::time::Duration;

use berth_model::spec::{Adaptive, Cold, Concurrency, Day, RestTimers, Scaling, TimeOfDay};
use berth_model::units::Amount;

use super::{SMALLEST, assert_refused_after, with};

fn scaling(keys: &str) -> Scaling {
    with(&format!("scaling: {{{keys}}}")).settings.scaling
}

const fn minutes(count: u64) -> Duration {
    Duration::from_secs(count * 60)
}

#[test]
fn each_policy_has_its_defaults() {
    let concurrency = scaling("min: 0, concurrency: {}");
    let (up, down) = (Amount(750), Amount(750));
    let rule = Concurrency { up, down, up_delay: minutes(1), down_delay: minutes(30) };
    assert_eq!((concurrency.concurrency, concurrency.max), (Some(rule), 1));
    assert_eq!((concurrency.predicts(), concurrency.implied_limit()), (true, Some(1)));
    assert_eq!(concurrency.rest_timers(), RestTimers { min_uptime: minutes(0), idle: minutes(30) });

    let plain = scaling("min: 0");
    assert_eq!((plain.predicts(), plain.implied_limit()), (false, None));
    assert_eq!(plain.rest_timers(), RestTimers { min_uptime: minutes(60), idle: minutes(60) });
    assert_eq!(plain.at_zero().map(|zero| (zero.initial, zero.cold)), Some((1, Cold::Hold)));

    let adaptive = scaling("adaptive: {late: 0.1%, wait: 250ms}").adaptive;
    assert_eq!(adaptive, Some(Adaptive { late: Amount(100), wait: Duration::from_millis(250) }));
}

#[test]
fn values_read_alike_in_each_usual_spelling() {
    assert_eq!(scaling("concurrency: {up: 80%}"), scaling("concurrency: {up: 0.8}"));
    assert_eq!(scaling("utilization: {predict: true}"), scaling("predict: yes"));
    let plain =
        "schedules: [{days: [fri, sat, sun, mon], from: '09:00', timeZone: Asia/Tokyo, min: 2}]";
    let typed =
        "schedules: [{days: Friday-Mon, from: 9:00:00, to: 24:00, timeZone: asia/tokyo, min: 2}]";
    assert_eq!(scaling(plain), scaling(typed));
}

#[test]
fn max_defaults_to_the_highest_min_of_any_schedule() {
    let read = scaling("schedules: [{min: 4, from: '22:00', to: '06:30'}, {days: sun, min: 6}]");
    assert_eq!((read.min, read.max), (1, 6));
    let night = &read.schedules[0];
    assert_eq!((night.from, night.to), (TimeOfDay(22 * 60), TimeOfDay(390)));
    assert_eq!((&*night.time_zone, &night.days), ("UTC", &Day::ALL.into()));
}

#[test]
fn only_specs_that_use_nothing_newer_suit_a_cluster_at_version_1() {
    let old = scaling("min: 2, max: 3, utilization: {cpu: 50, window: 1m}");
    assert_eq!(old.since_version(), 1);
    for keys in ["min: 0", "required: 1", "predict: false", "utilization: {requestsPerMinute: 1}"] {
        assert_eq!(scaling(keys).since_version(), 2, "{keys}");
    }
}

#[test]
fn each_broken_bound_is_refused_by_its_field() {
    let cases = [
        ("utilization: {}, concurrency: {}", "scaling.concurrency: a deployment has one policy"),
        ("adaptive: {}, utilization: {cpu: 60}", "utilization: a deployment has one policy"),
        ("min: 0, max: 0", "scaling.max: must be from 1 to 1000"),
        ("min: 2, required: 3", "scaling.required: must be from 1 to min (2)"),
        ("min: x, required: 3", "scaling.min: \"x\" is not"),
        ("utilization: {requestsPerMinute: 0}", "requestsPerMinute: must be more than 0"),
        ("utilization: {requestsPerMinute: -1}", "requestsPerMinute: \"-1\" is not a number"),
        ("utilization: {requestsPerMinute: .nan}", "requestsPerMinute: \".nan\" is not"),
        ("concurrency: {up: 75}", "scaling.concurrency.up: must be from 0 to 1"),
        ("concurrency: {down: 1.5}", "scaling.concurrency.down: must be from 0 to 1"),
        ("concurrency: {up: 0.5}", "scaling.concurrency.up: 0.5 is below down (0.75)"),
        ("concurrency: {up: 0.5, down: x}", "scaling.concurrency.down: \"x\" is not"),
        ("concurrency: {up: 0.7505}", "up: can have three decimal places"),
        ("concurrency: {downDelay: 30s}", "upDelay: 1m is above downDelay (30s)"),
        ("concurrency: 16", "its keys are up, down"),
        ("adaptive: {late: 0.01}", "late: needs its sign: write it like 1%"),
        ("adaptive: {late: 0%}", "late: must be from 0.001% to 50%"),
        ("adaptive: {wait: 5m}", "wait: must be at least 1ms and under 2m"),
        ("adaptive: {}, predict: true", "predict: adaptive makes its own forecast"),
        ("predict: true, utilization: {predict: false}", "predict: is also set"),
        ("zero: {idle: 5m}", "scaling.zero: has no effect unless min is 0"),
        ("min: 0, max: 2, zero: {initial: 3}", "initial: must be from 1 to max (2)"),
        ("min: 0, zero: {cold: queue}", "cold: \"queue\" is not a choice: write hold or reject"),
        ("max: 2, schedules: [{min: 3}]", "scaling.max: 2 is below a schedule's min (3)"),
        ("min: 3, schedules: [{max: 2}]", "schedules.0.max: 2 is below min (3)"),
        ("schedules: [{days: mon}]", "schedules.0: changes nothing"),
        ("schedules: [{min: x}]", "schedules.0.min: \"x\" is not"),
        ("schedules: [{min: 1, days: []}]", "days: name a day"),
        ("schedules: [{min: 1, days: [mon, 2]}]", "days: \"2\" is not a day"),
        ("schedules: [{min: 1, from: 9am}]", "from: \"9am\" is not a time"),
        ("schedules: [{min: 1, to: '25:00'}]", "to: \"25:00\" is not a time"),
        ("schedules: [{min: 1, from: '9:00', to: '9:00'}]", "to: is the same as from"),
        (
            "schedules: [{min: 1, timeZone: Mars/Base}]",
            "timeZone: \"Mars/Base\" is not a time zone",
        ),
        ("schedules: [{min: 1, timeZone: New York}]", "did you mean America/New_York?"),
        ("schedules: [{min: 1, timezone: UTC}]", "write it as timeZone"),
        ("schedules: [{min: 1}, {days: fri, min: 2}]", "schedules.1: never applies"),
        ("schedules: {min: 2}", "schedules: write a list"),
    ];
    for (keys, expected) in cases {
        assert_refused_after(SMALLEST, &[(&format!("scaling: {{{keys}}}"), expected)]);
    }
}
