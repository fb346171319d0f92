//! Deploys that succeed, fail and replace one another.

use berth_model::api::{DeploymentState, ReplicaState};

use crate::harness::{Caller, Cluster, Dev, Sandbox, Traffic, assert_has, until};

#[tokio::test]
async fn a_command_that_cannot_start_fails_with_its_last_lines_and_holds_nothing() {
    let dev = Dev::start("--simulate a:l4:2").await;
    let gpu = "name: m\nresources: {gpu: {count: 1}}\nscaling: {min: 2}\n";
    for (command, expected) in [
        (
            r#"[sh, -c, "printf 'no weights\\033[2J' >&2; exit 3"]"#,
            "exited with status 3\n  | no weights\\u{1b}[2J",
        ),
        ("[no-such-program]", "cannot run \"no-such-program\": No such file"),
        ("[sleep, 600]\ndeployTimeout: 1s", "0 of 2 replicas were ready after deployTimeout (1s)"),
    ] {
        assert_has(
            &dev.try_apply(&format!("{gpu}command: {command}"), "").await.failed(),
            expected,
        );
        let status = dev.status().await;
        assert_eq!(
            (status.deployments[0].state, &status.deployments[0].replicas[..]),
            (DeploymentState::Failed, &[][..])
        );
        assert!(
            status
                .hosts
                .iter()
                .all(|host| host.cpus_booked == 0.0 && host.memory_booked_bytes == 0)
        );
        assert!(
            status.hosts.iter().flat_map(|host| &host.gpus).all(|gpu| gpu.device.replica.is_none())
        );
        assert_eq!(dev.sandbox.processes().len(), 1, "only `berth dev` itself");
        assert_eq!(dev.caller().await.get("/e/m/").await.0, 503);
    }
    assert_eq!(dev.deploy("m", "").await.ready, 1);
}

#[tokio::test]
async fn a_changed_spec_replaces_replicas_one_at_a_time_replacement_first() {
    let dev = Dev::start("--cpus 8").await;
    dev.deploy("m", "  VERSION: 1\nscaling: {min: 3}").await;
    let caller = dev.caller().await;
    let traffic = Traffic::start(&caller, "/e/m/", 4).await;

    dev.sandbox.write("m/loading", "");
    dev.try_apply(&dev.sandbox.spec("m", "  VERSION: 1.10\nscaling: {min: 3}"), "--detach")
        .await
        .ok();
    let waiting = dev
        .until("m", "a replacement runs", |it| {
            it.replicas.iter().filter(|r| r.pid.is_some()).count() == 4
        })
        .await;
    assert_eq!((waiting.ready, waiting.replicas.iter().filter(|it| it.outdated).count()), (3, 3));
    dev.sandbox.remove("m/loading");
    dev.until("m", "all are replaced", |it| {
        assert!(it.ready >= 3 && it.replicas.len() <= 4, "{it:#?}");
        it.state == DeploymentState::Deployed && it.replicas.iter().all(|replica| !replica.outdated)
    })
    .await;
    traffic.assert_no_failure().await;
    assert_eq!(caller.describe("/e/m/").await["env"]["VERSION"], "1.10");
}

#[tokio::test]
async fn a_failed_update_and_a_change_of_settings_restart_nothing() {
    let dev = Dev::start("--cpus 8").await;
    let first = dev.deploy("m", "").await.replicas.remove(0);
    let error =
        dev.try_apply("name: m\ncommand: [sh, -c, 'echo broken; exit 1']", "").await.failed();
    assert_has(&error, "the version before it stays");
    assert_has(&dev.run("logs m").await.ok(), "failed deploy | broken");
    let kept = dev.deployment("m").await;
    assert_eq!(
        (kept.state, kept.replicas.len(), kept.replicas[0].pid),
        (DeploymentState::RolledBack, 1, first.pid)
    );

    let grown = dev.deploy("m", "scaling: {min: 2, max: 5}").await;
    assert_eq!(
        (grown.state, grown.ready, grown.replicas[0].pid),
        (DeploymentState::Deployed, 2, first.pid)
    );
    assert_has(
        &dev.try_apply(&dev.sandbox.spec("m", "scaling: {min: 2, max: 5}"), "").await.ok(),
        "unchanged",
    );
}

#[tokio::test]
async fn deleting_lets_an_open_stream_finish_before_its_gpu_is_freed() {
    let dev = Dev::start("--simulate a:l4:1").await;
    dev.deploy("m", "resources: {gpu: {count: 1}}").await;
    let caller = dev.caller().await;
    let stream = caller.open_stream("m").await;
    dev.run("delete m --detach").await.ok();
    dev.try_apply(&dev.sandbox.spec("next", "resources: {gpu: {count: 1}}"), "--detach").await.ok();
    until("the endpoint is gone", async || caller.get("/e/m/").await.0, |status| *status == 404)
        .await;
    assert_eq!(dev.deployment("m").await.replicas[0].state, ReplicaState::Stopping);
    assert_eq!(dev.deployment("next").await.pending, 1);

    dev.sandbox.write("m/finish", "");
    assert_eq!(Caller::text(stream).await, "last\n");
    dev.until("next", "it has the GPU", |it| it.ready == 1).await;
    assert_has(&dev.run("why m").await.failed(), "there is no deployment named m");
}

#[tokio::test]
async fn a_missing_artifact_fails_the_deploy_with_the_cause_and_holds_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("models/other", "");
    let models = sandbox.path("models").display().to_string();
    let dev = Dev::start_in(sandbox, &format!("--simulate a:l4:1 --allow-path {models}")).await;
    let rest = format!("resources: {{gpu: 1}}\nartifacts: {{WEIGHTS: 'file://{models}/weights'}}");
    let error = dev.try_apply(&dev.sandbox.spec("m", &rest), "").await.failed();
    assert_has(&error, "the deploy failed: 3 attempts to prepare a replica failed");
    assert_has(&dev.run("why m").await.ok(), "models/weights");
    assert!(dev.status().await.hosts.iter().all(|host| host.replicas == 0));

    dev.sandbox.write("models/weights", "1");
    assert!(dev.deploy("m", &rest).await.replicas[0].startup.is_some());
    assert_has(&dev.run("why m").await.ok(), "start-up: ");
}

#[tokio::test]
async fn only_host_processes_need_a_trusted_project() {
    let mut cluster = Cluster::start(1, &[]).await;
    cluster.add_agent("--zone a --engine none").await;
    let set_secret = async |name: &str| {
        cluster.run_with_input(&format!("secret set {name} --project team"), "user:word").await
    };
    set_secret("login").await.ok();
    let container = "name: boxed\nimage: {name: m, credentials: {secret: login}}";
    cluster.try_apply(container, "--project team --detach").await.ok();
    assert_has(&cluster.run("why boxed --project team").await.ok(), "cannot run containers (");

    set_secret("key").await.ok();
    let process = cluster.sandbox.spec("m", "  KEY: {secret: key}");
    assert_has(&cluster.try_apply(&process, "--project team").await.failed(), "project trust team");
    cluster.run("project trust team").await.ok();
    cluster.try_apply(&process, "--project team").await.ok();
    cluster.run("project untrust team").await.ok();
    assert_has(&set_secret("key").await.failed(), "project trust team");
    set_secret("login").await.ok();
}

#[tokio::test]
async fn logs_say_so_when_logging_is_off() {
    let dev = Dev::start("").await;
    let first = dev.deploy("m", "").await.replicas.remove(0);
    assert_eq!(dev.deploy("m", "logging: false").await.replicas[0].pid, first.pid);
    assert_has(&dev.run("logs m").await.failed(), "logging is off for m");
}
