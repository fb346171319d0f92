use berth_model::batch::{Shape, Shaping};
use bytes::Bytes;
use proptest::prelude::*;

use super::{assert_has, seeded};
use crate::instances::Instance;
use crate::records::{Position, Record};

fn shaping(shape: Option<Shape>, key: &str, included: &str, excluded: &str) -> Shaping {
    let names = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
    Shaping { shape, key: names(key).pop(), included: names(included), excluded: names(excluded) }
}

/// What is sent or why nothing is, and how its line of output starts.
fn made(text: &[u8], is_csv: bool, shaping: &Shaping) -> (String, String) {
    let (at, text) = (Position { offset: 0, line: 1 }, Bytes::copy_from_slice(text));
    let columns = ["id", "a", "b"].map(String::from);
    let columns = is_csv.then_some(&columns[..]);
    let instance = Instance::of(&Record { at, text, is_cut: false }, columns, shaping);
    let mut line = Vec::new();
    instance.open_line("p", &mut line);
    let sent = instance.sent.map(|sent| String::from_utf8(sent.into()).unwrap());
    (sent.unwrap_or_else(|why| why), String::from_utf8(line).unwrap())
}

#[test]
fn fields_are_chosen_and_their_values_stay_as_written() {
    const LINE: &str = r#"{"id": "k", "b": 12345678901234567890123, "a": [1.0]}"#;
    let (whole, keyed) = (format!(r#"{{"instance": {LINE}, "p": "#), r#"{"key": "k", "p": "#);
    for (shaping, sent, output) in [
        (Shaping::default(), LINE, &*whole),
        (shaping(None, "id", "", ""), r#"{"b": 12345678901234567890123, "a": [1.0]}"#, keyed),
        (shaping(None, "", "", "b c"), r#"{"id": "k", "a": [1.0]}"#, &whole),
        (shaping(Some(Shape::Array), "id", "a b", ""), "[[1.0], 12345678901234567890123]", keyed),
        (shaping(None, "id", "c", ""), "it has no field named \"c\"", keyed),
    ] {
        assert_eq!(made(LINE.as_bytes(), false, &shaping), (sent.into(), output.into()));
    }
    assert_has(&made(b"[1]", false, &shaping(None, "id", "", "")).0, "needs an object");
    assert_has(&made(b"{}", false, &shaping(Some(Shape::Array), "", "", "")).0, "includedFields");
}

#[test]
fn a_cell_is_a_number_only_without_quotes() {
    for (row, sent) in [
        (&br#""1",1, -2.50"#[..], r#"["1", 1, -2.50]"#),
        (b"-.50,5.e3, ", "[-0.50, 5.0e3, null]"),
        (b"007,+4930123,001234567890123456789", r#"["007", "+4930123", "001234567890123456789"]"#),
        (b"123456789012345678901,1e5,12e345", r#"[123456789012345678901, 1e5, "12e345"]"#),
        (b" a ,.,-", r#"[" a ", ".", "-"]"#),
        (br#"nan, "a ""b""" ,"""#, r#"["nan", "a \"b\"", ""]"#),
        (b",,", "all of its cells are empty"),
        (b"1,2", "it has 2 cells, and the header row has 3"),
        (b"1,2,caf\xe9", "it is not UTF-8 text: save the file as UTF-8"),
    ] {
        assert_eq!(made(row, true, &Shaping::default()).0, sent);
    }
    let object = shaping(Some(Shape::Object), "", "b id", "");
    assert_eq!(made(b"1,2,3", true, &object).0, r#"{"b": 3, "id": 1}"#);
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn whatever_a_record_holds_its_output_is_one_line_of_json(
        pieces in prop::collection::vec(
            prop::sample::select(vec![
                &b"{"[..], b"}", b"\"id\":1", b"\"a\":[]", b",", b"\"", b"\\", b"1", b"\xff", b"\t",
            ]),
            1..8,
        ),
        is_csv: bool,
        key in "(id)?",
    ) {
        let (_, line) = made(&pieces.concat(), is_csv, &shaping(None, &key, "", ""));
        let line = line + "0}";
        prop_assert!(line.parse::<serde_json::Value>().is_ok() && !line.contains('\n'), "{}", line);
    }
}
