//! Between protobuf's `Value` and JSON.

use prost_types::value::Kind;
use prost_types::{ListValue, Struct, Value};
use serde::ser::{Error as _, Serialize, Serializer};
use serde_json::Value as Json;

pub struct AsJson<'a>(pub &'a Value);

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.0.kind {
            None | Some(Kind::NullValue(_)) => to.serialize_unit(),
            Some(Kind::BoolValue(value)) => to.serialize_bool(*value),
            Some(Kind::StringValue(text)) => to.serialize_str(text),
            Some(Kind::NumberValue(number)) => serialize_number(*number, to),
            Some(Kind::ListValue(list)) => to.collect_seq(list.values.iter().map(AsJson)),
            Some(Kind::StructValue(object)) => {
                to.collect_map(object.fields.iter().map(|(key, value)| (key, AsJson(value))))
            }
        }
    }
}

/// Protobuf has only doubles, and a model that expects token ids does not take `101.0`.
fn serialize_number<S: Serializer>(number: f64, to: S) -> Result<S::Ok, S::Error> {
    let whole = number as i64;
    if !number.is_finite() {
        Err(S::Error::custom(format!("the request holds {number}, which JSON cannot")))
    } else if (whole as f64).to_bits() == number.to_bits() && whole != i64::MAX {
        to.serialize_i64(whole)
    } else {
        to.serialize_f64(number)
    }
}

pub fn from_json(json: Json) -> Value {
    let kind = match json {
        Json::Null => Kind::NullValue(0),
        Json::Bool(value) => Kind::BoolValue(value),
        Json::String(text) => Kind::StringValue(text),
        Json::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or(f64::NAN)),
        Json::Array(items) => {
            Kind::ListValue(ListValue { values: items.into_iter().map(from_json).collect() })
        }
        Json::Object(entries) => {
            let fields = entries.into_iter().map(|(key, value)| (key, from_json(value)));
            Kind::StructValue(Struct { fields: fields.collect() })
        }
    };
    Value { kind: Some(kind) }
}
