use std::time::Duration;

use berth_model::history::{History, MinuteLoad};
use berth_model::spec::{Adaptive, Cold, Metric};
use berth_model::units::Amount;

use super::{MONDAY, scaling};
use crate::replay::*;

/// Requests run for 2 s, under a limit of 8, and a full replica's GPU reads 40%.
fn history(rates: impl IntoIterator<Item = f32>) -> History {
    let minutes = rates.into_iter().zip(0..).map(|(rate, number)| MinuteLoad {
        at: MONDAY + Duration::from_mins(number),
        requests_per_second: Some(rate),
        running: Some(2.0 * rate),
        cpu: Some(0.01 * rate),
        gpu: Some(0.1 * rate),
    });
    History {
        scaling: scaling("{max: 30}"),
        concurrency_limit: Some(8),
        has_gpu: true,
        startup_seconds: Some(30.0),
        minutes: minutes.collect(),
        ..History::default()
    }
}

/// From 4 requests a second up to 44 and back, in an hour.
fn wave() -> History {
    history((0..60).map(|minute| 24.0 - 20.0 * (minute as f32 / 9.55).cos()))
}

fn measured(history: &History) -> Result<Measurement, String> {
    measure(history, Given::default(), Adaptive::default())
}

fn range(max: u32) -> Range {
    Range { min: 0, max, cold: Cold::Hold }
}

#[test]
fn a_replica_is_full_at_its_limit_or_when_its_busiest_resource_is() {
    let capacity = |concurrency_limit| {
        let server = measured(&History { concurrency_limit, ..wave() }).unwrap().case.server;
        (server.service.as_secs_f32(), server.capacity() as f32)
    };
    assert_eq!([Some(8), Some(64), None].map(capacity), [(2.0, 4.0), (2.0, 10.0), (2.0, 10.0)]);
}

#[test]
fn candidates_keep_the_budget_and_a_target_is_in_the_real_utilization() {
    let measured = measured(&wave()).unwrap();
    let found = search(&measured, range(30));
    assert!(found.is_sorted_by_key(|(_, score)| score.replica_seconds));
    for (settings, score) in &found {
        assert!(
            score.keeps(&Adaptive::default()) && measured.case.replay(settings).score == *score
        );
    }
    let target = found.iter().find_map(|(settings, _)| settings.utilization.gpu);
    assert!(target.is_some_and(|percent| (20..40).contains(&percent)), "{found:#?}");
    let (_, fixed) = found.iter().find(|(it, _)| it.min == it.max).unwrap();
    assert!(found[0].1.replica_seconds < 0.85 * fixed.replica_seconds, "{found:#?}");
    assert_eq!(search(&measured, range(5)), []);
}

#[test]
fn a_gpu_that_reads_the_same_at_any_load_is_not_scaled_on() {
    let mut history = wave();
    history.minutes.iter_mut().for_each(|it| (it.cpu, it.gpu) = (None, Some(12.0)));
    history.scaling.utilization.gpu = Some(60);
    let found = measured(&history).unwrap();
    assert_eq!(found.signal, None::<(Metric, f64)>);
    assert!(found.obstacle.as_ref().unwrap().contains("GPU, which does not follow"));
    let by_requests = |(it, _): &Candidate| it.utilization.requests_per_minute.is_some();
    assert!(search(&found, range(30)).iter().any(by_requests));
    history.concurrency_limit = None;
    assert!(measured(&history).unwrap_err().contains("give --slots"));
}

#[test]
fn zero_is_chosen_for_silences_but_not_for_unknown_minutes_or_if_wakes_cost_too_much() {
    let silent = history((0..90).map(|minute| if (20..70).contains(&minute) { 0.0 } else { 1.0 }));
    let mut unknown = silent.clone();
    unknown.minutes.retain(|it| it.requests_per_second != Some(0.0));
    let cheapest_min = |history: &History, late| {
        let budget = Adaptive { late: Amount::of(late), ..Adaptive::default() };
        search(&measure(history, Given::default(), budget).unwrap(), range(1))[0].0.min
    };
    assert_eq!(cheapest_min(&silent, 10.0), 0);
    assert_eq!((cheapest_min(&unknown, 10.0), cheapest_min(&silent, 0.5)), (1, 1));
}

#[test]
fn only_minutes_with_the_present_resources_describe_a_replica() {
    let mut history = History { sized_since: MONDAY + Duration::from_mins(30), ..wave() };
    history.minutes[..30].iter_mut().for_each(|it| it.running = Some(500.0));
    assert_eq!(measured(&history).unwrap().case.server.service.as_secs_f32(), 2.0);
}

#[test]
fn a_history_that_cannot_support_advice_says_why() {
    let mut long_ago = wave();
    long_ago.minutes[59].at = MONDAY + Duration::from_hours(9000);
    for (history, why) in [
        (history([]), "0 minutes of history"),
        (history([3.0; 29]), "29 minutes of history, and 30 are needed"),
        (long_ago, "1 minute of history"),
        (history([0.0; 99]), "no request in its 99 minutes"),
        (History { startup_seconds: None, ..wave() }, "give --startup"),
        (History { sized_since: MONDAY + Duration::from_hours(2), ..wave() }, "served no request"),
    ] {
        let said = measured(&history).map(|it| it.basis).unwrap_err();
        assert!(said.contains(why), "{said}");
    }
}
