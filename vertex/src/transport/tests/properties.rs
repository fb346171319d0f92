use http::HeaderMap;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost_reflect::{Kind, MessageDescriptor};
use serde_json::{Value, json};

use super::PARENT;
use crate::error::Code;
use crate::transport::methods::METHODS;
use crate::transport::rest::{self, Query};
use crate::transport::{fields, grpc};

fn junk() -> impl Strategy<Value = Value> {
    let words = prop::sample::select(&["", "1", "true", "300s", "-1s", "1e999s", "a,b", "t4"][..]);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-2.0..2.0).prop_map(|it: f64| Value::from(it)),
        words.prop_map(Value::from),
        ".{0,4}".prop_map(Value::from),
    ];
    leaf.prop_recursive(2, 6, 2, |inner| {
        let entries = prop::collection::vec(("seconds|nanos|paths|.", inner.clone()), 0..3);
        prop_oneof![
            prop::collection::vec(inner, 0..3).prop_map(Value::from),
            entries.prop_map(Value::from_iter)
        ]
    })
}

/// Follows `turns` down the fields, and puts `value` there.
fn bury(descriptor: MessageDescriptor, turns: &[usize], value: Value) -> Value {
    let Some((turn, turns)) = turns.split_first().filter(|_| descriptor.fields().len() > 0) else {
        return value;
    };
    let field = descriptor.fields().nth(turn % descriptor.fields().len()).unwrap();
    let inner = match field.kind() {
        Kind::Message(inner) if field.is_list() => json!([bury(inner, turns, value)]),
        Kind::Message(inner) => bury(inner, turns, value),
        _ => value,
    };
    json!({field.json_name(): inner})
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..ProptestConfig::default()
    })]

    #[test]
    fn any_value_in_any_field_is_read_or_refused_by_name(
        method in 0..METHODS.len(), turns in prop::collection::vec(0..1000usize, 1..6), value in junk(),
    ) {
        let method = &METHODS[method];
        let body = bury((method.input)(), &turns, value);
        let body = method.body.map_or(&body, |field| {
            &body[(method.input)().get_field_by_name(field).unwrap().json_name()]
        });
        let body = if body.is_object() { body.to_string() } else { String::new() };
        if let Err(error) = rest::request(method, "name".into(), &Query::default(), body.as_bytes()) {
            prop_assert!(error.code == Code::InvalidArgument && error.field.is_some(), "{error:?}");
        }
    }

    #[test]
    fn any_bytes_are_read_or_refused(
        method in 0..METHODS.len(), bytes in prop::collection::vec(prop_oneof![0..40u8, any::<u8>()], 0..24),
    ) {
        let method = &METHODS[method];
        let errors = [
            fields::read((method.input)(), &bytes).err(),
            rest::request(method, "name".into(), &Query::default(), &bytes).err(),
            grpc::unframe(bytes.into(), &HeaderMap::new(), 100).err(),
        ];
        prop_assert!(errors.iter().flatten().all(|error| error.code == Code::InvalidArgument));
    }

    #[test]
    fn a_routed_path_starts_with_its_resource_name(
        path in "(/(endpoints|models|operations|e|é|%40|%ff|)|:predict|:wait|%3A){0,5}", verb in "GET|POST",
    ) {
        if let Ok((_, name)) = rest::route(&verb, &format!("/v1/{PARENT}{path}")) {
            let whole = format!("{PARENT}{}", percent_encoding::percent_decode_str(&path).decode_utf8_lossy());
            prop_assert!(whole.starts_with(&name) && !name.contains(':'), "{name}");
        }
    }
}
