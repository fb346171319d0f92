use berth_model::command::{Change, Command, Decision};
use berth_model::ids::NodeId;
use berth_model::report::Life;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::fleet::{Fleet, key, usage};

const GPU: &str = "resources: {gpu: {count: 1}}";

/// `replicas` are running, and may now scale from 1 to 40. An interval starts next second.
fn running(replicas: u32, rest: &str, metrics: &str) -> Fleet {
    let mut fleet = Fleet::of(&[("a", 20), ("b", 20)]);
    fleet.apply("m", &format!("scaling: {{min: {replicas}}}; {rest}"));
    fleet.apply("m", &format!("scaling: {{max: 40, utilization: {{{metrics}}}}}; {rest}"));
    fleet
}

/// The first second only starts the meter.
const INTERVAL: u64 = 16;

#[test]
fn growth_takes_one_interval_and_an_exact_fit_stays() {
    for (replicas, load, expected) in [(2, 100, 4), (3, 60, 3), (3, 61, 4), (30, 100, 40)] {
        let mut fleet = running(replicas, "", "");
        fleet.usage = usage(load, None);
        fleet.run(INTERVAL - 1);
        assert_eq!(fleet.desired("m"), replicas);
        fleet.run(1);
        assert_eq!(fleet.desired("m"), expected, "{replicas} at {load}%");
    }
}

#[test]
fn shrinking_takes_a_whole_quiet_window() {
    let mut fleet = running(10, "", "");
    fleet.usage = usage(60, None);
    fleet.run(INTERVAL);
    fleet.usage = usage(1, None);
    fleet.run(299);
    assert_eq!(fleet.desired("m"), 10);
    assert_eq!(
        fleet.explain("m").count,
        "CPU 10% summed over ready replicas / target 60% -> 1; 10 were needed 4m59s ago, within the 5m window"
    );
    fleet.run(1);
    assert_eq!(fleet.replicas("m").len(), 1);
}

#[test]
fn a_quiet_window_from_before_a_gap_in_sampling_shrinks_nothing() {
    let mut fleet = running(1, "", "");
    fleet.usage = usage(0, None);
    fleet.run(400);
    fleet.freeze(60);
    let grown = Change::Scale { desired: 3, reason: "another leader saw load".into() };
    let generation = fleet.deployment("m").generation;
    fleet.commit(Command::Decide(vec![Decision {
        deployment: key("m"),
        generation,
        changes: vec![grown],
    }]));
    fleet.settle();
    assert_eq!(fleet.desired("m"), 3);
}

#[test]
fn without_a_max_nothing_scales() {
    let mut fleet = Fleet::of(&[("a", 0)]);
    fleet.usage = usage(100, None);
    fleet.apply("m", "");
    fleet.run(60);
    assert_eq!((fleet.desired("m"), &*fleet.explain("m").count), (1, "min and max are both 1"));
}

#[test]
fn the_metric_that_asks_for_most_wins_among_those_in_force() {
    for (metrics, cpu, gpu, expected) in [
        ("", 10, 90, 3),
        ("", 90, 10, 3),
        ("cpu: 60", 10, 90, 2),
        ("gpu: 60", 90, 10, 2),
        ("cpu: 10, gpu: 90", 30, 90, 6),
    ] {
        let mut fleet = running(2, GPU, metrics);
        fleet.usage = usage(cpu, Some(gpu));
        fleet.run(INTERVAL);
        assert_eq!(fleet.desired("m"), expected, "{metrics} at {cpu}, {gpu}");
    }
}

#[test]
fn a_missing_reading_blocks_shrinking_but_not_growth() {
    let mut fleet = running(4, GPU, "");
    let blind = fleet.replicas("m")[0].id.clone();
    fleet.usage_of.insert(blind, usage(0, None));
    fleet.run(700);
    assert_eq!(fleet.desired("m"), 4);
    assert!(fleet.explain("m").count.contains("staying at 4"));
    fleet.usage = usage(0, Some(100));
    fleet.run(2 * INTERVAL);
    assert!(fleet.desired("m") >= 5);
}

#[test]
fn after_silence_or_a_restart_shrinking_waits_a_full_window() {
    let mut fleet = running(4, "", "");
    fleet.silent.extend([NodeId(0), NodeId(1)]);
    fleet.run(700);
    fleet.silent.clear();
    fleet.run(200);
    fleet.forget_readings();
    fleet.run(300);
    assert_eq!(fleet.desired("m"), 4);
    fleet.run(1);
    assert_eq!(fleet.desired("m"), 1);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn starting_replicas_never_add_to_demand(
        replicas in 1..6u32,
        loads in prop::collection::vec((0..200u32, 1..40u64), 1..12),
    ) {
        let mut fleet = running(replicas, "", "");
        fleet.newcomers = Life::default();
        let mut highest_sum = 0;
        for (load, seconds) in loads {
            highest_sum = highest_sum.max(load * replicas);
            fleet.usage = usage(load, None);
            fleet.run(seconds);
            prop_assert!(fleet.desired("m") <= highest_sum.div_ceil(60).max(replicas));
        }
    }
}
