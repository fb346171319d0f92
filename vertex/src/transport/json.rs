//! Reads a message from JSON as clients and the manuals write it, and names the field at fault.

use std::collections::{BTreeSet, HashMap};

use berth_model::hardware::GpuType;
use prost_reflect::{
    DynamicMessage, EnumDescriptor, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value,
};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::entries::Entries;
use super::fields::{self, bad};
use crate::error::{Error, Result};
use crate::schema::mark;

pub fn message(descriptor: &MessageDescriptor, entries: Entries) -> Result<DynamicMessage> {
    let (mut message, mut seen) = (DynamicMessage::new(descriptor.clone()), BTreeSet::new());
    for (key, text) in entries.0 {
        let field = find(descriptor, &key).ok_or_else(|| unknown(descriptor, &key))?;
        if !seen.insert(field.number()) {
            return Err(given_twice(field.json_name()));
        }
        if let Some(value) = value_of(&field, text)? {
            message.set_field(&field, value);
        }
    }
    Ok(message)
}

pub fn find(descriptor: &MessageDescriptor, key: &str) -> Option<FieldDescriptor> {
    descriptor.get_field_by_json_name(key).or_else(|| descriptor.get_field_by_name(key))
}

pub fn unknown(descriptor: &MessageDescriptor, key: &str) -> Error {
    let start: String = key.chars().take(100).collect();
    let likeness = |field: &FieldDescriptor| strsim::jaro_winkler(&start, field.json_name());
    let nearest = descriptor.fields().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let advice = match nearest.filter(|field| likeness(field) > 0.85) {
        Some(field) => format!("; did you mean {}?", field.json_name()),
        None => String::new(),
    };
    Error::invalid(key, format!("{} has no such field{advice}", descriptor.name()))
}

pub fn given_twice(field: &str) -> Error {
    Error::invalid(field, "is given twice")
}

fn value_of(field: &FieldDescriptor, text: &RawValue) -> Result<Option<Value>> {
    let (name, kind) = (field.json_name(), field.kind());
    if text.get() == "null" || mark(field, "never_set").is_some() {
        return Ok(None);
    }
    if let Some(refusal) = fields::refusal(field) {
        return if parse(text).is_ok_and(|it| is_blank(&it)) {
            Ok(None)
        } else {
            Err(refusal.at(name))
        };
    }
    if let Some(entry) = kind.as_message().filter(|_| field.is_map()) {
        return map(entry, text).map(Some).map_err(|error| error.at(name));
    }
    if !field.is_list() {
        return single(&kind, text).map(Some).map_err(|error| error.at(name));
    }
    let items: Vec<&RawValue> =
        serde_json::from_str(text.get()).map_err(|_| Error::invalid(name, "must be a list"))?;
    let items = items.into_iter().enumerate().map(|(index, item)| {
        single(&kind, item).map_err(|error| error.at(&format!("{name}[{index}]")))
    });
    Ok(Some(Value::List(items.collect::<Result<_>>()?)))
}

/// Every map's keys are strings.
fn map(entry: &MessageDescriptor, text: &RawValue) -> Result<Value> {
    let (kind, mut map) = (entry.map_entry_value_field().kind(), HashMap::new());
    for (key, text) in Entries::of(text)?.0 {
        let value = single(&kind, text).map_err(|error| error.at(&key))?;
        if map.insert(MapKey::String(key.clone()), value).is_some() {
            return Err(given_twice(&key));
        }
    }
    Ok(Value::Map(map))
}

fn single(kind: &Kind, text: &RawValue) -> Result<Value> {
    if let Kind::Message(descriptor) = kind {
        return nested(descriptor, text).map(Value::Message);
    }
    // Numbers and booleans may be quoted, as they are in a query, and an id need not be.
    let json = parse(text)?;
    let word = json.as_str().unwrap_or(text.get());
    let whole = || word.parse::<i64>().ok().or_else(|| word.strip_suffix(".0")?.parse().ok());
    let (value, expected) = match kind {
        Kind::Int32 => (
            whole().and_then(|number| number.try_into().ok()).map(Value::I32),
            "a whole number of at most 2147483647",
        ),
        Kind::Int64 => (whole().map(Value::I64), "a whole number"),
        Kind::Double => (word.parse().ok().map(Value::F64), "a number"),
        Kind::Bool => (word.to_ascii_lowercase().parse().ok().map(Value::Bool), "true or false"),
        Kind::String => {
            ((json.is_string() || json.is_u64()).then(|| Value::String(word.into())), "a string")
        }
        Kind::Bytes => (json.as_str().and_then(from_base64).map(Value::Bytes), "base64"),
        Kind::Enum(values) => return member(values, word).map(Value::EnumNumber),
        _ => (None, "of a type that the schema uses"),
    };
    value.ok_or_else(|| bad(format!("must be {expected}, not {json}")))
}

fn nested(descriptor: &MessageDescriptor, text: &RawValue) -> Result<DynamicMessage> {
    let well_known = descriptor.full_name().strip_prefix("google.protobuf.");
    let has_plain_fields = matches!(well_known, Some("Duration" | "Timestamp" | "FieldMask"));
    if well_known.is_none() || (has_plain_fields && text.get().starts_with('{')) {
        return message(descriptor, Entries::of(text)?);
    }
    fields::require_small(text.get().len(), fields::VALUE_BYTES)?;
    let standard = |json: Json| DynamicMessage::deserialize(descriptor.clone(), json);
    match (well_known, parse(text)?) {
        (Some("FieldMask"), Json::String(paths)) => {
            let paths = paths.split(',').filter(|path| !path.trim().is_empty());
            let mut mask = DynamicMessage::new(descriptor.clone());
            let paths = paths.map(|path| Value::String(path.into()));
            mask.set_field_by_name("paths", Value::List(paths.collect()));
            Ok(mask)
        }
        (Some("FieldMask"), _) => Err(bad("must be field names with commas between them")),
        (Some("Duration"), json) => standard(json.clone())
            .map_err(|_| bad(format!("must be in seconds, such as \"300s\", not {json}"))),
        (_, json) => standard(json).map_err(bad),
    }
}

/// By its number or its name in any letter case. A GPU may be spelt as anywhere else in berth.
fn member(values: &EnumDescriptor, word: &str) -> Result<i32> {
    let named = || values.get_value_by_name(&word.to_ascii_uppercase().replace('-', "_"));
    let gpu = || {
        let gpu = word.parse::<GpuType>().ok().filter(|_| values.name() == "AcceleratorType")?;
        values.values().find(|value| value.name().parse().as_ref() == Ok(&gpu))
    };
    word.parse().ok().or_else(|| Some(named().or_else(gpu)?.number())).ok_or_else(|| {
        let names: Vec<_> = values.values().skip(1).map(|value| value.name().to_owned()).collect();
        bad(format!("must be one of {}, not {word:?}", names.join(", ")))
    })
}

/// In either alphabet, padded or not.
fn from_base64(text: &str) -> Option<bytes::Bytes> {
    use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
    let bare = text.trim_end_matches('=');
    let decoded =
        BASE64_STANDARD_NO_PAD.decode(bare).or_else(|_| BASE64_URL_SAFE_NO_PAD.decode(bare));
    decoded.ok().map(Into::into)
}

fn parse(text: &RawValue) -> Result<Json> {
    serde_json::from_str(text.get()).map_err(|error| bad(format!("{error} of its value")))
}

fn is_blank(json: &Json) -> bool {
    match json {
        Json::Null => true,
        Json::Bool(is_set) => !is_set,
        Json::Number(number) => number.as_f64() == Some(0.0),
        Json::String(text) => text.is_empty(),
        Json::Array(items) => items.is_empty(),
        Json::Object(entries) => entries.values().all(is_blank),
    }
}
