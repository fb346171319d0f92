//! From pull to clean-up.

use berth_model::api::ReplicaState;
use nix::sys::signal::Signal;

use super::{Engine, IMAGE, Kind, LOGIN, Site, on_both_engines};
use crate::harness::{
    Caller, Dev, Sandbox, Traffic, assert_has, is_running, signal, until, until_true,
};

on_both_engines!(
    an_image_is_pulled_serves_scales_drains_and_is_cleared_away,
    a_container_outlives_its_agent_and_its_engine,
    a_hung_probe_or_a_removed_image_is_got_over_and_a_hung_engine_holds_nothing_up,
    what_cannot_be_pulled_or_reached_is_named_and_holds_nothing
);

async fn an_image_is_pulled_serves_scales_drains_and_is_cleared_away(kind: Kind) {
    let site = Site::start(kind, "--keep-images 1s").await;
    site.run_with_input("secret set key", "hunter2-hunter2").await.ok();
    site.sandbox.write("m/weights.bin", "weights");
    let rest = format!(
        "  KEY: {{secret: key}}\nport: 8000\nargs: [$(PORT), $(MODEL)]\nhealth: /health\n\
         artifacts: {{MODEL: 'file://{}'}}\nresources: {{cpu: 0.25}}\n\
         scaling: {{max: 2, utilization: {{interval: 1s, window: 3s}}}}",
        site.sandbox.path("m/weights.bin").display()
    );
    let pid = site.deploy("m", &rest).await.replicas[0].pid;
    let caller = site.caller().await;
    let seen = caller.describe("/e/m/").await;
    assert_eq!(seen["args"], serde_json::json!(["8000", "/berth/artifacts/MODEL/weights.bin"]));
    assert_eq!(
        [&seen["env"]["KEY"], &seen["env"]["NVIDIA_VISIBLE_DEVICES"]],
        ["hunter2-hunter2", "void"]
    );
    assert_eq!(site.inside(pid, "cat /berth/artifacts/MODEL/weights.bin").await.ok(), "weights");
    assert_has(&site.run("logs m").await.ok(), " | test-model is loading");

    let traffic = Traffic::start(&caller, "/e/m/", 1).await;
    site.sandbox.write("m/cpu", "225");
    site.until("m", "it has grown on its CPU", |it| it.ready == 2).await;
    site.sandbox.remove("m/cpu");
    site.until("m", "it has shrunk", |it| it.replicas.len() == 1).await;
    traffic.assert_no_failure().await;

    let stream = caller.open_stream("m").await;
    site.run("delete m --detach").await.ok();
    site.until("m", "it is stopping", |it| it.replicas[0].state == ReplicaState::Stopping).await;
    site.sandbox.write("m/finish", "");
    assert_eq!(Caller::text(stream).await, "last\n");
    site.until_status("it is gone", |it| it.deployments.is_empty()).await;
    assert_eq!(site.engine.sh("$cli ps --all --quiet").await, "");
    site.engine.until("all=$($cli images --quiet) && test -z \"$all\"").await;
}

async fn a_container_outlives_its_agent_and_its_engine(kind: Kind) {
    let mut site = Site::start(kind, "").await;
    let probes = "probes: {live: {exec: [/bin/sh, -c, 'test ! -e /control/dead'], interval: 1s, timeout: 30s, failures: 1}}";
    let pid = site.deploy("m", probes).await.replicas[0].pid;
    let caller = site.caller().await;
    assert_eq!(caller.describe("/e/m/").await["args"], serde_json::json!(["default"]));
    let (stream, mut traffic) =
        (caller.open_stream("m").await, Traffic::start(&caller, "/e/m/", 1).await);
    site.engine.stop_registry();

    site.cluster.berth.sandbox.restart(&mut site.cluster.agents[0]);
    traffic.flows().await;
    site.engine.stop();
    site.until_status("the engine is missed", |it| it.hosts[0].engine.is_none()).await;
    traffic.flows().await;
    site.engine.start_again().await;
    site.sandbox.write("m/finish", "");
    assert_eq!(Caller::text(stream).await, "last\n");
    let logs = async || {
        caller.get("/e/m/say?still-heard").await;
        site.run("logs m").await.ok()
    };
    until("its output is kept again", logs, |logs| logs.contains("still-heard")).await;
    traffic.assert_no_failure().await;
    let kept = site.until("m", "it is ready", |it| it.ready == 1).await;
    assert_eq!((kept.replicas[0].pid, kept.replicas[0].restarts), (pid, 0));

    site.sandbox.write("m/dead", "");
    site.until("m", "its probe restarts it", |it| it.replicas[0].restarts > 0).await;
    site.sandbox.remove("m/dead");
    let pid = site.until("m", "it is back", |it| it.ready == 1).await.replicas[0].pid;

    let supervisor =
        site.sandbox.processes().into_iter().find(|(_, line)| line.contains("supervise"));
    signal(supervisor.unwrap().0 as u32, Signal::SIGKILL);
    site.until("m", "it runs again, with no registry", |it| {
        it.ready == 1 && it.replicas[0].pid != pid
    })
    .await;
    assert!(!is_running(pid.unwrap()));

    site.engine.stop();
    site.run("delete m").await.ok();
    site.engine.start_again().await;
    site.engine.until_no_container().await;
}

async fn a_hung_probe_or_a_removed_image_is_got_over_and_a_hung_engine_holds_nothing_up(
    kind: Kind,
) {
    let site = Site::start(kind, "").await;
    let rest = "command: [/bin/sh, -ec, 'test ! -e /control/crash; trap \"echo >/hub/stopped; exit\" INT; /test-model & wait']\n\
     cache: [/hub]\n\
     probes: {live: {exec: [/bin/sh, -c, 'echo >>/hub/tries; sleep 600'], interval: 1s, timeout: 1s, failures: 1000}}";
    let pid = site.deploy("m", rest).await.replicas[0].pid;
    let caches = site.sandbox.path("a0/cache/folders/default");
    let hub = std::fs::read_dir(caches).unwrap().next().unwrap().unwrap().path();
    let tries = || std::fs::read(hub.join("tries")).unwrap_or_default().len();
    until_true("the probe has timed out often", || tries() >= 4).await;
    let sleepers = site.inside(pid, "grep -l '^sleep$' /proc/[0-9]*/comm | wc -l").await.ok();
    assert!(sleepers.trim().parse::<u32>().unwrap() <= 1, "{sleepers}");

    site.sandbox.write("m/crash", "");
    signal(pid.unwrap(), Signal::SIGKILL);
    site.engine.until(&format!("$cli rmi {IMAGE}")).await;
    site.sandbox.remove("m/crash");
    let pid = site
        .until("m", "it is back", |it| it.ready == 1 && it.replicas[0].pid != pid)
        .await
        .replicas[0]
        .pid;

    site.engine.send(Signal::SIGSTOP);
    site.run("delete m --detach").await.ok();
    until_true("it has stopped", || !is_running(pid.unwrap())).await;
    assert!(hub.join("stopped").exists(), "it got the image's stop signal");
}

async fn what_cannot_be_pulled_or_reached_is_named_and_holds_nothing(kind: Kind) {
    let site = Site::start(kind, "").await;
    let pid = site.deploy("m", "").await.replicas[0].pid;
    let stolen = format!("name: stolen\nimage: '{IMAGE}'");
    let cases = [
        (site.spec("tag", "").replace(":1'", ":2'"), "", "manifest unknown"),
        (stolen, "--project other", "cannot pull"),
        (
            site.spec("mount", "").replace("mounts: [", "mounts: [{host: /etc, path: /e}, "),
            "",
            "--allow-path",
        ),
        (site.spec("program", "command: [/missing]"), "", "/missing"),
        (
            site.spec("exit", "command: [/bin/sh, -c, 'echo last words; exit 3']"),
            "",
            "status 3\n  | last words",
        ),
    ];
    for (spec, flags, cause) in cases {
        assert_has(&site.try_apply(&spec, flags).await.failed(), cause);
    }
    site.until_status("only one replica is left", |it| it.hosts[0].replicas == 1).await;
    assert_eq!(site.engine.sh("$cli ps --quiet | wc -l").await, "1");
    // One that was being made as its replica stopped is never started, and is cleared away later.
    site.engine.until("test $($cli ps --all --quiet | wc -l) = 1").await;

    let spec = site.spec("hidden", "").replace("0.0.0.0", "127.0.0.1");
    site.try_apply(&spec, "--detach").await.ok();
    site.until("hidden", "the fix is named", |it| {
        it.replicas
            .iter()
            .flat_map(|it| &it.problem)
            .any(|it| it.contains("make it listen on 0.0.0.0:8080"))
    })
    .await;
    assert_eq!(site.deployment("m").await.replicas[0].pid, pid);
}

#[tokio::test]
async fn an_ordinary_users_container_is_not_ready_because_the_port_proxy_is() {
    let sandbox = Sandbox::unprivileged();
    sandbox.write("m/loading", "");
    let engine = Engine::start(&sandbox, Kind::Docker).await;
    engine.sh("chmod 666 socket").await;
    let dev = Dev::start_in(sandbox, &format!("--engine {}", engine.socket())).await;
    dev.run_with_input("secret set registry", LOGIN).await.ok();
    let spec = format!(
        "{{name: m, image: {{name: '{IMAGE}', credentials: {{secret: registry}}}}, \
         mounts: [{{host: {:?}, path: /c}}], env: {{CONTROL: /c, LISTEN: 0.0.0.0}}}}",
        dev.sandbox.path("m")
    );
    dev.try_apply(&spec, "--detach").await.ok();
    let waiting = dev.until("m", "its probe is explained", |it| {
        it.replicas
            .iter()
            .flat_map(|it| &it.problem)
            .any(|it| it.contains("nothing in its container listens"))
    });
    assert_eq!(waiting.await.ready, 0);
    assert_has(&engine.sh("$cli ps --format '{{.Ports}}'").await, "127.0.0.1:");
    dev.sandbox.remove("m/loading");
    dev.until("m", "it is ready", |it| it.ready == 1).await;
    dev.run("delete m").await.ok();
    engine.until_no_container().await;
    drop(engine);
}
