//! What a model server is given, and what happens when it or its supervisor fails.

use berth_model::api::ReplicaState;
use nix::sys::signal::Signal;

use crate::harness::{Cluster, Dev, Sandbox, assert_has, is_running, signal, until_true};

#[tokio::test]
async fn under_dev_a_server_gets_its_port_its_text_and_the_spec_folder() {
    let dev = Dev::start("").await;
    dev.deploy("m", "  FLAG: no\nargs: [--port=$(PORT), 18:00, '$HOME; x']\nconcurrencyLimit: 3")
        .await;
    let seen = dev.caller().await.describe("/e/m/").await;
    let (env, port) = (&seen["env"], seen["env"]["PORT"].as_str().unwrap());
    assert_eq!(seen["args"], serde_json::json!([format!("--port={port}"), "18:00", "$HOME; x"]));
    let given = ["AIP_HTTP_PORT", "FLAG", "MAX_CONCURRENT_TASKS", "CUDA_VISIBLE_DEVICES"]
        .map(|name| &env[name]);
    assert_eq!(given, [port, "no", "3", ""]);
    assert_eq!(seen["folder"], dev.sandbox.path("specs").canonicalize().unwrap().to_str().unwrap());
    assert_has(&dev.run("logs m").await.ok(), " | test-model is loading");
}

#[tokio::test]
async fn under_an_agent_a_server_has_no_privilege_no_secrets_and_no_open_port() {
    let mut cluster = Cluster::start(1, &[]).await;
    cluster.berth.sandbox.env = vec![("AGENT_SECRET".into(), "x".into())];
    cluster.add_agent("--zone a").await;
    cluster.deploy("m", "").await;
    let seen = cluster.caller().await.describe("/e/m/").await;
    assert_ne!(seen["uid"], 0);
    assert!(seen["env"]["AGENT_SECRET"].is_null());
    assert_eq!(seen["env"]["HOME"], seen["folder"]);

    let exposed = cluster.try_apply(&cluster.sandbox.spec("open", "  LISTEN: 0.0.0.0"), "").await;
    assert_has(&exposed.failed(), "make it listen on 127.0.0.1");
}

#[tokio::test]
async fn a_crashed_server_restarts_and_requests_wait_for_it() {
    let dev = Dev::start("").await;
    let pid = dev.deploy("m", "").await.replicas[0].pid.unwrap();
    let caller = dev.caller().await;
    caller.describe("/e/m/").await;
    dev.sandbox.write("m/loading", "");
    signal(pid, Signal::SIGKILL);
    let crashed = dev.until("m", "it is restarting", |it| it.replicas[0].restarts == 1).await;
    assert_eq!(crashed.replicas[0].problem.as_deref(), Some("the server was killed by SIGKILL"));
    let release = async {
        dev.until("m", "it is loading", |it| it.replicas[0].state == ReplicaState::Starting).await;
        dev.sandbox.remove("m/loading");
    };
    tokio::join!(caller.describe("/e/m/"), release);
}

#[tokio::test]
async fn a_failing_health_check_takes_a_server_out_until_it_passes() {
    let dev = Dev::start("").await;
    let pid = dev.deploy("m", "health: /health").await.replicas[0].pid;
    dev.sandbox.write("m/sick", "");
    let sick = dev
        .until("m", "it is unhealthy", |it| it.replicas[0].state == ReplicaState::Unhealthy)
        .await;
    assert_has(sick.replicas[0].problem.as_ref().unwrap(), "GET /health answered 500");
    dev.sandbox.remove("m/sick");
    assert_eq!(dev.until("m", "it is back", |it| it.ready == 1).await.replicas[0].pid, pid);
}

async fn a_killed_supervisor_leaves_no_orphan_in(sandbox: Sandbox) {
    let dev = Dev::start_in(sandbox, "").await;
    let spec = dev
        .sandbox
        .spec("m", "")
        .replace("command: [", r#"command: [sh, -c, "setsid sleep 600 & exec $0", "#);
    dev.try_apply(&spec, "").await.ok();
    let find = |part: &str| {
        dev.sandbox
            .processes()
            .into_iter()
            .find(|(_, line)| line.contains(part))
            .map(|it| it.0 as u32)
    };
    until_true("the worker runs", || find("sleep 600").is_some()).await;
    let (worker, server) = (find("sleep 600").unwrap(), dev.deployment("m").await.replicas[0].pid);
    signal(find("supervise").unwrap(), Signal::SIGKILL);
    dev.until("m", "it runs again", |it| it.ready == 1 && it.replicas[0].pid != server).await;
    assert!(!is_running(worker) && !is_running(server.unwrap()));
    dev.caller().await.describe("/e/m/").await;
}

#[tokio::test]
async fn a_killed_supervisor_leaves_no_orphan() {
    a_killed_supervisor_leaves_no_orphan_in(Sandbox::new()).await;
}

#[tokio::test]
async fn a_killed_supervisor_leaves_no_orphan_for_an_ordinary_user() {
    a_killed_supervisor_leaves_no_orphan_in(Sandbox::unprivileged()).await;
}
