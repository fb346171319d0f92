//! The stored form: JSON with short numbers.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Numbers smaller than this are stored as 0.
const TINY: f64 = 1e-12;
/// No checkpoint is this long, even with fields that a later version may add.
const MOST_BYTES: usize = 256 << 10;

pub fn write(state: &impl Serialize) -> String {
    let mut value = serde_json::to_value(state).unwrap_or_default();
    shorten(&mut value);
    value.to_string()
}

pub fn read<T: DeserializeOwned>(saved: &str) -> Option<T> {
    (saved.len() <= MOST_BYTES).then(|| serde_json::from_str(saved).ok())?
}

/// Rounds to five digits, which halves the size.
fn shorten(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(shorten),
        Value::Object(fields) => fields.values_mut().for_each(shorten),
        Value::Number(number) if number.is_f64() => {
            let rounded =
                number.as_f64().and_then(|exact| format!("{exact:.4e}").parse::<f64>().ok());
            *value = rounded.filter(|rounded| rounded.abs() >= TINY).map_or(0.into(), Value::from);
        }
        _ => {}
    }
}
