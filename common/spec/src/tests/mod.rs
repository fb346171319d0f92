mod properties;
mod reading;
mod refusals;

use berth_model::spec::Spec;

use crate::parse;

/// Takes lines 1 and 2.
const SMALLEST: &str = "name: a\ncommand: [x]\n";

const FULL: &str = "\
name: embed
command: [python3, serve.py, --port, $(PORT)]
args:
  - --fast
env: {MODEL: minilm}
health: /health
concurrencyLimit: 16
resources:
  cpu: 100m
  memory: 4GiB
  gpu: {type: H100-80GB, count: 2}
spread: strict
deployTimeout: 1h30m
scaling:
  min: 2
  max: 8
  utilization: {cpu: 50, gpu: 70%, interval: 10s, window: 2m}
";

#[track_caller]
fn read(text: &str) -> Vec<Spec> {
    parse(text.as_bytes()).unwrap_or_else(|problems| panic!("{text:?} was refused:\n{problems}"))
}

#[track_caller]
fn refusal(bytes: impl AsRef<[u8]>) -> String {
    parse(bytes.as_ref()).expect_err("the file should be refused").in_file("f")
}
