//! Between protobuf's `Value` and JSON.

use std::collections::BTreeMap;

use prost_types::value::Kind;
use prost_types::{ListValue, Struct, Value};
use serde::ser::{Error as _, Serialize, SerializeSeq, Serializer};
use serde_json::Value as Json;

use crate::transport::encoded::{Content, all, each, last, text};
use crate::transport::fields::malformed;

/// prost's own limit is 100 messages, and a level of JSON is two or three.
const MAX_DEPTH: u32 = 50;

/// Is written from its encoding, since a decoded one can take fifty times the memory.
#[derive(Clone, Copy)]
pub struct AsJson<'a> {
    encoded: &'a [u8],
    depth: u32,
}

impl<'a> AsJson<'a> {
    pub fn value(encoded: &'a [u8]) -> Self {
        Self { encoded, depth: 0 }
    }
}

/// The values in one repeated field of a message.
pub struct List<'a> {
    pub message: &'a [u8],
    pub number: u32,
    pub depth: u32,
}

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (encoded, depth) = (self.encoded, self.depth + 1);
        if depth > MAX_DEPTH {
            return Err(S::Error::custom(format!("a value can nest {MAX_DEPTH} levels")));
        }
        let kind = each(encoded).try_fold(None, |_, field| field.map(Some));
        match kind.map_err(S::Error::custom)? {
            None | Some((1, Content::Number(_))) => to.serialize_unit(),
            Some((2, Content::Fixed(bytes))) if let Ok(bytes) = bytes.try_into() => {
                serialize_number(f64::from_le_bytes(bytes), to)
            }
            Some((3, Content::Bytes(text))) => {
                to.serialize_str(str::from_utf8(text).map_err(S::Error::custom)?)
            }
            Some((4, Content::Number(value))) => to.serialize_bool(value != 0),
            Some((5, Content::Bytes(object))) => {
                let entries = entries(object).map_err(S::Error::custom)?.into_iter();
                to.collect_map(entries.map(|(key, encoded)| (key, AsJson { encoded, depth })))
            }
            Some((6, Content::Bytes(message))) => List { message, number: 1, depth }.serialize(to),
            _ => Err(S::Error::custom(malformed("a value is of no known kind"))),
        }
    }
}

impl Serialize for List<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut list = to.serialize_seq(None)?;
        for item in all(self.message, self.number) {
            let encoded = item.map_err(S::Error::custom)?;
            list.serialize_element(&AsJson { encoded, depth: self.depth })?;
        }
        list.end()
    }
}

/// In the order of their keys, since clients write them in any.
fn entries(object: &[u8]) -> crate::error::Result<BTreeMap<&str, &[u8]>> {
    let mut entries = BTreeMap::new();
    for entry in all(object, 1) {
        let entry = entry?;
        entries.insert(text(entry, 1)?, last(entry, 2)?.unwrap_or_default());
    }
    Ok(entries)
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
