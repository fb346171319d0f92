use std::time::Duration;

use berth_model::ids::Name;
use berth_model::report::{Life, ReplicaUse};
use berth_model::spec::MetricSource;
use berth_model::units::Amount;

use super::fleet::{Fleet, key, usage};
use crate::Measured;

const PUSHED: &str =
    "utilization: {window: 1m, metrics: {jobs: {target: 10, push: true, staleAfter: 30s}}}";
const SCRAPED: &str =
    "max: 20, utilization: {window: 1m, metrics: {jobs: {target: 10, replica: {series: [a]}}}}";

fn jobs() -> Name {
    "jobs".parse().unwrap()
}

impl Fleet {
    fn push(&mut self, count: u64, age: u64) {
        let (amount, at) = (Amount::whole(count), self.now - Duration::from_secs(age));
        self.seen.hear_metric((key("m"), jobs(), MetricSource::Push), Ok(Measured { amount, at }));
    }

    fn keep_pushing(&mut self, count: u64, seconds: u64) {
        for _ in 0..seconds {
            self.push(count, 0);
            self.run(1);
        }
    }
}

#[test]
fn requests_a_minute_are_summed_over_gateways_and_replace_the_default_metrics() {
    let mut fleet = Fleet::scaling(1, "", "max: 20, utilization: {requestsPerMinute: 120}");
    (fleet.gateways[0].rate, fleet.gateways[1].rate, fleet.usage) = (4, 6, usage(900, None));
    fleet.run(30);
    assert_eq!(fleet.explain("m").count, "600 requests a minute / target 120 -> 5");
    assert_eq!(fleet.desired("m"), 5);
}

#[test]
fn a_backlog_is_shared_among_replicas_and_a_slow_start_orders_it_once() {
    let mut fleet = Fleet::scaling(1, "", &format!("max: 20, {PUSHED}"));
    fleet.newcomers = Life::default();
    fleet.keep_pushing(61, 300);
    assert_eq!((fleet.desired("m"), &*fleet.explain("m").count), (7, "jobs 61 / target 10 -> 7"));
    fleet.keep_pushing(0, 75);
    assert_eq!(fleet.desired("m"), 1);
}

#[test]
fn a_stale_number_is_unknown_and_neither_grows_nor_shrinks_it() {
    let mut fleet = Fleet::scaling(4, "", &format!("max: 20, {PUSHED}"));
    fleet.push(500, 31);
    assert_eq!(fleet.next_resize(100), None);
    fleet.push(0, 0);
    assert_eq!(fleet.next_resize(300), None);
    fleet.assert_explains("metric jobs is unknown, so nothing shrinks: its last value is 5m old");
    fleet.seen.hear_metric((key("m"), jobs(), MetricSource::Push), Err("it timed out".into()));
    fleet.assert_explains("nothing shrinks: it timed out");
}

#[test]
fn a_backlog_wakes_it_and_keeps_it_up_and_an_unknown_one_is_not_empty() {
    let mut fleet = Fleet::scaling(
        1,
        "",
        &format!("min: 0, max: 3, zero: {{idle: 40s, minUptime: 0s}}, {PUSHED}"),
    );
    assert_eq!(fleet.next_resize(100), None);
    fleet.keep_pushing(0, 1);
    assert_eq!((fleet.desired("m"), fleet.next_resize(100)), (0, None));
    fleet.keep_pushing(1, 1);
    assert_eq!(fleet.desired("m"), 1);
    fleet.keep_pushing(1, 200);
    fleet.keep_pushing(0, 39);
    assert_eq!(fleet.desired("m"), 1);
    fleet.keep_pushing(0, 1);
    assert_eq!(fleet.desired("m"), 0);
}

#[test]
fn one_replica_that_cannot_be_scraped_blocks_shrinking_but_not_growth() {
    let mut fleet = Fleet::scaling(3, "", SCRAPED);
    let silent = fleet.replicas("m")[0].id.clone();
    fleet.metrics_of.insert(silent.clone(), [(jobs(), Err("it timed out".into()))].into());
    fleet.metrics.insert(jobs(), Ok(Amount(0)));
    assert_eq!(fleet.next_resize(300), None);
    fleet.assert_explains(&format!("replica {silent}: it timed out"));
    fleet.newcomers = Life::default();
    fleet.metrics.insert(jobs(), Ok(Amount::whole(30)));
    fleet.run(30);
    fleet.assert_explains("jobs 60 summed over ready replicas / target 10 -> 6");
    assert_eq!(fleet.desired("m"), 6);
}

#[test]
fn a_metric_that_is_edited_does_not_inherit_its_earlier_values() {
    let in_bytes = "max: 20, utilization: {metrics: {jobs: {target: 1000000, push: true}}}";
    let mut fleet = Fleet::scaling(1, "", in_bytes);
    fleet.keep_pushing(500_000, 40);
    fleet.metrics.insert(jobs(), Ok(Amount::whole(7)));
    fleet.apply("m", &format!("scaling: {{{SCRAPED}}}"));
    assert_eq!((fleet.desired("m"), fleet.next_resize(60)), (1, None));

    // Its supervisor takes a moment to follow.
    fleet.apply(
        "m",
        &format!("scaling: {{{}}}", SCRAPED.replace("[a]", "[b]").replace("10", "0.01")),
    );
    fleet.run(2);
    fleet.metrics.insert(jobs(), Ok(Amount(7)));
    assert_eq!((fleet.desired("m"), fleet.next_resize(60)), (1, None));
}

#[test]
fn a_source_that_keeps_failing_is_shown_before_its_value_is_stale() {
    let mut fleet = Fleet::scaling(1, "", &format!("max: 20, {PUSHED}"));
    fleet.push(1, 12);
    fleet.seen.hear_metric((key("m"), jobs(), MetricSource::Push), Err("401".into()));
    fleet.assert_explains("metric jobs rests on a value that is 12s old: 401");
}

#[test]
fn requests_through_a_cut_off_gateway_still_count_towards_their_rate() {
    let mut fleet = Fleet::scaling(3, "", "max: 9, utilization: {requestsPerMinute: 120}");
    fleet.gateways[1].silent = true;
    fleet.usage = ReplicaUse { admitted: Some(Amount::whole(2)), ..usage(0, None) };
    assert_eq!(fleet.next_resize(700), None);
}

#[test]
fn work_that_no_request_accounts_for_keeps_it_from_zero() {
    for (rule, cpu, scraped) in [(SCRAPED, 0, 3), ("max: 1", 70, 0)] {
        let mut fleet =
            Fleet::scaling(1, "", &format!("min: 0, zero: {{idle: 40s, minUptime: 0s}}, {rule}"));
        fleet.usage = usage(cpu, None);
        fleet.metrics.insert(jobs(), Ok(Amount::whole(scraped)));
        assert_eq!(fleet.next_resize(200), None);
        fleet.usage = usage(5, None);
        fleet.metrics.insert(jobs(), Ok(Amount(0)));
        assert!(matches!(fleet.next_resize(99), Some((25..=55, 0))));
    }
}
