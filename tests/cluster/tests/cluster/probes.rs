//! Probes, stalls, and whether a server's output is kept.

use berth_model::api::{DeploymentStatus, ReplicaState};
use berth_proxy::body;

use crate::harness::{Caller, Dev, assert_has, until};

fn problem(deployment: &DeploymentStatus) -> &str {
    deployment.replicas.first().and_then(|it| it.problem.as_deref()).unwrap_or_default()
}

#[tokio::test]
async fn the_start_probe_comes_first_and_the_liveness_probe_restarts() {
    let dev = Dev::start("").await;
    dev.sandbox.write("m/sick", "");
    let probes = "probes:\n  start: {exec: [sh, -c, 'test -e $CONTROL/started'], interval: 1s}\n  \
                  live: {http: /health, interval: 1s, failures: 1}";
    dev.try_apply(&dev.sandbox.spec("m", probes), "--detach").await.ok();
    let waiting =
        dev.until("m", "it waits", |it| problem(it) == "\"sh\" exited with status 1").await;
    assert_eq!((waiting.ready, waiting.replicas[0].restarts), (0, 0));
    dev.sandbox.remove("m/sick");
    dev.sandbox.write("m/started", "");
    dev.until("m", "it is ready", |it| it.ready == 1).await;

    dev.sandbox.remove("m/started");
    dev.sandbox.write("m/sick", "");
    let restarted = dev.until("m", "it is restarted", |it| it.replicas[0].restarts == 1).await;
    assert_has(problem(&restarted), "its liveness probe failed: GET /health answered 500");
}

#[tokio::test]
async fn a_probe_that_hangs_is_killed_and_a_start_that_never_ends_fails() {
    let dev = Dev::start("").await;
    let probes = "probes: {ready: {exec: [sleep, 600], timeout: 1s}, startTimeout: 2s}";
    let failure = dev.try_apply(&dev.sandbox.spec("m", probes), "").await.failed();
    assert_has(
        &failure,
        ": the server was not ready after probes.startTimeout (2s); its health check took",
    );
    let sleepers =
        async || dev.sandbox.processes().into_iter().filter(|it| it.1 == "sleep 600").count();
    until("no probe is left", sleepers, |count| *count == 0).await;
}

async fn hang(caller: &Caller) -> hyper::body::Incoming {
    caller.send(caller.request("POST", "/e/m/hang", body::boxed(String::new()))).await.into_body()
}

#[tokio::test]
async fn a_healthy_server_that_answers_nothing_is_taken_out_and_a_busy_one_is_not() {
    let dev = Dev::start("").await;
    let pid = dev.deploy("m", "health: /health\nprobes: {stall: 3s}").await.replicas[0].pid;
    let caller = dev.caller().await;
    let is_out = |it: &DeploymentStatus| it.replicas[0].state == ReplicaState::Unhealthy;

    dev.sandbox.write("m/cpu", "300");
    let (slow, since) = (hang(&caller).await, std::time::Instant::now());
    let outlasted = |it: &DeploymentStatus| is_out(it) || since.elapsed().as_secs() > 5;
    assert!(!is_out(&dev.until("m", "it has worked for longer than the limit", outlasted).await));

    dev.sandbox.remove("m/cpu");
    assert_has(problem(&dev.until("m", "it is out", is_out).await), "no request has made progress");
    dev.sandbox.write("m/finish", "");
    assert_eq!(Caller::text(slow).await, "last\n");
    assert_eq!(dev.until("m", "it is back", |it| it.ready == 1).await.replicas[0].pid, pid);

    dev.sandbox.remove("m/finish");
    let abandoned = hang(&caller).await;
    dev.until("m", "it is out again", is_out).await;
    drop(abandoned);
    dev.until("m", "it is restarted", |it| it.ready == 1 && it.replicas[0].pid != pid).await;
}

#[tokio::test]
async fn logging_is_switched_off_and_on_without_a_restart() {
    let dev = Dev::start("").await;
    let pid = dev.deploy("m", "logging: false").await.replicas[0].pid;
    let caller = dev.caller().await;
    caller.get("/e/m/say?private").await;
    assert_eq!(dev.deploy("m", "logging: true").await.replicas[0].pid, pid);
    let logs = async || {
        caller.get("/e/m/say?public").await;
        dev.run("logs m").await.stdout
    };
    let logs = until("its output is kept", logs, |logs| logs.contains("public")).await;
    assert!(!logs.contains("private") && !logs.contains("is loading"), "{logs}");
}

#[tokio::test]
async fn a_server_whose_every_slot_hangs_in_mid_stream_is_taken_out() {
    let dev = Dev::start("").await;
    dev.deploy("m", "concurrencyLimit: 1\nprobes: {stall: 1s}").await;
    let stream = dev.caller().await.open_stream("m").await;
    dev.until("m", "it is out", |it| problem(it).contains("no request has made progress")).await;
    dev.sandbox.write("m/finish", "");
    assert_eq!(Caller::text(stream).await, "last\n");
    assert_eq!(dev.until("m", "it is back", |it| it.ready == 1).await.replicas[0].restarts, 0);
}
