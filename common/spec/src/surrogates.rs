//! Carries JSON's surrogate pairs (`\ud83d\ude00`) past the YAML parser, which refuses them.
//!
//! A pair is an escape only between double quotes, and only the parser knows where those are. So
//! each pair's backslashes are masked before parsing, and settled afterwards.

/// Stands for a backslash. YAML forbids this character in a file.
pub const MARK: char = '\u{ffff}';

pub fn mask(text: &str) -> String {
    rewrite(text, '\\', |_, pair| pair.replace('\\', &MARK.to_string()))
}

pub fn unmask(scalar: &str, is_double_quoted: bool) -> String {
    match is_double_quoted {
        true => rewrite(scalar, MARK, |character, _| character.into()),
        false => scalar.replace(MARK, "\\"),
    }
}

/// Replaces each pair whose halves start with `escape`, given its character and its spelling.
fn rewrite(text: &str, escape: char, replace: impl Fn(char, &str) -> String) -> String {
    let mut rewritten = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find(escape) {
        rewritten.push_str(&rest[..at]);
        rest = &rest[at..];
        if let Some((character, after)) = leading_pair(rest, escape) {
            rewritten.push_str(&replace(character, &rest[..rest.len() - after.len()]));
            rest = after;
        } else {
            let skipped = if rest.starts_with(r"\\") { 2 } else { escape.len_utf8() };
            rewritten.push_str(&rest[..skipped]);
            rest = &rest[skipped..];
        }
    }
    rewritten + rest
}

fn leading_pair(text: &str, escape: char) -> Option<(char, &str)> {
    let (high, rest) = leading_unit(text, escape)?;
    let (low, rest) = leading_unit(rest, escape)?;
    let character = char::decode_utf16([high, low]).next()?.ok()?;
    (character.len_utf16() == 2).then_some((character, rest))
}

fn leading_unit(text: &str, escape: char) -> Option<(u16, &str)> {
    let (digits, rest) = text.strip_prefix(escape)?.strip_prefix('u')?.split_at_checked(4)?;
    Some((u16::from_str_radix(digits, 16).ok()?, rest))
}
