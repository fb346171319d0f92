//! What each of the driver's XID errors calls for.

use std::str::FromStr;

use berth_model::ids::ParseError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Ignore,
    /// An application's error, or one contained to it. The card is sound.
    Restart,
    Reset,
    Hardware,
}

/// An operator's exception to the table, written like `13=ignore`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct XidRule {
    code: u64,
    class: Class,
}

impl FromStr for XidRule {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let rule = text.split_once('=').and_then(|(code, class)| {
            let class = match class {
                "ignore" => Class::Ignore,
                "restart" => Class::Restart,
                "reset" => Class::Reset,
                "hardware" => Class::Hardware,
                _ => return None,
            };
            Some(Self { code: code.parse().ok()?, class })
        });
        let form = "write it like 13=ignore; the classes are ignore, restart, reset and hardware";
        rule.ok_or_else(|| ParseError(form.into()))
    }
}

/// The card's firmware has stopped answering, so each call to it waits for a long timeout.
pub fn stalls_calls(code: u64) -> bool {
    matches!(code, 119 | 120)
}

/// By the immediate action in NVIDIA's XID catalogue. Of two rules for a code, the later wins.
pub fn classify(code: u64, rules: &[XidRule]) -> Class {
    let usual = match code {
        8 | 11 | 13 | 25 | 31 | 32 | 68 | 69 | 94 => Class::Restart,
        46 | 62 | 64 | 79 | 95 | 109 | 110 | 119 | 120 | 136 | 140 | 143 | 155 | 156 | 158 => {
            Class::Reset
        }
        48 | 74 | 144..=150 => Class::Hardware,
        // Including 154, which announces the advice that every survey reads.
        _ => Class::Ignore,
    };
    rules.iter().rfind(|rule| rule.code == code).map_or(usual, |rule| rule.class)
}
