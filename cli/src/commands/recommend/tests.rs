use berth_model::history::MinuteLoad;
use berth_model::spec::Spec;
use berth_model::units::Timestamp;
use clap::Parser;

use super::*;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    command: Recommend,
}

fn spec(lines: &str) -> Spec {
    let text = format!("name: m\ncommand: [x]\nresources: {{gpu: {{count: 1}}}}\n{lines}");
    berth_spec::parse(text.as_bytes()).unwrap().remove(0)
}

/// Half an hour of a load that fills one and a half replicas.
fn history(lines: &str) -> History {
    let Spec { template, settings, .. } = spec(lines);
    let minutes = (0..30).map(|number| MinuteLoad {
        at: Timestamp(number * 60_000),
        requests_per_second: Some(30.0),
        running: Some(1.5),
        cpu: Some(1.2),
        gpu: None,
    });
    History {
        scaling: settings.scaling,
        concurrency_limit: template.concurrency_limit,
        startup_seconds: Some(20.0),
        minutes: minutes.collect(),
        ..History::default()
    }
}

fn advise(history: &History, flags: &str) -> Advice {
    let words = ["berth", "m"].into_iter().chain(flags.split_whitespace());
    Flags::parse_from(words).command.advise(history).unwrap()
}

#[test]
fn it_advises_a_change_or_none_or_says_that_nothing_keeps_the_budget() {
    let fleet = |count| history(&format!("concurrencyLimit: 1\nscaling: {{min: {count}}}"));
    let Advice { verdict, yaml, report } = advise(&fleet(8), "");
    assert!(verdict.contains("75% less than now"), "{verdict}");
    assert_eq!(yaml.unwrap(), "scaling:\n  min: 2\n  max: 2");
    assert!(report.render("now").contains("min falls from 8 to 2"));
    assert!(advise(&fleet(8), "--min 3").yaml.unwrap().contains("min: 3"));
    assert!(advise(&fleet(1), "--max 4").verdict.contains("100% more than now"));
    for (count, expected) in [(2, "Keep the current"), (1, "No settings kept the budget")] {
        let Advice { verdict, yaml, .. } = advise(&fleet(count), "");
        assert!(verdict.starts_with(expected) && yaml.is_none(), "{verdict}");
    }
}

#[test]
fn what_it_prints_reads_back_as_the_same_settings_and_the_same_limit() {
    let implying = history("scaling: {max: 9, concurrency: {}}");
    for settings in [
        "min: 3",
        "max: 9, predict: true, utilization: {gpu: 35, window: 20m}",
        "max: 9, utilization: {requestsPerMinute: 0.125, window: 1m}",
        "min: 2, max: 9, concurrency: {up: 0.438, down: 0.438, upDelay: 15s, downDelay: 5m}",
        "min: 0, adaptive: {late: 0.08%, wait: 250ms}, zero: {minUptime: 0s, idle: 1h, cold: reject}",
    ] {
        let scaling = spec(&format!("scaling: {{{settings}}}")).settings.scaling;
        let pasted = history(&yaml(&implying, &scaling));
        assert_eq!((pasted.limit(), pasted.scaling), (Some(1), scaling));
    }
}
