use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::{CONTAINER, FULL, read};
use crate::parse;

const FRAGMENTS: &[&str] = &[
    "\n",
    "\n  ",
    "\t",
    " ",
    ": ",
    ":",
    "- ",
    "? ",
    ",",
    "[",
    "]",
    "{",
    "}",
    "\"",
    "'",
    "#",
    "|",
    ">",
    "&a ",
    "*a",
    "<<: ",
    "!",
    "%",
    "\n---\n",
    "\n...\n",
    "\\",
    "\\ud83d",
    "\\ude00",
    "\\e",
    "é",
    "\u{a0}",
    "\u{feff}",
    "\u{202e}",
    "\u{9b}",
    "null",
    "0",
    "99999999999999999999",
    "name",
    "gpu",
];

fn assert_valid_or_explained(bytes: &[u8]) {
    match parse(bytes) {
        Ok(specs) => {
            assert!(!specs.is_empty() && specs.iter().all(|spec| spec.violations().is_empty()))
        }
        Err(problems) => {
            let lines = 1..=bytes.split(|byte| b"\r\n".contains(byte)).count();
            assert!(problems.iter().next().is_some());
            for problem in problems.iter() {
                assert!(lines.contains(&problem.line), "{problem:?}");
                assert!(!problem.message.contains(|c: char| c.is_control() || c == '\u{202e}'));
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_are_read_or_explained(bytes in vec(any::<u8>(), 0..40)) {
        assert_valid_or_explained(&bytes);
    }

    #[test]
    fn any_punctuation_is_read_or_explained(fragments in vec(select(FRAGMENTS), 0..20)) {
        assert_valid_or_explained(fragments.concat().as_bytes());
    }

    #[test]
    fn a_damaged_spec_is_read_or_explained(
        spec in select(&[FULL, CONTAINER][..]),
        edits in vec((any::<Index>(), 0..4usize, select(FRAGMENTS)), 1..4),
    ) {
        let mut bytes = spec.as_bytes().to_vec();
        for (place, removed, fragment) in edits {
            let at = place.index(bytes.len() - removed);
            bytes.splice(at..at + removed, fragment.bytes());
        }
        assert_valid_or_explained(&bytes);
    }

    #[test]
    fn any_argument_survives_json_escapes(argument in "[^\0]{0,20}") {
        let escape = |unit| format!("\\u{unit:04x}");
        let escaped: String = argument.encode_utf16().map(escape).collect();
        let specs = read(&format!(r#"{{"name": "a", "command": ["x", "{escaped}"]}}"#));
        prop_assert_eq!(&specs[0].template.model.command[1], &argument);
    }
}
