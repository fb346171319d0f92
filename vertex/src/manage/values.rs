//! Counts, times, ids and descriptions, as Vertex AI writes them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use berth_model::edit::{About, Annex};
use berth_model::ids::Name;
use berth_model::units::Timestamp;

use crate::error::{Error, Result};
use crate::{pb, schema};

const MAX_DISPLAY_NAME_CHARS: usize = 128;
const MAX_DESCRIPTION_BYTES: usize = 16 << 10;
const MAX_LABELS: usize = 64;
const MAX_LABEL_CHARS: usize = 64;
/// Room for the longest command, with its quoting.
const MAX_ANNEX_BYTES: usize = 128 << 10;

pub fn require(holds: bool, field: impl Display, message: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(field, message)) }
}

/// Clients leave out a 0, so it means that none was given.
pub fn count(field: &str, value: i32) -> Result<Option<u32>> {
    let count = u32::try_from(value).map_err(|_| Error::invalid(field, "cannot be negative"))?;
    Ok(Some(count).filter(|count| *count > 0))
}

pub fn stated(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

pub fn duration(
    field: &str,
    span: Option<pb::Duration>,
    seconds: RangeInclusive<u64>,
) -> Result<Option<Duration>> {
    let Some(span) = span.filter(|span| *span != pb::Duration::default()) else { return Ok(None) };
    let (least, most) = seconds.into_inner();
    let allowed = Duration::from_secs(least)..=Duration::from_secs(most);
    match Duration::try_from(span) {
        Ok(span) if allowed.contains(&span) => Ok(Some(span)),
        _ => Err(Error::invalid(field, format!("must be from {least}s to {most}s"))),
    }
}

pub fn show_duration(span: Option<Duration>) -> Option<pb::Duration> {
    span?.try_into().ok()
}

pub fn show_time(time: Timestamp) -> Option<pb::Timestamp> {
    Some((std::time::UNIX_EPOCH + Duration::from_millis(time.0)).into())
}

/// Like Google's, it has 19 digits and fits an int64.
pub fn random_id() -> Name {
    fastrand::i64(10_i64.pow(18)..).to_string().parse().expect("digits make a name")
}

pub fn is_digits(text: &str, lengths: RangeInclusive<usize>) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(|b| b.is_ascii_digit())
}

/// A letter, and then letters, digits and `marks`, all in lower case.
pub fn is_word(text: &str, marks: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || marks.contains(c))
}

pub fn check_display_name(text: &str) -> Result<()> {
    let holds = (1..=MAX_DISPLAY_NAME_CHARS).contains(&text.chars().count());
    require(
        holds,
        "displayName",
        format_args!("must have 1 to {MAX_DISPLAY_NAME_CHARS} characters"),
    )
}

pub fn check_description(field: &str, text: &str) -> Result<()> {
    let holds = text.len() <= MAX_DESCRIPTION_BYTES;
    require(holds, field, format_args!("can hold {} KiB", MAX_DESCRIPTION_BYTES >> 10))
}

pub fn check_labels(field: &str, labels: &BTreeMap<String, String>) -> Result<()> {
    require(labels.len() <= MAX_LABELS, field, format_args!("can hold {MAX_LABELS} labels"))?;
    let is_sound =
        |text: &str| text.chars().count() <= MAX_LABEL_CHARS && !text.contains(char::is_control);
    require(
        labels.iter().all(|(key, value)| !key.is_empty() && is_sound(key) && is_sound(value)),
        field,
        format_args!(
            "a key has 1 to {MAX_LABEL_CHARS} printable characters, and a value up to that"
        ),
    )
}

pub fn check_about(about: &About) -> Result<()> {
    check_display_name(&about.display_name)?;
    check_description("description", &about.description)?;
    check_labels("labels", &about.labels)
}

pub fn annex<M: prost::Name>(field: &str, message: &M) -> Result<Annex> {
    let json = schema::to_json(message).map_err(|error| Error::invalid(field, error))?;
    let fits = json.to_string().len() <= MAX_ANNEX_BYTES;
    require(fits, field, format_args!("can hold {} KiB as JSON", MAX_ANNEX_BYTES >> 10))?;
    Ok(json)
}

pub fn from_annex<M: prost::Name + Default>(annex: &Annex) -> Result<M> {
    schema::from_json(annex).map_err(|error| {
        Error::new(crate::error::Code::Internal, format!("a stored record is unreadable: {error}"))
    })
}

/// The paths of an `updateMask`.
pub fn mask(mask: Option<&pb::FieldMask>) -> Result<impl Iterator<Item = &str>> {
    let paths = mask.map_or(&[][..], |mask| &mask.paths);
    require(!paths.is_empty(), "updateMask", "name the fields that are to change")?;
    Ok(paths.iter().map(String::as_str))
}

pub fn cannot_change(path: &str, those_that_can: &str) -> Error {
    Error::invalid("updateMask", format!("{path:?} cannot be changed; {those_that_can} can"))
}
