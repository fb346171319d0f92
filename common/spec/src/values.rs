//! Reads single values. Each error says how to write the value instead.

use std::num::IntErrorKind;
use std::str::FromStr;
use std::time::Duration;

use berth_model::hardware::Share;
use berth_model::ids::{Name, ParseError};
use berth_model::spec::{Cold, Spread};
use berth_model::units::{Amount, parse_duration};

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

/// A list whose items are not words of a command.
pub fn list_like<'a>(example: &str, node: &'a Node) -> Result<&'a [Node], String> {
    list(node).map_err(|_| format!("write a list, like [{example}]"))
}

pub fn string(node: &Node) -> Result<String, String> {
    text(node).map(Into::into)
}

/// Without the slash that may end a folder's name.
pub fn path(node: &Node) -> Result<String, String> {
    let text = text(node)?;
    Ok(text.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(text).into())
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
    count(node).map_err(|_| {
        "write a count (1), {type: l4, count: 1}, {mig: 1g.10gb} or {share: 0.25}".into()
    })
}

/// `0.25` or `25%`.
pub fn share(node: &Node) -> Result<Share, String> {
    let text = text(node)?.trim();
    let (number, scale) = text.strip_suffix('%').map_or((text, 1000.0), |number| (number, 10.0));
    let thousandths = number.trim().parse::<f64>().map_or(f64::NAN, |number| number * scale);
    if !(1.0..=1000.0).contains(&thousandths) {
        Err(format!("{} is not from 0.001 to 1: write it like 0.25 or 25%", excerpt(text)))
    } else if (thousandths - thousandths.round()).abs() > 1e-6 {
        Err(format!("shares are booked in thousandths: write {}", Share(thousandths as u32)))
    } else {
        Ok(Share(thousandths.round() as u32))
    }
}

pub fn port(node: &Node) -> Result<u16, String> {
    let port = count(node).ok().and_then(|number| number.try_into().ok());
    port.ok_or_else(|| "write one number from 1 to 65535".into())
}

pub fn switch(node: &Node) -> Result<bool, String> {
    let text = text(node)?;
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(format!("{} is not a choice: write true or false", excerpt(text))),
    }
}

/// `{secret: NAME}`. Its errors never show the node, which may be the secret's value.
pub fn secret(node: &Node) -> Result<Name, String> {
    let name = node.entry("secret").filter(|_| node.entries().len() == 1);
    name.and_then(|entry| parsed(&entry.node).ok())
        .ok_or_else(|| "write {secret: NAME}, with the name given to `berth secret set`".into())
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

pub fn amount(node: &Node) -> Result<Amount, String> {
    decimal(text(node)?, 1.0)
}

/// `0.75` or `75%`.
pub fn fraction(node: &Node) -> Result<Amount, String> {
    let text = text(node)?.trim();
    text.strip_suffix('%').map_or_else(|| decimal(text, 1.0), |number| decimal(number, 0.01))
}

/// Without the sign, 0.01 could mean 1% or 0.01%.
pub fn marked_percent(node: &Node) -> Result<Amount, String> {
    decimal(text(node)?.trim().strip_suffix('%').ok_or("needs its sign: write it like 1%")?, 1.0)
}

fn decimal(text: &str, scale: f64) -> Result<Amount, String> {
    let number = text.trim().parse::<f64>().map_or(f64::NAN, |number| number * scale);
    if !(0.0..=1e12).contains(&number) {
        Err(format!("{} is not a number from 0 to 10^12, like 600 or 0.75", excerpt(text)))
    } else if (Amount::of(number).as_f64() - number).abs() > 1e-6_f64.max(number * 1e-15) {
        Err("can have three decimal places".into())
    } else {
        Ok(Amount::of(number))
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

pub fn cold(node: &Node) -> Result<Cold, String> {
    let text = text(node)?;
    match text.to_ascii_lowercase().as_str() {
        "hold" => Ok(Cold::Hold),
        "reject" => Ok(Cold::Reject),
        _ => Err(format!("{} is not a choice: write hold or reject", excerpt(text))),
    }
}
