//! What is wrong with a file, in a form that is safe to print.

use std::fmt;

const MAX_PROBLEMS: usize = 20;
const MAX_MESSAGE_CHARS: usize = 300;
const MAX_EXCERPT_CHARS: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Counted from 1.
    pub line: usize,
    /// One line, with the likely fix.
    pub message: String,
}

impl Problem {
    pub(crate) fn new(line: usize, message: impl AsRef<str>) -> Self {
        Self { line, message: printable(&shorten(message.as_ref(), MAX_MESSAGE_CHARS)) }
    }
}

/// Why a file was refused, in line order. Never empty.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Problems(Vec<Problem>);

impl Problems {
    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter()
    }

    /// One `FILE:LINE: message` to a line, with no final newline.
    pub fn in_file(&self, file: &str) -> String {
        self.after(&format!("{}:", printable(file)))
    }

    fn after(&self, prefix: &str) -> String {
        let lines =
            self.iter().map(|Problem { line, message }| format!("{prefix}{line}: {message}"));
        lines.collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn none() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.len() > MAX_PROBLEMS
    }

    pub(crate) fn add(&mut self, problem: Problem) {
        // An anchored value is read once for each of its aliases.
        if !self.is_full() && !self.0.contains(&problem) {
            self.0.push(problem);
        }
    }

    /// Gives what was read only if nothing was wrong along the way.
    pub(crate) fn or_ok<T>(mut self, outcome: Result<T, Problem>) -> Result<T, Self> {
        match outcome {
            Ok(value) if self.0.is_empty() => return Ok(value),
            Ok(_) => {}
            Err(problem) => self.add(problem),
        }
        self.0.sort_by_key(|problem| problem.line);
        if let Some(extra) = self.0.get_mut(MAX_PROBLEMS) {
            extra.message = "there are more problems: fix those above first".into();
        }
        Err(self)
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.after("line "))
    }
}

/// The start of something that the user wrote, in quotes.
pub(crate) fn excerpt(text: &str) -> String {
    format!("{:?}", shorten(text, MAX_EXCERPT_CHARS))
}

/// The start of a key. It stops at `=` or `:`, since a mistyped variable has its value there.
pub(crate) fn key_excerpt(key: &str) -> String {
    let shown = key.chars().position(|c| c == '=' || c == ':').map_or(usize::MAX, |at| at + 1);
    shorten(key, shown.min(MAX_EXCERPT_CHARS))
}

fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

fn printable(text: &str) -> String {
    const ESCAPED_FOR_RUST_ONLY: [char; 3] = ['"', '\'', '\\'];
    let show = |c: char| match ESCAPED_FOR_RUST_ONLY.contains(&c) {
        true => c.to_string(),
        false => c.escape_debug().to_string(),
    };
    text.chars().map(show).collect()
}
