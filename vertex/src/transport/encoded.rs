//! Reads protobuf where it lies, without decoding it.

use prost::encoding::{WireType, decode_key, decode_varint};

use super::fields::malformed;
use crate::error::Result;

pub enum Content<'a> {
    Number(u64),
    Fixed(&'a [u8]),
    Bytes(&'a [u8]),
}

impl Content<'_> {
    /// Bytes are blank if they are a message whose fields are.
    pub fn is_blank(&self, depth: u32) -> bool {
        match *self {
            Self::Number(number) => number == 0,
            Self::Fixed(bytes) => bytes.iter().all(|byte| *byte == 0),
            Self::Bytes(inner) => each(inner)
                .all(|field| field.is_ok_and(|(_, it)| depth > 0 && it.is_blank(depth - 1))),
        }
    }
}

/// A message's fields with their numbers, as they are written. Stop at the first error.
pub fn each(mut encoded: &[u8]) -> impl Iterator<Item = Result<(u32, Content<'_>)>> {
    std::iter::from_fn(move || {
        (!encoded.is_empty())
            .then(|| next(&mut encoded).ok_or_else(|| malformed("it is cut short")))
    })
}

/// Each value of a field that holds text or a message.
pub fn all(encoded: &[u8], number: u32) -> impl Iterator<Item = Result<&[u8]>> {
    each(encoded).filter_map(move |field| match field {
        Ok((other, _)) if other != number => None,
        Ok((_, Content::Bytes(bytes))) => Some(Ok(bytes)),
        Ok(_) => Some(Err(malformed("a field has the wrong type"))),
        Err(error) => Some(Err(error)),
    })
}

pub fn last(encoded: &[u8], number: u32) -> Result<Option<&[u8]>> {
    all(encoded, number).try_fold(None, |_, value| value.map(Some))
}

pub fn text(encoded: &[u8], number: u32) -> Result<&str> {
    str::from_utf8(last(encoded, number)?.unwrap_or_default()).map_err(malformed)
}

fn next<'a>(encoded: &mut &'a [u8]) -> Option<(u32, Content<'a>)> {
    let (number, wire_type) = decode_key(encoded).ok()?;
    let content = match wire_type {
        WireType::Varint => Content::Number(decode_varint(encoded).ok()?),
        WireType::ThirtyTwoBit => Content::Fixed(encoded.split_off(..4)?),
        WireType::SixtyFourBit => Content::Fixed(encoded.split_off(..8)?),
        WireType::LengthDelimited => {
            let length = decode_varint(encoded).ok()?.try_into().ok()?;
            Content::Bytes(encoded.split_off(..length)?)
        }
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((number, content))
}
