//! Schedulers and gateways coming, going and moving.

use berth_model::api::{Presence, RaftRole, Status};
use nix::sys::signal::Signal;

use crate::harness::{Cluster, assert_has};

#[tokio::test]
async fn a_leader_that_is_stopped_hands_over_before_it_goes() {
    let mut cluster = Cluster::start(3, &[]).await;
    let leader = cluster.leader().await;
    let before = cluster.schedulers[leader].log().len();
    cluster.schedulers[leader].stop(Signal::SIGTERM).await;
    let successor = cluster.leader().await;
    assert_has(
        &cluster.schedulers[leader].log()[before..],
        &format!("scheduler s{successor} leads"),
    );
}

#[tokio::test]
async fn a_removed_leader_stops_and_can_return_only_as_a_new_member() {
    let mut cluster = Cluster::start(3, &["a"]).await;
    let (leader, follower) = (cluster.leader().await, |leader| (leader + 1) % 3);
    cluster.schedulers[follower(leader)].kill();
    cluster.until_status("it is missed", |it| !it.schedulers[follower(leader)].reachable).await;
    let unsafe_removal = cluster.run(&format!("cluster remove scheduler s{leader}")).await;
    assert_has(&unsafe_removal.failed(), "a majority of the schedulers would be unreachable");
    cluster.berth.sandbox.restart(&mut cluster.schedulers[follower(leader)]);
    cluster.until_status("all are back", |it| it.schedulers.iter().all(|it| it.reachable)).await;

    cluster.run(&format!("cluster remove scheduler s{leader}")).await.ok();
    assert!(!cluster.schedulers[leader].exit().await.success());
    cluster.berth.sandbox.restart(&mut cluster.schedulers[leader]);
    assert!(!cluster.schedulers[leader].exit().await.success());
    assert_has(&cluster.schedulers[leader].log(), "this member was removed");

    let (token, address) =
        (cluster.join_token("scheduler").await, cluster.scheduler_address(leader));
    let _new = cluster
        .sandbox
        .start("new", &format!("scheduler --data-dir new --listen {address} --join {token}"));
    let all_vote =
        |it: &Status| it.schedulers.iter().filter(|it| it.role != RaftRole::Learner).count() == 3;
    cluster.until_status("three vote again", all_vote).await;
    cluster.schedulers[follower(leader)].kill();
    cluster.deploy("m", "").await;
}

#[tokio::test]
async fn a_scheduler_that_has_lost_part_of_its_log_will_not_vote() {
    let mut cluster = Cluster::start(3, &[]).await;
    let follower = if cluster.leader().await == 2 { 1 } else { 2 };
    let (dir, other) = (format!("s{follower}"), 3 - follower);
    cluster.schedulers[follower].kill();
    cluster.sandbox.copy(&dir, "old");
    cluster.berth.sandbox.restart(&mut cluster.schedulers[follower]);
    // With the third down, this write is certain to be in its log.
    cluster.until_status("all are back", |it| it.schedulers.iter().all(|it| it.reachable)).await;
    cluster.schedulers[other].send(Signal::SIGSTOP);
    cluster.join_token("agent").await;
    cluster.schedulers[other].send(Signal::SIGCONT);
    cluster.schedulers[follower].kill();

    let as_member = |dir: &str| {
        format!("scheduler --data-dir {dir} --listen {}", cluster.scheduler_address(follower))
    };
    assert_has(&cluster.run(&as_member("old")).await.failed(), "log has lost entries");
    cluster.sandbox.remove(&format!("{dir}/raft.redb"));
    assert_has(&cluster.run(&as_member(&dir)).await.failed(), "join as a new scheduler");
}

#[tokio::test]
async fn every_address_can_change_at_once_given_one_of_them() {
    let mut cluster = Cluster::start(3, &["a"]).await;
    let gateway = cluster.add_gateway().await;
    let pid = cluster.deploy("m", "").await.replicas[0].pid;
    let moved: Vec<_> = (10..13).map(|index| cluster.scheduler_address(index)).collect();
    let Cluster { schedulers, agents, gateways, berth } = &mut cluster;
    schedulers.iter_mut().for_each(|scheduler| scheduler.kill());
    for (index, scheduler) in schedulers.iter_mut().enumerate() {
        let words =
            format!("scheduler --data-dir s{index} --listen {} --peer {}", moved[index], moved[2]);
        *scheduler = berth.sandbox.start(&format!("s{index}"), &words);
    }
    for member in agents.iter_mut().chain(gateways) {
        berth.sandbox.restart_with(member, &format!("--peer {}", moved[2]));
    }

    let recorded = |it: &Status| it.schedulers.iter().map(|it| &it.address).eq(&moved);
    cluster
        .until_status("all have moved", |it| recorded(it) && it.hosts[0].state == Presence::Ready)
        .await;
    cluster.schedulers[2].kill();
    cluster.deploy("next", "").await;
    gateway.describe("/e/next/").await;
    assert_eq!(cluster.deployment("m").await.replicas[0].pid, pid);
}

#[tokio::test]
async fn supervisors_bar_a_removed_gateway_that_has_not_heard() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let gateway = cluster.add_gateway().await;
    cluster.deploy("m", "").await;
    let mut stream = gateway.open_stream("m").await;
    cluster.gateways[0].send(Signal::SIGSTOP);
    cluster.run("cluster remove gateway g0").await.ok();
    // Assignments arrive in order, so by now the host has heard.
    cluster.deploy("later", "").await;
    cluster.schedulers[0].kill();
    // With no scheduler, it cannot be told.
    cluster.gateways[0].send(Signal::SIGCONT);
    assert!(http_body_util::BodyExt::frame(&mut stream).await.unwrap().is_err());
    cluster.gateways[0].until_logged("cannot reach replica m-").await;

    cluster.berth.sandbox.restart(&mut cluster.schedulers[0]);
    assert!(!cluster.gateways[0].exit().await.success());
    assert_has(&cluster.gateways[0].log(), "this member was removed");
    cluster.caller().await.describe("/e/m/").await;
}

#[tokio::test]
async fn a_copy_of_a_running_scheduler_takes_nothing_from_it() {
    let mut cluster = Cluster::start(3, &[]).await;
    cluster.schedulers[2].kill();
    cluster.sandbox.copy("s2", "copy");
    cluster.berth.sandbox.restart(&mut cluster.schedulers[2]);
    // Only with the original back can this be committed.
    cluster.schedulers[1].kill();
    cluster.until_status("it has a majority", |it| !it.stale).await;
    cluster.join_token("agent").await;
    let copy = format!("scheduler --data-dir copy --listen {}", cluster.scheduler_address(9));
    assert_has(&cluster.run(&copy).await.failed(), "this data directory is a copy");
    cluster.join_token("agent").await;
    assert_eq!(cluster.status().await.schedulers[2].address, cluster.scheduler_address(2));
}

#[tokio::test]
async fn the_only_voter_can_be_removed_only_for_a_learner_that_is_up() {
    let mut cluster = Cluster::start(2, &[]).await;
    cluster.schedulers[1].stop(Signal::SIGTERM).await;
    cluster.until_status("it is missed", |it| !it.schedulers[1].reachable).await;
    assert_has(&cluster.run("cluster remove scheduler s0").await.failed(), "unreachable");
    cluster.berth.sandbox.restart(&mut cluster.schedulers[1]);
    cluster.until_status("it is back", |it| it.schedulers[1].reachable).await;
    cluster.run("cluster remove scheduler s0").await.ok();
    assert!(!cluster.schedulers[0].exit().await.success());
    cluster.join_token("agent").await;
}
