use berth_model::limits::{MAX_SPEC_FILE_BYTES, MAX_SPECS_PER_FILE};

use super::{SMALLEST, assert_refused_after, read, refusal};

#[track_caller]
fn assert_each_is_refused(cases: &[(&str, &str)]) {
    assert_refused_after(SMALLEST, cases);
}

#[test]
fn unknown_keys_get_the_likely_fix() {
    assert_each_is_refused(&[
        ("helth: /h", "did you mean health?"),
        ("resources:\n  mem: 4Gi", "did you mean memory?"),
        ("concurrency_limit: 2", "write it as concurrencyLimit"),
        ("scaling: {Min: 2}", "write it as min"),
        ("memory: 4Gi", "memory belongs under resources"),
        ("scaling:\n  spread: none", "spread belongs at the top level"),
        ("replicas: 2", "scaling: {min: 2"),
        ("scaling.min: 2", "nest keys"),
        ("scaling: {min:2}", "a space after the colon"),
        ("folder: /tmp", "the keys here are name, image"),
    ]);
}

#[test]
fn unreadable_values_say_how_to_write_them() {
    assert_each_is_refused(&[
        ("resources: {memory: 4}", "resources.memory: 4 needs a unit"),
        ("resources: {cpu: 2Gi}", "write cores"),
        ("resources: {gpu: h100}", "{type: l4, count: 1}"),
        ("resources:\n  gpu:", "write a count"),
        ("resources: {gpu: {mig: 1g.10gb, count: 2}}", "one MIG partition"),
        ("scaling: {utilization: {cpu: 0.6}}", "for 60%, write 60"),
        ("scaling: {utilization: {window: 5s, interval: 1}}", "1 needs a unit"),
        ("scaling: {max: 1.5}", "whole number"),
        ("scaling: {max: 99999999999}", "too large"),
        ("scaling: 3", "its keys are min, max, required, utilization"),
        ("spread: hosts", "zones, strict or none"),
        ("health:", "has no value"),
        ("args:\n  - a\n  - b: c", "quote a value"),
    ]);
}

#[test]
fn broken_rules_point_at_their_line() {
    assert_each_is_refused(&[
        ("scaling:\n  min: 4\n  max: 2", "scaling.max: 2 is below min (4)"),
        ("scaling:\n  utilization:\n    gpu: 60", "have no GPU"),
        ("scaling:\n  utilization: {interval: 10m}", "window: must be at least as long"),
        ("resources:\n  gpu: 0", "must be from 1 to"),
        ("env:\n  A: b\n  PORT: 80", "env.PORT: berth sets this"),
    ]);
}

#[test]
fn a_command_in_one_string_is_shown_as_a_list() {
    let found = refusal("name: a\ncommand: ./serve --port $(PORT)");
    assert!(found.contains("[./serve, --port, $(PORT)]") && found.contains("[sh, -c, "), "{found}");
    assert_eq!(found.lines().count(), 1);
}

#[test]
fn duplicates_name_the_first_use() {
    assert_each_is_refused(&[
        ("command: [y]", "\"command\" is already set on line 2"),
        ("env:\n  A: b\n  'A': c", "already set on line 4"),
        ("---\ncommand: [y]\nname: a", "a is already used on line 1"),
    ]);
    assert!(
        refusal("- &a {name: a, command: [x]}\n- <<: *a").starts_with("f:2: name: a is already")
    );
}

#[test]
fn slips_in_typing_and_pasting_are_named() {
    assert_each_is_refused(&[
        ("env:\n\tA: b", "tabs"),
        ("env:\n  A: b\n\tC: d", "tabs"),
        ("env:\n\u{a0}\u{a0}A: b", "U+00A0"),
        ("health:\u{a0}/h", "U+00A0"),
        ("args: [“a”]", "curly quote"),
        ("args: [\"a”]", "curly quote"),
        ("args: [–port]", "long dash"),
        ("args: [a，b]", "full-width"),
        ("args: [a, // b]", "comment"),
        ("args:\n  - a\n    - b", "line it up"),
        ("args: [${PORT}]", "quote values"),
        ("args: [\"a]", "quote is left open"),
        (r#"args: ["C:\models"]"#, "double the backslash"),
        (r#"args: ["\ud83d"]"#, "half a character"),
        ("args: !include more.yaml", "tags are not supported"),
        ("<<: 3", "merges mappings"),
        ("```", "Markdown"),
    ]);
}

#[test]
fn other_encodings_are_told_to_save_as_utf8() {
    let utf16: Vec<_> = SMALLEST.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [[&[0xff, 0xfe], &utf16[..]].concat(), utf16] {
        assert!(refusal(bytes).contains("save the file as UTF-8"));
    }
    assert!(refusal(b"name: a\n# caf\xe9").starts_with("f:2: not UTF-8"));
}

#[test]
fn a_file_without_a_spec_says_so() {
    for text in ["", "# later\n", "---\n---\n", "[]", "null"] {
        assert!(refusal(text).starts_with("f:1: the file has no spec"), "{text:?}");
    }
    assert!(refusal("hello").contains("expected a spec"));
}

#[test]
fn problems_come_together_in_line_order() {
    let found = refusal("scaling: {max: 0}\nspread: x\n---\nname: b\ncommand: [x]\nhealth: x");
    let lines: Vec<_> = found.lines().map(|line| &line[..3]).collect();
    assert_eq!(lines, ["f:1", "f:1", "f:1", "f:2", "f:6"], "{found}");
}

#[test]
fn a_flood_of_problems_is_cut_short() {
    let found = refusal((0..1000).map(|n| format!("key{n}: 1\n")).collect::<String>());
    assert_eq!(found.lines().count(), 21);
    assert!(found.ends_with("fix those above first"));
}

#[test]
fn messages_escape_and_shorten_what_the_user_wrote() {
    let text = format!("\"\\e[2J\\u202e\\n{}\"", "x".repeat(500));
    for lines in
        [format!("{text}: 1"), format!("deployTimeout: {text}"), format!("env: {{{text}: b}}")]
    {
        let found = refusal(format!("{SMALLEST}{lines}"));
        assert!(found.contains(r"\u{1b}[2J\u{202e}\nxxx") && found.len() < 300, "{found}");
    }
}

#[test]
fn messages_never_show_a_variables_value() {
    for env in [
        "A=hunter2",
        "[A=hunter2]",
        "{A=hunter2}",
        "{A:hunter2}",
        "{A=hunter2: b}",
        "{A: b,hunter2}",
        "{A: [hunter2]}",
        "{A: !hunter2 b}",
        "{A: *hunter2}",
        "{A: &hunter2 }",
        "{A: “hunter2”}",
        "{A: \"hunter2\\0\"}",
        "{A: hunter2, A: hunter2}",
        "{PORT: hunter2}",
    ] {
        let found = refusal(format!("{SMALLEST}env: {env}"));
        assert!(!found.contains("hunter2"), "{found}");
    }
}

#[test]
fn files_are_bounded_in_size_and_in_specs() {
    assert!(refusal("#".repeat(MAX_SPEC_FILE_BYTES + 1)).contains("1 MiB"));
    let specs =
        |count| (0..count).map(|n| format!("- {{name: a{n}, command: [x]}}\n")).collect::<String>();
    assert_eq!(read(&specs(MAX_SPECS_PER_FILE)).len(), MAX_SPECS_PER_FILE);
    assert!(refusal(specs(MAX_SPECS_PER_FILE + 1)).starts_with("f:1001: a file can hold 1000"));
}

#[test]
fn nesting_and_aliases_are_bounded() {
    let chain = |aliases: usize| {
        let link = |n| format!("- &a{} [{}]\n", n + 1, format!("*a{n},").repeat(aliases));
        format!("- &a0 x\n{}", (0..100).map(link).collect::<String>())
    };
    for text in ["[".repeat(10_000), "- ".repeat(10_000), chain(1)] {
        assert!(refusal(text).contains("nested too deeply"));
    }
    assert!(refusal(chain(9)).contains("aliases expand to too much"));
    assert!(refusal("&a [*a]").contains("inside its own anchor"));
}
