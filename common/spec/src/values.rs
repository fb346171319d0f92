//! Reads single values. Each error says how to write the value instead.

use std::num::IntErrorKind;
use std::str::FromStr;
use std::time::Duration;

use berth_model::ids::ParseError;
use berth_model::spec::Spread;
use berth_model::units::parse_duration;

use crate::problems::excerpt;
use crate::tree::{Node, Value};

/// Its errors never show the node, which may hold a secret.
pub fn text(node: &Node) -> Result<&str, String> {
    match &node.value {
        Value::Text { text, .. } => Ok(text),
        Value::Blank => Err("has no value: write one, or remove the key".into()),
        Value::List(_) | Value::Map(_) => Err("takes one value, not a list or a mapping".into()),
    }
}

/// An argument, or a variable's value.
pub fn word(node: &Node) -> Result<String, &'static str> {
    match &node.value {
        Value::Text { text, .. } => Ok(text.to_string()),
        Value::Blank => {
            Err("a value is missing: write \"\" for an empty one, quote one that has # or a \
                             comma, and put a space after each colon")
        }
        Value::List(_) | Value::Map(_) => {
            Err("expected text: quote a value that has brackets, braces or a colon")
        }
    }
}

pub fn list(node: &Node) -> Result<&[Node], String> {
    const SHELL: &str = "to use a shell, write command: [sh, -c, \"...\"]";
    match &node.value {
        Value::List(items) => Ok(items),
        Value::Blank => Ok(&[]),
        Value::Map(_) => Err("write a list, like [python3, serve.py]".into()),
        Value::Text { text, .. } => {
            let is_simple = |c: char| c.is_ascii_alphanumeric() || " -_./".contains(c);
            let is_splittable =
                text.len() <= 120 && text.replace("$(PORT)", "").chars().all(is_simple);
            let words = if is_splittable { text } else { "python3 serve.py" };
            let words = words.split_whitespace().collect::<Vec<_>>().join(", ");
            Err(format!("write a list instead of one string, like [{words}]; {SHELL}"))
        }
    }
}

pub fn parsed<T: FromStr<Err = ParseError>>(node: &Node) -> Result<T, String> {
    parsed_by(str::parse, node)
}

pub fn duration(node: &Node) -> Result<Duration, String> {
    parsed_by(parse_duration, node)
}

fn parsed_by<T>(parse: fn(&str) -> Result<T, ParseError>, node: &Node) -> Result<T, String> {
    let text = text(node)?;
    // The model's parsers quote their input whole.
    parse(text).map_err(|error| error.0.replace(&format!("{text:?}"), &excerpt(text)))
}

pub fn count(node: &Node) -> Result<u32, String> {
    whole_number(text(node)?)
}

/// `gpu: 2`, the short form of `gpu: {count: 2}`.
pub fn gpu_count(node: &Node) -> Result<u32, String> {
    count(node).map_err(|_| "write a count (1), {type: l4, count: 1} or {mig: 1g.10gb}".into())
}

pub fn percent(node: &Node) -> Result<u32, String> {
    let text = text(node)?.trim();
    match text.parse::<f64>() {
        Ok(ratio) if text.contains('.') && (0.01..=1.0).contains(&ratio) => {
            let percent = (ratio * 100.0).round();
            Err(format!("targets are whole percentages: for {percent}%, write {percent}"))
        }
        _ => whole_number(text.strip_suffix('%').unwrap_or(text)),
    }
}

fn whole_number(text: &str) -> Result<u32, String> {
    let digits = text.trim();
    // Programs that write JSON often give whole numbers as 2.0.
    digits.strip_suffix(".0").unwrap_or(digits).parse::<u32>().map_err(|error| match error.kind() {
        IntErrorKind::PosOverflow => format!("{} is too large: lower it", excerpt(text)),
        _ => format!("{} is not a positive whole number: write digits only", excerpt(text)),
    })
}

pub fn spread(node: &Node) -> Result<Spread, String> {
    let text = text(node)?;
    match text.to_ascii_lowercase().as_str() {
        "zones" => Ok(Spread::Zones),
        "strict" => Ok(Spread::Strict),
        "none" => Ok(Spread::None),
        _ => Err(format!("{} is not a choice: write zones, strict or none", excerpt(text))),
    }
}
