//! Google's own Python SDK and gcloud drive berth. The flows are the scripts beside this file.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Berth, Cluster, Dev, Sandbox, assert_has, assert_isolated, signal, until};

const TRANSPORTS: [&str; 2] = ["grpc", "rest"];
const GPU_HOSTS: &str = "--simulate a:h100-80gb:8 --simulate a:l4:2";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

async fn dev(flags: &str) -> Dev {
    Dev::start(&format!("--cpus 16 --memory 64Gi {flags}")).await
}

/// Runs in this folder, with Google's clients on its PATH and `model` as the server to deploy.
fn shell(berth: &Berth, model: &str, script: &str) -> Command {
    // The clients turn to Google for anything that they are not told to send elsewhere.
    assert_isolated();
    let (here, tools) = (root().join("tests/system/vertex"), root().join("target/system"));
    // Replicas run as nobody, who may be unable to read the checkout.
    berth.sandbox.write(model, &fs::read_to_string(here.join(model)).unwrap());
    let path = format!("{0}/vertex-sdk/bin:{0}/gcloud/bin:/usr/bin:/bin", tools.display());
    let mut command = Command::new("bash");
    command.args(["-ec", script]).current_dir(here).env_clear();
    command.env("PATH", path).env("HOME", berth.sandbox.path(""));
    command.env("BERTH", env!("CARGO_BIN_EXE_berth-under-test"));
    command.env("BERTH_CONFIG", berth.sandbox.path(berth.config));
    command.env("MODEL_COMMAND", json!(["python3", berth.sandbox.path(model)]).to_string());
    command
}

async fn finish(command: Command) -> String {
    let output = Sandbox::run_within(Duration::from_secs(600), command).await;
    assert!(output.succeeded, "{}\n{}", output.stdout, output.stderr);
    output.stdout
}

/// For the two scripts that would run against any server of this API.
async fn life_cycle(script: &str) {
    let dev = dev("").await;
    let mut command = shell(&dev, "echo_model.py", script);
    command.env("API_HOST", dev.env("BERTH_API").await.trim_start_matches("https://"));
    command.env("CA_FILE", dev.env("BERTH_CA_FILE").await);
    command.env("API_TOKEN", dev.env("BERTH_TOKEN").await).env("MODEL_IMAGE", "process://local");
    assert_has(&finish(command).await, "\nPASS ");
}

fn flows(berth: &Berth, file: &str, transport: &str) -> Command {
    let script = format!(
        r#"settings=$("$BERTH" env --vertex); eval "$settings"
        exec pytest --quiet --tb=short -p no:cacheprovider --basetemp "$HOME/{transport}" {file}"#
    );
    let mut command = shell(berth, "model.py", &script);
    command.env("TRANSPORT", transport);
    command
}

/// Side by side, since the SDK mostly sleeps between its polls.
async fn on_both_transports(file: &str, flags: &str) {
    let [grpc, rest] = TRANSPORTS.map(async |transport| {
        finish(flows(&*dev(flags).await, file, transport)).await;
    });
    tokio::join!(grpc, rest);
}

#[tokio::test]
async fn the_sdk_takes_a_model_through_its_life() {
    tokio::join!(
        life_cycle("./sdk_flow.py --transport grpc"),
        life_cycle("./sdk_flow.py --transport rest")
    );
}

#[tokio::test]
async fn gcloud_takes_a_model_through_its_life() {
    life_cycle("./gcloud_flow.sh").await;
}

#[tokio::test]
async fn the_schema_agrees_with_the_sdks() {
    let dev = dev("").await;
    let file = dev.sandbox.path("schema");
    fs::write(&file, berth_vertex::schema::DESCRIPTORS).unwrap();
    let mut command = flows(&dev, "test_schema.py", "grpc");
    command.env("SCHEMA", file);
    finish(command).await;
}

#[tokio::test]
async fn the_sdk_keeps_models_and_endpoints() {
    on_both_transports("test_registry.py", "").await;
}

#[tokio::test]
async fn the_sdk_deploys_splits_and_mutates() {
    on_both_transports("test_deploying.py", "").await;
}

#[tokio::test]
async fn the_sdk_predicts() {
    on_both_transports("test_predicting.py", "").await;
}

#[tokio::test]
async fn the_sdk_asks_for_gpus_and_metrics() {
    on_both_transports("test_gpus.py", GPU_HOSTS).await;
}

#[tokio::test]
async fn artifacts_and_backlogs_come_from_where_an_admin_says() {
    on_both_transports("test_cloud.py", "").await;
}

#[tokio::test]
async fn the_sdk_predicts_through_a_standalone_gateway() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    cluster.add_gateway().await;
    let mut command = flows(&cluster, "test_gateway.py", "grpc");
    command.env("GATEWAY", format!("{}:7500", cluster.sandbox.ip_of("g0")));
    finish(command).await;
}

#[tokio::test]
async fn requests_shaped_as_in_the_manuals_work() {
    finish(flows(&*dev(GPU_HOSTS).await, "test_manuals.py", "rest")).await;
}

#[tokio::test]
async fn gcloud_needs_only_the_settings_that_berth_prints() {
    finish(flows(&*dev(GPU_HOSTS).await, "test_gcloud.py", "rest")).await;
}

#[tokio::test]
async fn the_sdk_runs_batch_jobs() {
    on_both_transports("test_batch.py", "").await;
}

#[tokio::test]
async fn a_long_job_outlasts_a_killed_replica_and_a_killed_leader() {
    let mut cluster = Cluster::start(3, &[]).await;
    let data = cluster.sandbox.path("data");
    fs::create_dir(&data).unwrap();
    fs::set_permissions(&data, Permissions::from_mode(0o777)).unwrap();
    for zone in ["a", "b"] {
        cluster.add_agent(&format!("--zone {zone} --allow-path {}:rw", data.display())).await;
    }
    let leader = cluster.leader().await;
    let mut command = flows(&cluster, "test_long_job.py", "grpc");
    command.env("DATA", &data).env("FOLLOWER", cluster.scheduler_address((leader + 1) % 3));

    let faults = async {
        let pid_at = async |gate: &str| {
            let file = data.join(format!("{gate}.reached"));
            let pid = async || fs::read_to_string(&file).ok()?.trim().parse().ok();
            until("a replica is at the gate", pid, Option::is_some).await.unwrap()
        };
        signal(pid_at("replica").await, Signal::SIGKILL);
        cluster.sandbox.write("data/replica.open", "");
        pid_at("leader").await;
        assert_eq!(cluster.leader().await, leader);
        cluster.schedulers[leader].kill();
        cluster.sandbox.write("data/leader.open", "");
    };
    tokio::join!(finish(command), faults);
}
