//! Spots what looks like syntax to a person but is plain text to YAML. Word processors, web pages
//! and input methods leave most of it.

const CURLY_QUOTES: [char; 7] = ['“', '”', '„', '‘', '’', '‚', '＂'];
const LONG_DASHES: [char; 3] = ['–', '—', '−'];
const WIDE_PUNCTUATION: [char; 3] = ['：', '，', '、'];
const INVISIBLE: [char; 6] = ['\u{ad}', '\u{200b}', '\u{200e}', '\u{200f}', '\u{2060}', '\u{feff}'];

const CURLY_QUOTE: &str = "found a curly quote: retype it as \" or '";
const COMMENT: &str = "found a // or /* comment: start comments with #";

/// Names the lookalike in some unquoted text, and its fix.
pub fn find(text: &str) -> Option<String> {
    let is_odd_space = |c: &char| (c.is_whitespace() && !c.is_ascii()) || INVISIBLE.contains(c);
    if let Some(space) = text.chars().find(is_odd_space) {
        let code = u32::from(space);
        return Some(format!(
            "found a non-breaking or invisible space (U+{code:04X}): use an ordinary space or none"
        ));
    }
    let is_prose = || text.chars().any(|c| c.is_alphabetic() && !c.is_ascii());
    let is_comment = (text.starts_with("//") && text.contains(' '))
        || (text.starts_with("/*") && text.contains("*/"));
    let message = if text.starts_with(CURLY_QUOTES) {
        CURLY_QUOTE
    } else if text.starts_with(LONG_DASHES) {
        "found a long dash: retype it as - or --"
    } else if text.contains(WIDE_PUNCTUATION) && !is_prose() {
        "found a full-width colon or comma: retype it as : or ,"
    } else if is_comment {
        COMMENT
    } else {
        return None;
    };
    Some(message.into())
}

/// Like [`find`], for a whole line that did not parse.
pub fn find_in_line(line: &str) -> Option<String> {
    if line.starts_with("```") {
        return Some("found a Markdown code fence: remove this line and its partner".into());
    }
    let code = line.split('#').next().unwrap_or_default();
    find(code.trim_ascii_start())
        .or_else(|| code.contains(CURLY_QUOTES).then(|| CURLY_QUOTE.into()))
        .or_else(|| (code.contains(" //") || code.contains(" /*")).then(|| COMMENT.into()))
}
