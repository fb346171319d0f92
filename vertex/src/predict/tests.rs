use std::time::Duration;

use berth_proxy::body::{self, BoxError};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use serde_json::{Value, json};

use super::answers::{Maker, to_grpc, to_rest};
use super::instances::{from_grpc, from_rest};
use super::relay::{Framing, relay};
use super::target::Deadline;
use super::{Invoked, values};
use crate::pb;

fn sent_for(instances: Vec<pb::Value>) -> crate::error::Result<Bytes> {
    let request = pb::PredictRequest { instances, ..Default::default() };
    Ok(from_grpc(request.encode_to_vec().into())?.1)
}

#[test]
fn grpc_values_that_nest_without_end_or_are_cut_short_are_refused() {
    let nested = |depth| {
        let json = (1..depth).fold(json!(1), |inner, _| json!([inner]));
        sent_for(vec![values::from_json(json)])
    };
    assert!(nested(50).is_ok());
    assert!(nested(51).unwrap_err().message.contains("can nest 50 levels"));
    for instance in [&b"\x32\x02\x0a\x05"[..], b"\x15\0\0\0\0", b"\x1a\x01\xff", b"\x38\x01"] {
        let request = [&[0x12, instance.len() as u8], instance].concat();
        assert!(from_grpc(request.into()).is_err(), "{instance:?}");
    }
}

#[test]
fn rest_keeps_the_text_of_instances_and_predictions() {
    let list = r#"[ 1.0, 12345678901234567890123, 1e400, {"b": 1, "a": "\u00e9"} ]"#;
    let plain = format!(r#"{{ "instances": {list} }}"#);
    assert_eq!(from_rest(format!("\u{feff}{plain}").into()).unwrap(), plain);
    let labelled = format!(r#"{{"labels": {{}}, "parameters": 1.10, "instances": {list}}}"#);
    assert_eq!(
        from_rest(labelled.into()).unwrap(),
        format!(r#"{{"instances":{list},"parameters":1.10}}"#)
    );

    let answer = format!(r#"{{"model": "forged", "metadata": 1.10, "predictions": {list}}}"#);
    let reply = String::from_utf8(to_rest(answer.as_bytes(), Maker::default()).unwrap()).unwrap();
    assert!(
        reply.starts_with(&format!(r#"{{"predictions":{list},"metadata":1.10,"deployedModelId""#))
    );
    assert!(!reply.contains("forged"));
}

#[test]
fn a_request_without_instances_or_with_more_is_refused() {
    for (body, part) in [
        ("", "instances: must be a list"),
        (r#"{"instances": [ ]}"#, "instances: must be a list"),
        (r#"{"instances": {"a": 1}}"#, "instances: must be a list"),
        (r#"{"instances": [1], "instances": [2]}"#, "instances: is given twice"),
        (r#"{"instances": [1], "parameter": 2}"#, "did you mean parameters?"),
        (r#"{"instances": [NaN]}"#, "line 1 column 16"),
    ] {
        let error = from_rest(body.into()).unwrap_err().to_string();
        assert!(error.contains(part), "{error}");
    }
    assert!(sent_for(Vec::new()).unwrap_err().to_string().contains("instances: must be a list"));
    assert!(sent_for(vec![f64::NAN.into()]).unwrap_err().message.contains("NaN"));
}

#[test]
fn whole_doubles_reach_the_model_as_integers() {
    let numbers = [101.0, -3.0, 0.5, -0.0, 2f64.powi(62), 2f64.powi(63)];
    let expected = r#"{"instances":[101,-3,0.5,-0.0,4611686018427387904,9.223372036854776e+18]}"#;
    assert_eq!(sent_for(numbers.map(Into::into).into()).unwrap(), expected);
}

#[test]
fn an_answer_needs_predictions_and_a_lone_one_becomes_a_list() {
    for answer in ["", "[[1], [2]]", r#"{"outputs": [1]}"#, r#"{"predictions": [1"#] {
        assert!(to_rest(answer.as_bytes(), Maker::default()).is_err(), "{answer}");
        assert!(to_grpc(answer.as_bytes(), Maker::default()).is_err(), "{answer}");
    }
    let lone = br#"{"predictions": "cat"}"#;
    assert!(to_rest(lone, Maker::default()).unwrap().starts_with(br#"{"predictions":["cat"],"#));
    assert_eq!(to_grpc(lone, Maker::default()).unwrap().predictions, ["cat".into()]);
}

#[test]
fn invoke_leaves_the_models_path_untouched() {
    const ENDPOINT: &str = "projects/p/locations/l/endpoints/e";
    let uri = |after| format!("/v1/{ENDPOINT}{after}").parse().unwrap();
    for (after, deployed_model, rest) in [
        ("/invoke/a%2Fb/invoke:predict?q=1", None, "/a%2Fb/invoke:predict?q=1"),
        ("/invoke?q", None, "?q"),
        ("/deployedModels/7/invoke/x", Some("7"), "/x"),
    ] {
        let uri = uri(after);
        let found = Invoked::parse(&uri).unwrap();
        assert_eq!(
            (found.endpoint, found.deployed_model, found.path.rest),
            (ENDPOINT, deployed_model, rest)
        );
        assert!(found.path.prefix.unwrap().ends_with("/invoke"));
    }
    for other in ["", ":predict", "/invoked", "/operations/invoke", "/deployedModels/7", "?/invoke"]
    {
        assert_eq!(Invoked::parse(&uri(other)), None, "{other}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_breaks_or_runs_out_of_time_never_looks_whole() {
    let piece = |text: &'static str| Ok::<_, BoxError>(Frame::data(Bytes::from(text)));
    let pass = |framing, last: Option<_>, stalls: usize| {
        let pieces = stream::iter([piece("a"), piece(""), piece("b")].into_iter().chain(last));
        let answer = body::boxed(StreamBody::new(pieces.chain(stream::pending().take(stalls))));
        BodyExt::collect(relay(answer, framing, Deadline::after(Duration::from_secs(1))))
    };
    let list = pass(Framing::JsonList("t".into()), None, 0).await.unwrap().to_bytes();
    let expected =
        json!([{"contentType": "t", "data": "YQ=="}, {"contentType": "t", "data": "Yg=="}]);
    assert_eq!(serde_json::from_slice::<Value>(&list).unwrap(), expected);
    for (is_cut, stalls, status) in [(false, 0, "0"), (true, 0, "14"), (false, 1, "4")] {
        let last = || is_cut.then(|| Err("cut".into()));
        let whole = pass(Framing::Grpc("t".into()), last(), stalls).await.unwrap();
        assert_eq!(whole.trailers().unwrap()["grpc-status"], status);
        for framing in [Framing::Bare, Framing::JsonList("t".into())] {
            assert_eq!(pass(framing, last(), stalls).await.is_ok(), status == "0");
        }
    }
}

fn instance() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        ".{0,4}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let entries = prop::collection::vec((".{0,2}", inner.clone()), 0..3);
        prop_oneof![
            prop::collection::vec(inner, 0..3).prop_map(Value::from),
            entries.prop_map(Value::from_iter)
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..ProptestConfig::default()
    })]

    #[test]
    fn an_echo_over_grpc_changes_no_value(instances in prop::collection::vec(instance(), 1..4)) {
        let instances: Vec<_> = instances.into_iter().map(values::from_json).collect();
        let question = String::from_utf8(sent_for(instances.clone()).unwrap().into()).unwrap();
        let answer = question.replacen("instances", "predictions", 1);
        prop_assert_eq!(to_grpc(answer.as_bytes(), Maker::default()).unwrap().predictions, instances);
    }
}
