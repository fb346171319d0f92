//! Turns a record into the instance that the model is sent, and the line that the output gets.

use std::borrow::Cow;
use std::fmt;

use berth_model::batch::{Shape, Shaping};
use berth_model::limits::MAX_RECORD_BYTES;
use bytes::Bytes;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::records::Record;
use crate::{csv, excerpt};

pub const NOT_UTF8: &str = "it is not UTF-8 text: save the file as UTF-8";

/// Both are JSON on one line.
pub struct Instance {
    /// Or why it cannot be sent.
    pub sent: Result<Bytes, String>,
    /// What the output knows it by.
    pub echo: Bytes,
    pub echoes_key: bool,
}

/// Names and JSON values, in their order.
type Fields<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

impl Instance {
    /// A row of CSV comes with its file's `columns`.
    pub fn of(record: &Record, columns: Option<&[String]>, shaping: &Shaping) -> Self {
        let made = match (str::from_utf8(&record.text), columns) {
            _ if record.is_cut => Err(format!("it is over {} MiB", MAX_RECORD_BYTES >> 20)),
            (Err(_), _) => Err(NOT_UTF8.into()),
            (Ok(row), Some(columns)) => Self::of_row(row, columns, shaping),
            (Ok(line), None) => Self::of_line(line, &record.text, shaping),
        };
        made.unwrap_or_else(|why| {
            let text = match record.is_cut {
                true => excerpt(&record.text).into(),
                false => String::from_utf8_lossy(&record.text),
            };
            Self { sent: Err(why), echo: Value::from(text).to_string().into(), echoes_key: false }
        })
    }

    fn of_line(line: &str, whole: &Bytes, shaping: &Shaping) -> Result<Self, String> {
        let not_json = |error: serde_json::Error| {
            let cause = error.to_string().replace(" at line 1 ", " at ");
            format!("it is not JSON ({cause}): put one whole value on each line")
        };
        let value = serde_json::from_str::<&RawValue>(line).map_err(not_json)?.get();
        let echo = whole.slice_ref(value.as_bytes());
        let sent = match (shaping.shape, shaping.names_fields(), value.as_bytes()[0]) {
            (None, false, _)
            | (Some(Shape::Object), false, b'{')
            | (Some(Shape::Array), false, b'[') => Ok(echo.clone()),
            (Some(Shape::Array), _, b'{') if shaping.included.is_empty() => {
                Err("to make an array of it, list its fields in includedFields".into())
            }
            (shape, _, b'{') => {
                let InOrder(fields) = serde_json::from_str(value).map_err(not_json)?;
                return Ok(Self::of_fields(&fields, echo, shape.unwrap_or(Shape::Object), shaping));
            }
            (Some(Shape::Array), false, _) => Err("instanceType asks for an array".into()),
            _ => Err("instanceConfig needs an object on each line".into()),
        };
        Ok(Self { sent, echo, echoes_key: false })
    }

    fn of_row(row: &str, columns: &[String], shaping: &Shaping) -> Result<Self, String> {
        let cells = csv::cells(row)?;
        if cells.len() != columns.len() {
            let (cells, columns) = (cells.len(), columns.len());
            return Err(format!("it has {cells} cells, and the header row has {columns}"));
        }
        if cells.iter().all(csv::Cell::is_missing) {
            return Err("all of its cells are empty".into());
        }
        let names = columns.iter().map(|name| Cow::from(&**name));
        let fields: Fields = names.zip(cells.iter().map(csv::Cell::json)).collect();
        let shape = shaping.shape.unwrap_or(Shape::Array);
        let echo = join(fields.iter(), shape);
        Ok(match shaping.names_fields() {
            true => Self::of_fields(&fields, echo, shape, shaping),
            false => Self { sent: Ok(echo.clone()), echo, echoes_key: false },
        })
    }

    fn of_fields(fields: &Fields, whole: Bytes, shape: Shape, shaping: &Shaping) -> Self {
        let Shaping { key, included, excluded, .. } = shaping;
        let find = |name: &String| {
            let found = fields.iter().rfind(|(own, _)| own == name);
            found.ok_or_else(|| format!("it has no field named {name:?}"))
        };
        let found_key = match key.as_ref().map(find).transpose() {
            Ok(found) => found.map(|(_, value)| Bytes::copy_from_slice(value.as_bytes())),
            Err(why) => return Self { sent: Err(why), echo: whole, echoes_key: false },
        };
        let chosen: Result<Vec<_>, _> = match included.is_empty() {
            true => Ok(fields.iter().collect()),
            false => included.iter().map(find).collect(),
        };
        let is_sent = |(name, _): &&(Cow<str>, _)| !key.iter().chain(excluded).any(|it| it == name);
        let sent = chosen.map(|chosen| join(chosen.into_iter().filter(is_sent), shape));
        Self { sent, echoes_key: found_key.is_some(), echo: found_key.unwrap_or(whole) }
    }

    /// Starts its line of output. The caller adds a value and ends the object.
    pub fn open_line(&self, next_name: &str, out: &mut Vec<u8>) {
        let own_name: &[u8] = if self.echoes_key { b"{\"key\": " } else { b"{\"instance\": " };
        for piece in [own_name, &self.echo, b", \"", next_name.as_bytes(), b"\": "] {
            out.extend_from_slice(piece);
        }
    }
}

fn join<'a>(fields: impl Iterator<Item = &'a (Cow<'a, str>, Cow<'a, str>)>, shape: Shape) -> Bytes {
    let (open, close) = if shape == Shape::Object { (b'{', b'}') } else { (b'[', b']') };
    let mut out = vec![open];
    for (index, (name, value)) in fields.enumerate() {
        out.extend_from_slice(if index > 0 { b", " } else { b"" });
        if shape == Shape::Object {
            serde_json::to_writer(&mut out, name).expect("a vector has room");
            out.extend_from_slice(b": ");
        }
        out.extend_from_slice(value.as_bytes());
    }
    out.push(close);
    out.into()
}

/// An object whose values stay as they were written.
struct InOrder<'a>(Fields<'a>);

impl<'de> Deserialize<'de> for InOrder<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for InOrder<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            self.0.push((name.into(), value.get().into()));
        }
        Ok(self)
    }
}
