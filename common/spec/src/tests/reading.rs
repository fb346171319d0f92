use std::time::Duration;

use berth_model::spec::{
    GpuAmount, GpuRequest, Model, Resources, Scaling, Settings, Spec, Spread, Template, Utilization,
};
use berth_model::units::{Cpu, Memory};

use super::{FULL, read, with};

#[test]
fn every_key_reaches_the_spec() {
    let mut model = Model {
        command: ["python3", "serve.py", "--port", "$(PORT)"].map(Into::into).into(),
        args: vec!["--fast".into()],
        env: [("MODEL".into(), "minilm".into())].into(),
        ..Model::default()
    };
    model.probes.ready.check = berth_model::spec::Check::Http("/health".into());
    let gpu = GpuRequest { kind: "h100-80gb".parse().ok(), amount: GpuAmount::Whole(2) };
    let resources = Resources {
        machine_type: None,
        cpu: Some(Cpu(100)),
        memory: Some(Memory::gib(4)),
        shared_memory: None,
        gpu: Some(gpu),
    };
    let [interval, window, deploy_timeout] = [10, 120, 5400].map(Duration::from_secs);
    let utilization =
        Utilization { cpu: Some(50), gpu: Some(70), interval, window, ..Utilization::default() };
    let scaling = Scaling { min: 2, max: 8, utilization, ..Scaling::default() };
    let expected = Spec {
        name: "embed".parse().unwrap(),
        template: Template { model, resources, concurrency_limit: Some(16) },
        settings: Settings {
            spread: Spread::Strict,
            scaling,
            deploy_timeout,
            logging: true,
            ..Settings::default()
        },
    };
    assert_eq!(read(FULL), [expected]);
}

#[test]
fn absent_keys_nulls_and_empty_sections_take_defaults() {
    let spec = with("");
    assert_eq!(spec.settings, Settings::default());
    assert_eq!(spec.template.resources, Resources::default());
    assert_eq!(with("health: null\nresources: {gpu: ~}\nargs:\nenv:\nscaling:\n  # min: 2"), spec);
}

#[test]
fn max_defaults_to_min() {
    assert_eq!(with("scaling: {min: 3}").settings.scaling.max, 3);
}

#[test]
fn gpus_are_asked_for_by_count_or_by_partition() {
    let mig = || GpuAmount::Mig("1g.10gb".parse().unwrap());
    for (text, amount) in [
        ("2", GpuAmount::Whole(2)),
        ("{type: l4}", GpuAmount::Whole(1)),
        ("{count: 2.0}", GpuAmount::Whole(2)),
        ("{mig: 1g.10gb}", mig()),
        ("{mig: 1g.10gb, count: 1}", mig()),
    ] {
        let gpu = with(&format!("resources: {{gpu: {text}}}")).template.resources.gpu;
        assert_eq!(gpu.unwrap().amount, amount, "{text}");
    }
}

#[test]
fn arguments_and_variables_keep_their_typed_text() {
    for text in
        ["1.10", "no", "18:00", "007", "null", "~", "1e3", "it’s", r"\ud83d\ude00", "你好，世界"]
    {
        let model = with(&format!("args: [{text}]\nenv:\n  A: {text}")).template.model;
        assert_eq!([&model.args[0], &model.env["A"]], [text, text]);
    }
}

#[test]
fn quotes_keep_lookalikes() {
    assert_eq!(with("args: ['“a\u{a0}b”', '']").template.model.args, ["“a\u{a0}b”", ""]);
}

#[test]
fn files_read_alike_however_they_were_saved() {
    for text in [
        format!("\u{feff}{FULL}"),
        FULL.replace('\n', "\r\n"),
        FULL.replace('\n', "\r"),
        FULL.replace('\n', "  # “note”\n\n"),
        FULL.trim_end().into(),
        format!("---\n\u{feff}{FULL}---\n# the end\n"),
    ] {
        assert_eq!(read(&text), read(FULL), "{text:?}");
    }
}

#[test]
fn a_closing_bracket_may_line_up_with_its_key() {
    assert_eq!(with("args: [\n  'y',\n]\nenv: {\n  'A': 'b'\n}"), with("args: [y]\nenv: {A: b}"));
}

#[test]
fn json_may_have_tabs_and_surrogate_pairs() {
    let json = r#"{
	"name":"a",
	"command": [
		"\ud83d\ude00", "\\ud83d\\ude00", "\\\uD83D\uDE00", "\u00e9\/"
	]
}"#;
    assert_eq!(read(json)[0].template.model.command, ["😀", r"\ud83d\ude00", r"\😀", "é/"]);
}

#[test]
fn several_specs_come_as_documents_or_as_a_list() {
    let documents = read("name: a\ncommand: [x]\n---\n---\nname: b\ncommand: [y]");
    assert_eq!(documents.len(), 2);
    assert_eq!(read("- {name: a, command: [x]}\n- {name: b, command: [y]}"), documents);
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
    let merged = read(
        "- &a {name: a, command: &run [x], health: /a}
- &b {name: b, command: [y], args: *run, health: /b}
- {name: c, <<: [*a, *b]}",
    );
    assert_eq!(merged[2..], read("{name: c, command: [x], args: [x], health: /a}"));
}

#[test]
fn the_documented_example_is_a_spec() {
    let page = include_str!("../../../../docs/spec.md");
    let example = page.split("```").find_map(|block| block.strip_prefix("yaml"));
    assert_eq!(read(example.unwrap()).len(), 1);
}

#[test]
fn a_variable_can_name_a_secret() {
    let file = |env: &str| crate::parse(format!("name: a\ncommand: [x]\nenv: {env}").as_bytes());
    let model = file("{A: secret, B: {secret: hub}}").unwrap().remove(0).template.model;
    assert_eq!((model.env.len(), model.secrets["B"].as_str()), (1, "hub"));
    for bad in ["{B: {secret: 'p@ss word'}}", "{B: {secret: a, x: b}}", "{PORT: {secret: a}}"] {
        assert!(!file(bad).unwrap_err().to_string().contains("p@ss"));
    }
}
