//! What earlier releases stored and sent. Nothing under `formats/` is ever changed: a new layout
//! gets a new version beside it.

mod samples;

use std::process::Command as Program;

use berth_model::format;
use berth_model::state::HostMode;
use serde_json::{Value, json};

use crate::harness::{Cluster, Sandbox, Vertex, assert_has};

const FORMATS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/formats");

/// Starts what `make-data-dirs` stored, and checks what every format has.
async fn open(format: u8) -> Cluster {
    let mut sandbox = Sandbox::new();
    let unpack = ["--no-same-owner", "-xzf", &format!("{FORMATS}/v{format}/data-dirs.tar.gz")];
    assert!(
        Program::new("tar").args(unpack).current_dir(sandbox.path("")).status().unwrap().success()
    );
    sandbox.env = vec![
        ("PATH".into(), sandbox.path("").into()),
        ("BERTH_PASSPHRASE".into(), "a stored passphrase".into()),
    ];
    let mut cluster = Cluster::start_in(sandbox, 1, &[]).await;
    let (peer, gateway) =
        (cluster.scheduler_address(0), format!("{}:7500", cluster.sandbox.ip_of("g0")));
    let agent = cluster
        .sandbox
        .start("a0", &format!("agent --data-dir a0 --zone a --cpus 8 --peer {peer}"));
    cluster.agents.push(agent);
    let serving = cluster
        .sandbox
        .start("g0", &format!("gateway --data-dir g0 --listen {gateway} --peer {peer}"));
    serving.until_logged("renewed the certificate").await;

    let mut caller = cluster.caller_at(&gateway).await;
    caller.token =
        std::fs::read_to_string(cluster.sandbox.path("app-token")).unwrap().trim().into();
    for name in ["in-snapshot", "in-log"] {
        assert_eq!(cluster.until(name, "it is ready", |it| it.ready == 1).await.max, 3);
        let env = &caller.describe(&format!("/e/{name}/")).await["env"];
        assert_eq!([&env["KEY"], &env["MAX_CONCURRENT_TASKS"]], ["stored-value", "4"]);
    }
    assert_eq!(cluster.status().await.hosts[0].mode, HostMode::Cordoned);
    assert_has(&cluster.run("cluster audit").await.ok(), "apply in-snapshot");
    cluster.run("cluster restore backup --data-dir restored").await.ok();
    cluster
}

#[tokio::test]
async fn version_1_data_directories_and_backups_open_whole_and_take_newer_settings() {
    let cluster = open(1).await;
    cluster.until_status("it has moved on", |it| it.version == u32::from(format::LATEST)).await;
    cluster.try_apply(&cluster.sandbox.spec("new", "scaling: {min: 0}"), "--detach").await.ok();
}

#[tokio::test]
async fn version_2_data_directories_and_backups_open_with_their_history_and_limits() {
    let cluster = open(2).await;
    let (state, _) = cluster.export().await;
    let last_stored = state.audit.iter().find(|it| it.action == "cluster backup").unwrap().at;
    for (key, deployment) in &state.deployments {
        let stored = deployment.past.minutes().filter(|(number, _)| *number < last_stored.minute());
        assert!(stored.count() > 0 && deployment.past.usual_startup().is_some(), "{key}");
    }
    assert_eq!(state.deployments.len(), 5);
    assert_eq!(cluster.status().await.undeploy_after_seconds, Some(36_500 * 86_400));
    assert_has(&cluster.run("quota list").await.ok(), "64");
}

#[tokio::test]
async fn version_3_data_directories_and_backups_open_with_what_the_vertex_api_made() {
    let cluster = open(3).await;
    let vertex = Vertex { caller: cluster.caller().await };
    for place in ["in-snapshot", "in-log"] {
        cluster.until(&format!("{place}-7"), "it is ready", |it| it.ready == 1).await;
        let endpoint = format!("endpoints/endpoint-{place}");
        let shown = vertex.ok("GET", &endpoint, Value::Null).await;
        let resources = &shown["deployedModels"][0]["dedicatedResources"];
        assert_eq!(resources["machineSpec"]["machineType"], format!("size-{place}"));
        assert_eq!(resources["autoscalingMetricSpecs"][0]["target"], 70);
        assert_eq!(shown["trafficSplit"], json!({"7": 100}));
        let model = vertex.ok("GET", &format!("models/model-{place}"), Value::Null).await;
        assert_eq!(model["containerSpec"]["healthProbe"]["successThreshold"], 2);
        let sent = json!({"instances": [1]});
        assert_eq!(
            vertex.ok("POST", &format!("{endpoint}:predict"), sent).await["predictions"][0],
            1
        );
        assert_has(&cluster.run(&format!("project show {place}")).await.ok(), "registry.example");
    }
    let operations = vertex.ok("GET", "operations", Value::Null).await;
    assert_eq!(operations["operations"].as_array().unwrap().len(), 6);
    let jobs = vertex.ok("GET", "batchPredictionJobs", Value::Null).await;
    let jobs = jobs["batchPredictionJobs"].as_array().unwrap().iter();
    let counts: Vec<_> = jobs.map(|job| &job["completionStats"]["successfulCount"]).collect();
    assert_eq!(counts, ["2", "2"]);
}

#[test]
fn each_formats_messages_keep_their_bytes() {
    let hex = |bytes: Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    for format in 1..=format::LATEST {
        let golden = std::fs::read_to_string(format!("{FORMATS}/v{format}/messages.txt")).unwrap();
        let samples = format::within(format, || samples::of_format(format)).into_iter();
        let now: Vec<_> = samples.map(|(name, bytes)| format!("{name} {}", hex(bytes))).collect();
        assert!(golden.lines().eq(&now), "format {format} now encodes as:\n{}\n", now.join("\n"));
    }
}
