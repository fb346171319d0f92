//! Losing, draining, copying and removing hosts, and pausing.

use berth_model::api::{DeploymentStatus, Presence, ReplicaState};
use nix::sys::signal::Signal;

use crate::harness::{Cluster, Traffic, assert_has, is_running, until};

fn ready_on(deployment: &DeploymentStatus) -> Vec<&str> {
    let ready = deployment.replicas.iter().filter(|replica| replica.state == ReplicaState::Ready);
    let mut hosts: Vec<_> = ready.map(|replica| replica.host.as_str()).collect();
    hosts.sort();
    hosts
}

#[tokio::test]
async fn a_lost_hosts_replicas_are_replaced_and_adopted_when_it_returns() {
    let cluster = Cluster::start(1, &["a", "b", "c"]).await;
    let before = cluster.deploy("m", "scaling: {min: 3}").await;
    let traffic = Traffic::start(&cluster.caller().await, "/e/m/", 1).await;
    cluster.agents[2].send(Signal::SIGSTOP);
    cluster.until_status("it is suspect", |it| it.hosts[2].state == Presence::Suspect).await;
    let repaired = cluster.until("m", "it is repaired", |it| it.ready == 3).await;
    assert_eq!(
        (repaired.replicas.len(), cluster.status().await.hosts[2].state),
        (4, Presence::Lost)
    );

    cluster.agents[2].send(Signal::SIGCONT);
    let after = cluster.until("m", "the surplus is gone", |it| it.replicas.len() == 3).await;
    assert_eq!(ready_on(&after), ["a0", "a1", "a2"]);
    let on_a2 =
        |it: &DeploymentStatus| it.replicas.iter().find(|it| it.host.as_str() == "a2").unwrap().pid;
    assert_eq!(on_a2(&after), on_a2(&before));
    traffic.assert_no_failure().await;
}

#[tokio::test]
async fn a_drained_host_fails_no_request_and_can_then_be_removed() {
    let mut cluster = Cluster::start(1, &["a", "b"]).await;
    cluster.run("host cordon a1").await.ok();
    assert_eq!(ready_on(&cluster.deploy("m", "scaling: {min: 2}").await), ["a0", "a0"]);
    assert_has(&cluster.run("host remove a0").await.failed(), "run `berth host drain a0` first");
    cluster.run("host uncordon a1").await.ok();
    let traffic = Traffic::start(&cluster.caller().await, "/e/m/", 4).await;
    cluster.run("host drain a0").await.ok();
    assert_eq!(ready_on(&cluster.deployment("m").await), ["a1", "a1"]);
    traffic.assert_no_failure().await;

    cluster.run("host remove a0").await.ok();
    assert!(!cluster.agents[0].exit().await.success());
    assert_has(&cluster.agents[0].log(), "this member was removed");
    assert_has(&cluster.run("host drain a0").await.failed(), "there is no agent named a0");
}

#[tokio::test]
async fn a_silent_host_that_was_removed_stops_its_replicas_if_it_returns() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let pid = cluster.deploy("m", "").await.replicas[0].pid.unwrap();
    cluster.agents[0].kill();
    cluster.add_agent("--zone b").await;
    assert_has(&cluster.run("host remove a0").await.failed(), "--force");
    cluster.run("host remove a0 --force").await.ok();
    cluster.until("m", "it has moved", |it| ready_on(it) == ["a1"]).await;
    assert!(is_running(pid));
    cluster.berth.sandbox.restart(&mut cluster.agents[0]);
    assert!(!cluster.agents[0].exit().await.success() && !is_running(pid));
}

#[tokio::test]
async fn a_copy_of_a_running_agent_is_refused_and_reported() {
    let cluster = Cluster::start(1, &["a"]).await;
    cluster.sandbox.copy("a0", "copy");
    let start_copy = async || cluster.run("agent --data-dir copy --zone b").await.failed();
    assert_has(&start_copy().await, "this data directory is a copy");
    assert_has(&start_copy().await, "has not joined a cluster");
    let status = cluster.status().await;
    assert_has(&status.warnings[0], "a copy of agent a0");
    assert_eq!((status.hosts[0].zone.as_str(), status.hosts[0].state), ("a", Presence::Ready));
}

#[tokio::test]
async fn a_wrong_address_shows_in_status_and_a_new_one_moves_the_supervisors() {
    let mut cluster = Cluster::start(1, &[]).await;
    let other = cluster.sandbox.ip_of("a0");
    cluster.add_agent(&format!("--zone a --advertise {other}")).await;
    cluster.deploy("m", "").await;
    let stuck = cluster.until("m", "it has a problem", |it| it.replicas[0].problem.is_some()).await;
    assert_has(
        stuck.replicas[0].problem.as_ref().unwrap(),
        &format!("s0 cannot reach it at {other}"),
    );

    cluster.agents[0].kill();
    cluster.agents[0] =
        cluster.sandbox.start("a0", &format!("agent --data-dir a0 --zone a --listen {other}"));
    cluster.caller().await.describe("/e/m/").await;
    cluster.until("m", "the problem is gone", |it| it.replicas[0].problem.is_none()).await;
}

#[tokio::test]
async fn a_paused_cluster_starts_nothing_until_it_is_resumed() {
    let cluster = Cluster::start(1, &["a"]).await;
    cluster.run("cluster pause").await.ok();
    cluster.try_apply(&cluster.sandbox.spec("m", ""), "--detach").await.ok();
    until("why says so", async || cluster.run("why m").await.ok(), |it| it.contains("is paused"))
        .await;
    assert_eq!(cluster.deployment("m").await.replicas, []);
    cluster.run("cluster resume").await.ok();
    cluster.until("m", "it is ready", |it| it.ready == 1).await;
}

#[tokio::test]
async fn emptying_a_data_directory_stops_its_replicas() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let pid = cluster.deploy("m", "").await.replicas[0].pid.unwrap();
    cluster.agents[0].kill();
    std::fs::remove_dir_all(cluster.sandbox.path("a0")).unwrap();
    until("it has stopped", async || is_running(pid), |running| !running).await;
}
