//! Losing schedulers, agents and whole clusters.

use berth_model::api::RaftRole;
use nix::sys::signal::Signal;

use crate::harness::{
    Caller, Cluster, Dev, Sandbox, Traffic, assert_has, is_running, pids, signal, until,
};

#[tokio::test]
async fn six_replicas_spread_over_three_zones_and_survive_the_leader() {
    let mut cluster = Cluster::start(3, &["a", "b", "c"]).await;
    let gateway = cluster.add_gateway().await;
    let before = cluster.deploy("m", "scaling: {min: 6}").await;
    let mut zones: Vec<_> = before.replicas.iter().map(|replica| replica.zone.as_str()).collect();
    zones.sort();
    assert_eq!(zones, ["a", "a", "b", "b", "c", "c"]);

    let traffic = Traffic::start(&gateway, "/e/m/", 8).await;
    let leader = cluster.leader().await;
    cluster.schedulers[leader].kill();
    cluster.deploy("next", "").await;
    gateway.describe("/e/next/").await;
    traffic.assert_no_failure().await;
    assert_ne!(cluster.leader().await, leader);
    assert_eq!(pids(&cluster.deployment("m").await), pids(&before));
}

#[tokio::test]
async fn any_of_five_schedulers_takes_any_call_and_two_can_fail() {
    let mut cluster = Cluster::start(5, &["a"]).await;
    let token = cluster.join_token("scheduler").await;
    let sixth =
        format!("scheduler --data-dir s5 --listen {} --join {token}", cluster.scheduler_address(5));
    assert_has(&cluster.run(&sixth).await.failed(), "already has 5 schedulers");
    cluster.schedulers[0].kill();
    cluster.schedulers[1].kill();
    for index in 2..5 {
        let name = format!("m{index}");
        cluster.sandbox.write("spec.yaml", &cluster.sandbox.spec(&name, ""));
        for words in ["apply -f spec.yaml".into(), format!("logs {name}"), format!("delete {name}")]
        {
            let mut command = cluster.sandbox.command(&words);
            command.env("BERTH_API", format!("https://{}", cluster.scheduler_address(index)));
            command
                .env("BERTH_CA_FILE", "s0/ca.pem")
                .env("BERTH_TOKEN", cluster.env("BERTH_TOKEN").await);
            assert_has(&Sandbox::run(command).await.ok(), &name);
        }
    }

    cluster.schedulers[2].kill();
    let status = cluster.until_status("it is stale", |status| status.stale).await;
    assert_eq!(status.schedulers.iter().filter(|it| it.role == RaftRole::Learner).count(), 0);
    assert_has(&cluster.run("delete m").await.failed(), "nothing was changed");
}

#[tokio::test]
async fn a_cluster_comes_back_whole_after_every_process_has_died() {
    let mut cluster = Cluster::start(3, &["a", "b"]).await;
    let gateway = cluster.add_gateway().await;
    cluster.deploy("one", "scaling: {min: 2}").await;
    cluster.deploy("two", "").await;

    let Cluster { schedulers, agents, gateways, berth } = &mut cluster;
    let mut services: Vec<_> = agents.iter_mut().chain(schedulers).chain(gateways).collect();
    services.iter_mut().for_each(|service| service.kill());
    let supervisors =
        berth.sandbox.processes().into_iter().filter(|(_, line)| line.contains("supervise"));
    supervisors.for_each(|(pid, _)| signal(pid as u32, Signal::SIGKILL));
    until("nothing runs", async || berth.sandbox.processes(), Vec::is_empty).await;
    services.into_iter().for_each(|service| berth.sandbox.restart(service));

    cluster.gateways[0].until_logged("serving").await;
    for (name, replicas) in [("one", 2), ("two", 1)] {
        cluster.until(name, "it is back", |it| it.ready == replicas).await;
        gateway.describe(&format!("/e/{name}/")).await;
    }
}

#[tokio::test]
async fn ctrl_c_of_dev_leaves_no_process_and_its_deployments_come_back() {
    let flags = "--cpus 8 --simulate a:l4:2";
    let mut dev = Dev::start(flags).await;
    dev.deploy("cpu", "scaling: {min: 2}").await;
    // Its child leaves the process group and ignores SIGTERM.
    let stubborn = dev.sandbox.spec("gpu", "resources: {gpu: {count: 1}}").replace(
        "command: [",
        r#"command: [sh, -c, "(trap '' TERM; exec setsid sleep 600) & exec $0", "#,
    );
    dev.try_apply(&stubborn, "").await.ok();
    assert!(dev.sandbox.processes().iter().any(|(_, line)| line == "sleep 600"));

    dev.service.stop(Signal::SIGINT).await;
    assert_eq!(dev.sandbox.processes(), []);

    dev.start_again(flags).await;
    for (name, replicas) in [("cpu", 2), ("gpu", 1)] {
        dev.until(name, "it is back", |it| it.ready == replicas).await;
        dev.caller().await.describe(&format!("/e/{name}/")).await;
    }
}

#[tokio::test]
async fn a_simulated_host_goes_when_it_is_no_longer_asked_for() {
    let mut dev = Dev::start("--simulate a:l4:1").await;
    let before = dev.deploy("m", "resources: {gpu: {count: 1}}").await;
    dev.start_again("--simulate a:t4:1").await;
    dev.until("m", "it has moved", |it| {
        it.ready == 1 && it.replicas[0].id != before.replicas[0].id
    })
    .await;
    assert!(!is_running(pids(&before)[0]));
    let status = dev.status().await;
    let kinds: Vec<_> =
        status.hosts.iter().flat_map(|host| &host.gpus).map(|gpu| gpu.kind.as_str()).collect();
    assert_eq!(kinds, ["t4"]);
}

#[tokio::test]
async fn a_killed_agent_cuts_no_stream_and_adopts_its_replicas() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let before = cluster.deploy("m", "").await;
    let stream = cluster.caller().await.open_stream("m").await;
    cluster.berth.sandbox.restart(&mut cluster.agents[0]);
    cluster.deploy("after", "").await;
    cluster.sandbox.write("m/finish", "");
    assert_eq!(Caller::text(stream).await, "last\n");
    assert_eq!(pids(&cluster.until("m", "it is ready", |it| it.ready == 1).await), pids(&before));
    cluster.run("delete m").await.ok();
    assert!(!is_running(pids(&before)[0]));
}

#[tokio::test]
async fn serving_and_restarts_go_on_with_no_scheduler() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let crashing = cluster.deploy("crashing", "").await;
    let steady = cluster.deploy("steady", "").await;
    let gateway = cluster.add_gateway().await;
    until("the routes are saved", async || cluster.sandbox.path("g0/routes").exists(), |it| *it)
        .await;
    cluster.schedulers[0].kill();

    cluster.berth.sandbox.restart(&mut cluster.gateways[0]);
    cluster.gateways[0].until_logged("serving").await;
    let traffic = Traffic::start(&gateway, "/e/steady/", 2).await;
    signal(pids(&crashing)[0], Signal::SIGKILL);
    until("it has died", async || is_running(pids(&crashing)[0]), |it| !it).await;
    gateway.describe("/e/crashing/").await;

    cluster.berth.sandbox.restart(&mut cluster.schedulers[0]);
    assert_eq!(
        pids(&cluster.until("steady", "it is heard of", |it| it.ready == 1).await),
        pids(&steady)
    );
    assert_eq!(
        cluster.until("crashing", "it is heard of", |it| it.ready == 1).await.replicas[0].restarts,
        1
    );
    traffic.assert_no_failure().await;
}
