//! Explains the YAML parser's errors in terms of their likely cause.

use saphyr_parser::{Marker, ScanError};

use crate::lookalikes;
use crate::problems::Problem;

pub const TOO_DEEP: &str = "nested too deeply for a spec: check brackets and indentation";
pub const MISALIGNED: &str =
    "this line does not fit its neighbours: line it up with them, as `key: value` or `- item`";

/// Words from the parser's messages, and what to say instead. The first match wins.
const EXPLANATIONS: [(&[&str], &str); 13] = [
    (&["recursion limit"], TOO_DEEP),
    (&["block mapping", "block collection"], MISALIGNED),
    (
        &["unknown anchor"],
        "this alias has no anchor earlier in its document: add one, or quote a leading *",
    ),
    (&["escape code"], "a \\u escape is half a character: write the character itself"),
    (&["escape", "hexadecimal"], "unknown \\ escape: double the backslash, or use single quotes"),
    (&["trailing content"], "text follows a closing quote: add a comma, or quote the whole value"),
    (&["quoted scalar"], "a quote is left open: close it, or indent its next line"),
    (
        &["flow sequence", "flow mapping", "illegal placement"],
        "expected a comma or a closing bracket: add it, or quote values that contain [ ] { } or ,",
    ),
    (
        &["invalid indentation"],
        "a [ or { is open: close it above, or indent this line further than its key",
    ),
    (
        &["mapping values"],
        "unexpected colon: line this key up with its neighbours, check the colon on the line \
         above, or quote a value that contains \": \"",
    ),
    (&["simple key"], "expected `key: value` here or just above: check the colon and its space"),
    (
        &["<document start>"],
        "unexpected text after a spec: check brackets and indentation, and put --- between specs",
    ),
    (
        &["unexpected character", "cannot start with"],
        "unquoted text cannot be a lone -, or start with %, @ or `: quote it or remove it",
    ),
];

/// The parser puts the end of the file on a line of its own, which an editor cannot show.
pub fn line_of(marker: &Marker, lines: &[&str]) -> usize {
    marker.line().min(lines.len()).max(1)
}

pub fn explain(error: &ScanError, lines: &[&str]) -> Problem {
    let line = line_of(error.marker(), lines);
    let info = error.info();
    tab_indent(lines, line, info)
        .or_else(|| lookalike_near(lines, line))
        .unwrap_or_else(|| Problem::new(line, reword(info)))
}

/// The parser can blame a tab on a value some lines before it, or trip on it without naming it.
fn tab_indent(lines: &[&str], line: usize, info: &str) -> Option<Problem> {
    let has_tab =
        |text: &str| text.trim_start_matches(' ').starts_with('\t') && !text.trim().is_empty();
    let at = line + lines.iter().skip(line - 1).position(|text| has_tab(text))?;
    let is_json = lines.first()?.starts_with(['{', '[']);
    let is_to_blame = info.contains("tab") || (at == line && !is_json);
    is_to_blame.then(|| Problem::new(at, "YAML cannot be indented with tabs: use spaces"))
}

/// The parser often notices a slip one line late.
fn lookalike_near(lines: &[&str], line: usize) -> Option<Problem> {
    let mut nearby = lines.iter().zip(1..).take(line).skip(line.saturating_sub(2));
    nearby.find_map(|(text, at)| Some(Problem::new(at, lookalikes::find_in_line(text)?)))
}

fn reword(info: &str) -> String {
    match EXPLANATIONS.iter().find(|(signs, _)| signs.iter().any(|sign| info.contains(sign))) {
        Some((_, explanation)) => (*explanation).into(),
        None => format!("not valid YAML or JSON ({info}): quote values that contain punctuation"),
    }
}
