use berth_model::units::{Amount, Timestamp};
use berth_web::PlainHttp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::fetch::Fetcher;
use super::{prometheus, pubsub};

fn result(kind: &str, result: Value) -> String {
    json!({"status": "success", "data": {"resultType": kind, "result": result}, "infos": []})
        .to_string()
}

fn vector(values: &[impl ToString]) -> String {
    let series = |it: String| json!({"metric": {"job": "a"}, "value": [1435781451.781, it]});
    result("vector", values.iter().map(|it| series(it.to_string())).collect())
}

fn points(points: &[(&str, &str)]) -> String {
    let point = |(time, count): &(&str, &str)| json!({"interval": {"endTime": time}, "value": {"int64Value": count}});
    json!({"timeSeries": [{"points": points.iter().map(point).collect::<Value>()}], "unit": "1"})
        .to_string()
}

#[test]
fn a_scalar_or_a_vectors_sum_is_a_reading() {
    assert_eq!(prometheus::total(vector(&["1", "2.5e0"]).as_bytes()), Ok(Amount(3500)));
    assert_eq!(prometheus::total(result("scalar", json!([1, "0"])).as_bytes()), Ok(Amount(0)));
}

#[test]
fn any_other_result_is_unknown_with_its_cause() {
    for (answer, cause) in [
        (result("vector", json!([])), "matches no series"),
        (vector(&["5", "-1"]), "-1.0 is not a number from 0"),
        (vector(&["NaN"]), "NaN is not a number from 0"),
        (vector(&["+Inf"]), "inf is not a number from 0"),
        (result("matrix", json!([{"values": [[1, "1"]]}])), "for one instant"),
        (result("string", json!([1, "7"])), "for one instant"),
        (result("vector", json!([{"histogram": [1, {}]}])), "for one instant"),
        (vector(&["1"]).replace("success", "error"), "check url"),
        ("<html>".into(), "check url"),
        (vector(&["0"]).replace("\"infos\":[]", "\"warnings\":[\"x\"]"), "may be partial"),
    ] {
        let error = prometheus::total(answer.as_bytes()).unwrap_err();
        assert!(error.contains(cause), "{answer} gave {error}");
    }
}

#[test]
fn a_backlog_is_its_newest_point_at_that_points_time() {
    let answer = points(&[("1970-01-01T00:02:00.5Z", "0"), ("1970-01-01T00:01:00Z", "9")]);
    assert_eq!(pubsub::newest(answer.as_bytes()), Ok((Timestamp(120_500), Amount(0))));
    for (answer, cause) in [
        ("{}".into(), "no recent point"),
        (points(&[]), "no recent point"),
        (r#"{"executionErrors": [{"code": 13}]}"#.into(), "incomplete"),
        (points(&[("yesterday", "1")]), "not a list of time series"),
        (points(&[("1970-01-01T00:01:00Z", "-1")]), "is not a number from 0"),
    ] {
        let error = pubsub::newest(answer.as_bytes()).unwrap_err();
        assert!(error.contains(cause), "{answer} gave {error}");
    }
}

#[test]
fn a_secret_is_a_token_or_a_login_and_no_error_shows_it() {
    for (secret, header) in
        [("t0k", "Bearer t0k"), ("Bearer a:b", "Bearer a:b"), ("me:p w", "Basic bWU6cCB3")]
    {
        assert_eq!(prometheus::login(secret).unwrap(), header);
    }
    let key = r#"{"client_email": "a", "private_key_id": "b", "private_key": "hunter2"}"#;
    let errors = [
        prometheus::login("hunter2 and more"),
        prometheus::login("user: me\npassword: hunter2"),
        pubsub::login("\"hunter2\"", Timestamp(0)),
        pubsub::login(key, Timestamp(0)),
    ];
    for error in errors.map(Result::unwrap_err) {
        assert!(error.starts_with("its secret must hold") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_path_goes_under_the_servers_own_and_plain_http_only_where_allowed() {
    let fetcher = Fetcher::new(PlainHttp::only(&["prom.test:9090".into()]).unwrap());
    let url = |server| fetcher.url(server, &["api", "v1"]).map(String::from);
    assert_eq!(url("http://prom.test:9090").unwrap(), "http://prom.test:9090/api/v1");
    assert_eq!(url("https://other.test/prom/").unwrap(), "https://other.test/prom/api/v1");
    assert!(url("http://prom.test").unwrap_err().ends_with("--allow-http prom.test:80"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_vector_sums_and_a_part_of_it_is_never_a_reading(
        values in prop::collection::vec(0..1_000_000u64, 1..8),
        cut in any::<prop::sample::Index>(),
    ) {
        let answer = vector(&values).into_bytes();
        prop_assert_eq!(prometheus::total(&answer), Ok(Amount::whole(values.iter().sum())));
        prop_assert!(prometheus::total(&answer[..cut.index(answer.len())]).is_err());
    }

    #[test]
    fn no_error_quotes_an_answer(text in "\\PC{0,8}") {
        let text = format!("§{text}");
        let time = "1970-01-01T00:01:00Z";
        for answer in [vector(&[&text]), result(&text, json!([])), points(&[(time, &text)]), text] {
            prop_assert!(!prometheus::total(answer.as_bytes()).unwrap_err().contains('§'));
            prop_assert!(!pubsub::newest(answer.as_bytes()).unwrap_err().contains('§'));
        }
    }
}
