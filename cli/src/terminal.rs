//! Printing. Everything passes through here, so that no model's output can steer the terminal.

use std::io::{ErrorKind, Write};

/// Shows control characters as escapes, apart from newline and tab.
fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' && c != '\t' {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// A result, on standard output.
pub fn print(text: &str) {
    write_out(&inert(text));
}

pub fn print_json(value: &impl serde::Serialize) {
    let json = serde_json::to_string_pretty(value).expect("API types are plain data");
    // JSON escapes only the first 32 controls by itself.
    let escaped = json.chars().map(|c| match c {
        '\u{7f}'..='\u{9f}' => format!("\\u{:04x}", c as u32),
        other => other.into(),
    });
    write_out(&escaped.collect::<String>());
}

/// Replaces the whole screen.
pub fn redraw(text: &str) {
    write_out(&format!("\x1b[H{}\x1b[J", inert(text).replace('\n', "\x1b[K\n")));
}

/// Progress or trouble, on standard error.
pub fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", inert(text));
}

/// A reader that has had enough, such as `head`, is no error.
fn write_out(text: &str) {
    if let Err(error) = writeln!(std::io::stdout(), "{text}")
        && error.kind() != ErrorKind::BrokenPipe
        && error.raw_os_error() != Some(nix::libc::EIO)
    {
        note(&format!("error: cannot write the output: {error}"));
        std::process::exit(1);
    }
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let lines = rows.iter().map(|row| {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

pub fn percent(reading: Option<f64>) -> String {
    reading.map_or("-".into(), |percent| format!("{percent:.0}%"))
}

/// How the API spells a state, as words: `rolledBack` becomes `rolled back`.
pub fn word(state: impl std::fmt::Debug) -> String {
    let spaced = format!("{state:?}").chars().fold(String::new(), |mut text, c| {
        text.extend(c.is_uppercase().then_some(' '));
        text + &c.to_lowercase().to_string()
    });
    spaced.trim_start().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_shown_and_not_obeyed() {
        assert_eq!(inert("a\x1b]0;x\x07\r\u{9b}é\tb\n"), "a\\u{1b}]0;x\\u{7}\\r\\u{9b}é\tb\n");
    }
}
