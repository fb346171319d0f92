use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use berth_model::batch::Fault;
use berth_model::report::{Condition, Failure, Life};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::StatusCode;
use proptest::prelude::*;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{assert_has, echo, predictor, runtime, seeded};
use crate::Trouble;
use crate::link::port_once_ready;
use crate::predictor::{Answer, Kind};

fn status(code: u16) -> Answer {
    Answer::Given(StatusCode::from_u16(code).unwrap(), Bytes::new())
}

fn numbers(count: usize) -> Vec<Bytes> {
    (0..count).map(|number| number.to_string().into()).collect()
}

proptest! {
    #![proptest_config(seeded(200))]

    /// The server also dies by itself, at most once in five requests.
    #[test]
    fn only_the_instances_at_fault_get_errors(
        natures in prop::collection::vec(0..40u8, 1..60),
        batch_size in 1..20usize,
        deaths in prop::collection::btree_set(0..40usize, 0..10),
    ) {
        let kind_of = |nature: u8| {
            [Kind::Rejected, Kind::Failed, Kind::Lost, Kind::Busy].get(usize::from(nature)).copied()
        };
        prop_assume!(natures.iter().filter(|it| [2, 3].contains(*it)).count() < 8);
        let (calls, own) = (AtomicUsize::new(0), natures.clone());
        let predictor = predictor(move |batch| {
            let call = calls.fetch_add(1, SeqCst);
            let nature = |it: &Value| own[it.as_u64().unwrap() as usize];
            match batch.iter().map(nature).find_map(kind_of) {
                _ if call % 5 == 0 && deaths.contains(&(call / 5)) => Answer::Lost("killed".into()),
                Some(Kind::Rejected) => status(422),
                Some(Kind::Failed) => echo(&batch[1..]),
                Some(Kind::Lost) => status(502),
                Some(Kind::Busy) => status(503),
                None => echo(batch),
            }
        });
        let instances = numbers(natures.len());
        let batches = instances.chunks(batch_size).map(|batch| predictor.predict(batch));
        let verdicts = runtime().block_on(try_join_all(batches)).unwrap().concat();
        prop_assert_eq!(verdicts.len(), instances.len());
        for ((verdict, instance), nature) in verdicts.into_iter().zip(instances).zip(natures) {
            prop_assert_eq!(verdict.is_err(), kind_of(nature).is_some());
            prop_assert!(verdict.is_err() || verdict == Ok(instance));
        }
    }
}

#[test]
fn an_instance_that_kills_the_server_costs_four_restarts_in_a_batch_of_any_size() {
    let deaths = Arc::new(AtomicUsize::new(0));
    let counted = deaths.clone();
    let predictor = predictor(move |batch| match batch.contains(&500.into()) {
        true => Answer::Lost(counted.fetch_add(1, SeqCst).to_string()),
        false => echo(batch),
    });
    let verdicts = runtime().block_on(predictor.predict(&numbers(1000))).unwrap();
    assert_eq!((verdicts.iter().flatten().count(), deaths.load(SeqCst)), (999, 4));
}

#[test]
fn a_server_that_fails_on_everything_is_blamed_in_place_of_its_instances() {
    for (good_calls, code, cause) in [
        (1, 500, "that it has predicted"),
        (1, 429, "that it has predicted"),
        (0, 502, "no instance"),
        (0, 503, "no instance"),
    ] {
        let calls = AtomicUsize::new(0);
        let predictor = predictor(move |batch| {
            if calls.fetch_add(1, SeqCst) < good_calls { echo(batch) } else { status(code) }
        });
        let instances = numbers(64);
        let batches = instances.chunks(32).map(|batch| predictor.predict(batch));
        let Trouble(fault, why) = runtime().block_on(try_join_all(batches)).unwrap_err();
        assert_eq!(fault, Fault::Replica);
        assert_has(&why, cause);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_too_busy_for_minutes_costs_no_instance() {
    for good_calls in [0, 1] {
        let (calls, began) = (AtomicUsize::new(0), Instant::now());
        let predictor = predictor(move |batch| {
            let is_free =
                calls.fetch_add(1, SeqCst) < good_calls || began.elapsed().as_secs() > 300;
            if is_free { echo(batch) } else { status(429) }
        });
        let instances = numbers(64);
        let batches = instances.chunks(32).map(|batch| predictor.predict(batch));
        let verdicts = try_join_all(batches).await.unwrap().concat();
        assert_eq!(verdicts.into_iter().flatten().collect::<Vec<_>>(), instances);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unhealthy_server_is_waited_for_but_not_for_ever() {
    let life = |condition| {
        let last_failure = Some(Failure::without_log("it answered 503"));
        Some(Life { condition, port: Some(1), last_failure, ..Life::default() })
    };
    let (told, lives) = watch::channel(life(Condition::Unhealthy));
    let Trouble(fault, why) = port_once_ready(lives.clone()).await.unwrap_err();
    assert_eq!((fault, &*why), (Fault::Replica, "its server stays unhealthy: it answered 503"));

    let restart = async {
        for (seconds, condition) in [(600, Condition::Starting), (3600, Condition::Ready)] {
            sleep(Duration::from_secs(seconds)).await;
            told.send_replace(life(condition));
        }
    };
    assert_eq!(tokio::join!(port_once_ready(lives), restart).0, Ok(1));
}
