mod machines;
mod metrics;
mod properties;
mod reading;
mod refusals;
mod scaling;
mod workloads;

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

const CONTAINER: &str = "\
name: llm
image: {name: 'vllm/vllm-openai:v0.11.0', credentials: {secret: login}}
port: 8000
cache: [/root/.cache/]
mounts:
  - {host: /data/m, path: /m, writable: true}
  - host: /data/n
artifacts:
  MODEL: gs://b/llama/
  VOCAB:
    from: s3://b/v.json
    sha256: sha256:ABABABABABABABABABABABABABABABABABABABABABABABABABABABABABABABAB
    credentials: {secret: keys}
    endpoint: https://store.example:9000
    region: eu-west-1
probes:
  start: {http: /up}
  ready: {exec: [test, -e, /tmp/ok], interval: 3s, timeout: 4s, failures: 5}
  live: {tcp: true, port: 9000}
  startTimeout: 1h
  stall: off
logging: false
resources: {sharedMemory: 8Gi, gpu: {share: 25%}}
";

#[track_caller]
fn with(lines: &str) -> Spec {
    read(&format!("{SMALLEST}{lines}")).remove(0)
}

/// Each case is what follows `start`, with a slip on its last line, and part of the one message
/// that this should give.
#[track_caller]
fn assert_refused_after(start: &str, cases: &[(&str, &str)]) {
    for (lines, expected) in cases {
        let file = format!("{start}{lines}\n");
        let (found, place) = (refusal(&file), format!("f:{}: ", file.lines().count()));
        let is_right = found.starts_with(&place) && found.contains(expected);
        assert!(is_right && !found.contains('\n'), "{lines:?} gave:\n{found}");
    }
}

#[track_caller]
fn read(text: &str) -> Vec<Spec> {
    parse(text.as_bytes()).unwrap_or_else(|problems| panic!("{text:?} was refused:\n{problems}"))
}

#[track_caller]
fn refusal(bytes: impl AsRef<[u8]>) -> String {
    parse(bytes.as_ref()).expect_err("the file should be refused").in_file("f")
}
