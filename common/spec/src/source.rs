//! Turns a file's bytes into text.

use berth_model::limits::MAX_SPEC_FILE_BYTES;

use crate::problems::Problem;
use crate::surrogates;

/// The text, without a byte-order mark and with `\n` ending each line.
pub fn decode(bytes: &[u8]) -> Result<String, Problem> {
    const SAVE: &str = "save the file as UTF-8 plain text";
    if bytes.len() > MAX_SPEC_FILE_BYTES {
        let limit = MAX_SPEC_FILE_BYTES >> 20;
        return Err(Problem::new(1, format!("a spec file can hold {limit} MiB: split this one")));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        Problem::new(line_after(&bytes[..error.valid_up_to()]), format!("not UTF-8: {SAVE}"))
    })?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    // Joining files leaves each one's mark at the start of a line.
    let text = text.replace("\n\u{feff}", "\n");
    let is_forbidden = |c| (c < ' ' && c != '\n' && c != '\t') || c == surrogates::MARK;
    match text.match_indices(is_forbidden).next() {
        Some((at, found)) => Err(Problem::new(
            line_after(&text.as_bytes()[..at]),
            format!("found the control character {found:?}: remove it, and {SAVE}"),
        )),
        None => Ok(text),
    }
}

fn line_after(bytes: &[u8]) -> usize {
    1 + bytes.iter().filter(|byte| **byte == b'\n').count()
}
