//! What is checked of a request's fields, however it came.

use prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};

use super::encoded::{Content, each};
use crate::error::{Code, Error, Result};
use crate::schema::mark;

/// Deeper than any refused message that a client leaves empty.
const BLANK_DEPTH: u32 = 4;
/// Of a management request's free-form value. Decoded, it can take a thousand times as much.
pub const VALUE_BYTES: usize = 64 << 10;

/// A management request, with its masks in snake_case.
pub fn read(descriptor: MessageDescriptor, encoded: &[u8]) -> Result<DynamicMessage> {
    check(&descriptor, encoded, VALUE_BYTES)?;
    let mut request = DynamicMessage::decode(descriptor, encoded).map_err(malformed)?;
    let masks = request.fields_mut().filter(|(field, _)| is_mask(field));
    for mask in masks.filter_map(|(_, value)| value.as_message_mut()) {
        let paths = mask.get_field_by_name_mut("paths").and_then(Value::as_list_mut);
        for path in paths.into_iter().flatten().filter_map(Value::as_string_mut) {
            *path = snake_case(path);
        }
    }
    Ok(request)
}

pub fn typed<M: Message + Default>(request: &DynamicMessage) -> Result<M> {
    request.transcode_to().map_err(malformed)
}

/// Refuses what decoding would drop: unknown fields and enum values, and refused fields.
pub fn check(descriptor: &MessageDescriptor, encoded: &[u8], value_bytes: usize) -> Result<()> {
    for field in each(encoded) {
        let (number, content) = field?;
        let field = descriptor.get_field(number).ok_or_else(|| {
            let message = format!("berth knows no field of {} with this number", descriptor.name());
            Error::invalid(number, message)
        })?;
        let checked = match (field.kind(), &content) {
            (Kind::Message(inner), Content::Bytes(bytes)) if inner.name() == "Value" => {
                require_small(bytes.len(), value_bytes)
            }
            // They hold the caller's own data.
            (Kind::Message(inner), _) if inner.package_name() == "google.protobuf" => Ok(()),
            (Kind::Message(inner), Content::Bytes(bytes)) => check(&inner, bytes, value_bytes),
            (Kind::Enum(values), &Content::Number(n)) if values.get_value(n as i32).is_none() => {
                Err(bad(format!("berth knows no {} numbered {}", values.name(), n as i32)))
            }
            _ => refusal(&field).filter(|_| !content.is_blank(BLANK_DEPTH)).map_or(Ok(()), Err),
        };
        checked.map_err(|error| error.at(field.json_name()))?;
    }
    Ok(())
}

pub fn require_small(bytes: usize, most: usize) -> Result<()> {
    if bytes <= most { Ok(()) } else { Err(bad(format!("can hold {} KiB", most >> 10))) }
}

/// What to say if the field has a value.
pub fn refusal(field: &FieldDescriptor) -> Option<Error> {
    Some(bad(format!("not supported: {}", mark(field, "refused")?.as_str()?)))
}

pub fn is_mask(field: &FieldDescriptor) -> bool {
    field.kind().as_message().is_some_and(|it| it.full_name() == "google.protobuf.FieldMask")
}

/// The caller adds the field.
pub fn bad(message: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidArgument, message)
}

pub fn malformed(cause: impl std::fmt::Display) -> Error {
    bad(format!("the message is not valid protobuf: {cause}"))
}

fn snake_case(path: &str) -> String {
    let mut snake = String::new();
    for letter in path.trim().chars() {
        snake.extend(letter.is_ascii_uppercase().then_some('_'));
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}
