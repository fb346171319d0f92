//! Containers, artifacts, probes and shares.

use std::path::Path;
use std::time::Duration;

use berth_model::hardware::Share;
use berth_model::spec::{Artifact, Check, Container, GpuAmount, Mount, Probe, Probes};
use berth_model::units::Memory;

use super::{CONTAINER, assert_refused_after, read, refusal, with};

const IMAGE: &str = "name: a\nimage: a\n";

#[test]
fn every_key_of_a_container_reaches_the_spec() {
    let spec = read(CONTAINER).remove(0);
    let (model, resources) = (spec.template.model, spec.template.resources);
    let mount =
        |host: &str, path: &str, writable| Mount { host: host.into(), path: path.into(), writable };
    let container = Container {
        image: "vllm/vllm-openai:v0.11.0".into(),
        credentials: "login".parse().ok(),
        port: 8000,
        cache: vec!["/root/.cache".into()],
        mounts: vec![mount("/data/m", "/m", true), mount("/data/n", "/data/n", false)],
    };
    assert_eq!(model.container, Some(container));
    let from = |from: &str| Artifact { from: from.into(), ..Artifact::default() };
    let vocab = Artifact {
        sha256: Some("ab".repeat(32)),
        credentials: "keys".parse().ok(),
        endpoint: Some("https://store.example:9000".into()),
        region: Some("eu-west-1".into()),
        ..from("s3://b/v.json")
    };
    assert_eq!(
        model.artifacts,
        [("MODEL".into(), from("gs://b/llama/")), ("VOCAB".into(), vocab)].into()
    );
    let [interval, timeout, start_timeout] = [3, 4, 3600].map(Duration::from_secs);
    let check = Check::Exec(["test", "-e", "/tmp/ok"].map(Into::into).into());
    let probes = Probes {
        start: Some(Probe { check: Check::Http("/up".into()), ..Probe::default() }),
        ready: Probe { check, interval, timeout, failures: 5, ..Probe::default() },
        live: Some(Probe { port: Some(9000), ..Probe::default() }),
        start_timeout,
        stall: None,
        start_probe_timeout: None,
    };
    assert_eq!(model.probes, probes);
    assert_eq!(resources.shared_memory, Some(Memory::gib(8)));
    assert_eq!(resources.gpu.unwrap().amount, GpuAmount::Share(Share(250)));
    assert!(!spec.settings.logging);
}

#[test]
fn short_forms_mean_what_long_ones_do() {
    for (short, long) in [
        ("image: a", "image: {name: a}\nport: 8080"),
        ("artifacts: s3://b/m", "artifacts: {MODEL_PATH: {from: 's3://b/m'}}"),
        ("health: /h\nprobes: {ready: {failures: 9}}", "probes: {ready: {http: /h, failures: 9}}"),
        ("resources: {gpu: {share: 0.007}}", "resources: {gpu: {share: 0.7 %, count: 1}}"),
        ("probes:\nartifacts:", "probes: {ready: {tcp: true}, stall: 2m}\nlogging: true"),
    ] {
        assert_eq!(with(short), with(long));
    }
}

#[test]
fn image_references_follow_the_registries_grammar() {
    let pinned = format!("Registry.example:5000/a/b:1@sha256:{}", "0".repeat(64));
    for good in
        ["ubuntu", "localhost/a__b.c--d", "[::1]:5000/a", "nvcr.io/n/triton:24.08-py3", &pinned]
    {
        assert_eq!(with(&format!("image: '{good}'")).template.model.container.unwrap().image, good);
    }
    assert_refused_after(
        "name: a\n",
        &[
            ("image: docker://a", "leave out the scheme"),
            ("image: a/B", "lower case"),
            ("image: a b", "not an image reference"),
            ("image: a//b", "not an image reference"),
            ("image: a/../b", "not an image reference"),
            ("image: ''", "not an image reference"),
            ("image: 'a:'", "a tag has"),
            ("image: r:x/a", "HOST:PORT"),
            ("image: a@sha256:00", "64 lower-case hex"),
            ("image: {credentials: {secret: s}}", "image.name: is missing"),
            (&format!("image: {}", "a".repeat(256)), "255 characters"),
        ],
    );
}

#[test]
fn a_host_process_is_refused_what_only_a_container_has() {
    assert_refused_after(
        super::SMALLEST,
        &[
            ("port: 8000", "add an image"),
            ("cache: [/c]", "add an image"),
            ("mounts: [{host: /c}]", "add an image"),
            ("resources: {sharedMemory: 1Gi}", "add an image"),
            ("probes: {live: {tcp: true, port: 9}}", "add an image"),
        ],
    );
}

#[test]
fn folders_inside_a_container_cannot_clash() {
    let many = (0..17).map(|n| format!("/{n},")).collect::<String>();
    assert_refused_after(
        IMAGE,
        &[
            ("cache:\n  - /a\n  - /a/", "cache.1: this path is already used"),
            ("cache: [/a]\nmounts:\n  - host: /b\n    path: /a", "already used"),
            ("cache: [/]", "cannot be / itself"),
            ("cache: [~/.cache]", "starting with /"),
            ("cache: [/a/../proc]", "without `.`, `..`"),
            ("cache: [/berth/artifacts]", "/berth is reserved"),
            ("cache: [/dev/shm]", "resources.sharedMemory"),
            ("cache: ['/a:ro']", "colon"),
            ("cache: [\"/a\\n\"]", "control characters"),
            ("cache: /a", "write a list"),
            (&format!("cache: [{many}]"), "can use 16 folders"),
            ("mounts: [{host: /sys/fs}]", "/sys is reserved"),
            ("mounts: [{host: data}]", "mounts.0.host: write the whole path"),
            ("mounts: [{path: /a}]", "mounts.0.host: is missing"),
            ("mounts: ['/a:/b']", "write each mount like"),
            ("mounts: [{host: /a, writable: rw}]", "true or false"),
        ],
    );
    read(&format!("{IMAGE}cache: [/device, /a, /a/b]"));
}

#[test]
fn artifacts_need_a_sound_address_and_a_free_variable() {
    assert_refused_after(
        IMAGE,
        &[
            ("artifacts: /data/m", "start the address with"),
            ("artifacts: file://data/m", "three slashes"),
            ("artifacts: hf://org/model", "keep its folder in cache"),
            ("artifacts: s3://b/m/*", "patterns"),
            ("artifacts: s3://store:9000/b", "in endpoint"),
            ("artifacts: s3:///m", "BUCKET/KEY"),
            ("artifacts: gs://b/a/../m", "without `.`, `..`"),
            ("artifacts: https://h/m/?a=b", "must name one file"),
            ("artifacts: https://h/a b", "%20"),
            ("artifacts: [s3://b/m]", "with no dashes"),
            ("artifacts: {from: 's3://b/m'}", "belongs under a variable"),
            ("artifacts:\n  M:", "VARIABLE: ADDRESS"),
            ("artifacts:\n  a.b: s3://b/m", "not a variable name"),
            ("artifacts:\n  PORT: s3://b/m", "berth sets this"),
            ("env: {MODEL_PATH: {secret: s}}\nartifacts: s3://b/m", "env sets this variable too"),
            ("artifacts:\n  M:\n    from: s3://b/m\n    sha256: abc", "64 hex digits"),
            (
                &format!("artifacts: {{M: {{from: 's3://b/m/', sha256: {}}}}}", "0".repeat(64)),
                "one file",
            ),
            ("artifacts: {M: {from: 'file:///m', credentials: {secret: s}}}", "needs none"),
            (
                "artifacts: {M: {from: 'https://h/m', endpoint: 'https://e'}}",
                "s3:// and gs:// only",
            ),
            ("artifacts: {M: {from: 'gs://b/m', region: r}}", "s3:// only"),
            ("artifacts: {M: {from: 's3://b/m', region: a.example}}", "us-east-1"),
            ("artifacts: {M: {from: 's3://b/m', endpoint: 'store:9000'}}", "write a URL"),
        ],
    );
}

#[test]
fn probes_and_resources_are_held_to_their_limits() {
    assert_refused_after(
        IMAGE,
        &[
            ("probes: {ready: {tcp: true}}\nhealth: /h", "probes.ready has a check too"),
            ("health: h", "health: must be a URL path"),
            ("probes: {live: {http: /h, tcp: true}}", "more than one check"),
            ("probes: {live: {interval: 5s}}", "a probe has one of"),
            ("probes: {live: /h}", "a probe has one of"),
            ("probes: {live: {tcp: 8000}}", "write tcp: true"),
            ("probes: {live: {exec: []}}", "name a program"),
            ("probes: {live: {exec: [x], port: 9}}", "exec uses no port"),
            ("probes: {start: {tcp: true, failures: 3}}", "startTimeout"),
            ("probes:\n  ready:\n    interval: 1ms", "from 100ms to 1h"),
            ("probes: {ready: {failures: 0}}", "from 1 to"),
            ("probes: {stall: 0s}", "from 1s to 24h"),
            ("probes: {stall: never}", "or write off"),
            ("port: 0", "from 1 to 65535"),
            ("port: 65536", "from 1 to 65535"),
            ("command: ['']", "name a program"),
            ("resources: {memory: 1Gi, sharedMemory: 2Gi}", "part of memory"),
            ("resources: {gpu: {share: 25}}", "0.25 or 25%"),
            ("resources: {gpu: {share: NaN}}", "0.25 or 25%"),
            ("resources: {gpu: {share: 0.3333}}", "write 0.333"),
            ("resources: {gpu: {share: 0.5, count: 2}}", "a share is of one GPU"),
            ("resources: {gpu: {share: 0.5, mig: 1g.10gb}}", "cannot be shared"),
        ],
    );
}

#[test]
fn keys_from_other_systems_are_translated() {
    assert_refused_after(
        IMAGE,
        &[
            ("livenessProbe: {}", "probes: {live:"),
            ("probes: {live: {httpGet: {}}}", "http: /health"),
            ("probes: {live: {path: /h}}", "http: /health"),
            ("probes: {ready: {periodSeconds: 5}}", "interval: 2s"),
            ("volumes: []", "write mounts:"),
            ("mounts: [{host: /a, readOnly: true}]", "writable: true"),
            ("imagePullSecrets: []", "credentials: {secret: NAME}"),
            ("shm_size: 1g", "sharedMemory"),
            ("artifactUri: gs://b/m", "write artifacts:"),
        ],
    );
}

#[test]
fn messages_never_show_a_password() {
    for line in [
        "image: me:hunter2@registry.example/a",
        "image: {name: a, credentials: 'me:hunter2'}",
        "artifacts: https://me:hunter2@h/m",
        "artifacts: s3://me:hunter2/x@b/m",
        "artifacts: https://h/?signature=hunter2",
        "artifacts: {'https://me:hunter2@h/m': }",
        "artifacts: {M: {from: 's3://b/m', endpoint: 'https://me:hunter2@h'}}",
        "artifacts: {M: {from: 's3://b/m', password: hunter2}}",
    ] {
        let found = refusal(format!("{}{line}", super::SMALLEST));
        assert!(!found.contains("hunter2"), "{found}");
    }
}

#[test]
fn every_example_is_a_spec() {
    let mut pending = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples")];
    let mut names = Vec::new();
    while let Some(path) = pending.pop() {
        let is_hidden =
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with('.'));
        if path.is_dir() && !is_hidden && !path.join("pyvenv.cfg").exists() {
            pending.extend(path.read_dir().unwrap().map(|child| child.unwrap().path()));
        } else if path.extension().is_some_and(|ending| ending == "yaml") {
            names.extend(
                read(&std::fs::read_to_string(path).unwrap()).into_iter().map(|it| it.name),
            );
        }
    }
    assert!(names.len() >= 2, "{names:?}");
}
