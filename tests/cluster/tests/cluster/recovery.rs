//! Backups, restores, recovery from one survivor, and damaged files.

use berth_model::api::Presence;
use berth_model::state::Automation;
use nix::sys::signal::Signal;

use crate::harness::{Cluster, Traffic, assert_has, is_running, until_true};

const PASSPHRASE: &str = "--passphrase-file passphrase";

#[tokio::test]
async fn a_restored_cluster_stops_nothing_until_it_is_resumed() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let gateway = cluster.add_gateway().await;
    cluster.run_with_input("secret set key", "hidden-value").await.ok();
    let kept = cluster.deploy("kept", "  KEY: {secret: key}").await.replicas.remove(0);
    cluster.sandbox.write("passphrase", "a long passphrase\r\n");
    cluster.run(&format!("cluster backup backup {PASSPHRASE}")).await.ok();
    cluster.add_agent("--zone b").await;
    let later = cluster.deploy("later", "scaling: {min: 2}").await.replicas;
    let kept_traffic = Traffic::start(&gateway, "/e/kept/", 1).await;
    let later_traffic = Traffic::start(&gateway, "/e/later/", 1).await;

    cluster.schedulers[0].kill();
    std::fs::rename(cluster.sandbox.path("s0"), cluster.sandbox.path("lost")).unwrap();
    cluster.sandbox.write("passphrase", "a long passphrase");
    cluster.run(&format!("cluster restore backup --data-dir s0 --name s0 {PASSPHRASE}")).await.ok();
    cluster.berth.sandbox.restart(&mut cluster.schedulers[0]);
    let status = cluster.until_status("both hosts tell what they run", |it| {
        it.hosts.iter().flat_map(|host| &host.unknown_replicas).count() == 2
            && it.deployments[0].ready == 1
    });
    let status = status.await;
    assert!(
        status.epoch > 1
            && status.automation == Automation::Restored
            && status.deployments.len() == 1
    );
    later_traffic.assert_no_failure().await;

    cluster.run("cluster resume").await.ok();
    until_true("the unknown replicas stop", || later.iter().all(|it| !is_running(it.pid.unwrap())))
        .await;
    kept_traffic.assert_no_failure().await;
    assert_eq!(cluster.deployment("kept").await.replicas[0].pid, kept.pid);
    cluster.deploy("new", "  KEY: {secret: key}").await;
    assert_eq!(gateway.describe("/e/new/").await["env"]["KEY"], "hidden-value");
}

#[tokio::test]
async fn one_survivor_recovers_every_change_and_fences_the_others() {
    let mut cluster = Cluster::start(3, &["a"]).await;
    let pid = cluster.deploy("m", "").await.replicas[0].pid;
    assert_has(&cluster.run("cluster recover --data-dir s0").await.failed(), "is in use");
    cluster.schedulers[0].kill();
    assert_has(&cluster.run("cluster recover --data-dir s0").await.failed(), "is running");
    cluster.schedulers.iter_mut().for_each(|scheduler| scheduler.kill());
    cluster.run("cluster recover --data-dir s0").await.ok();
    cluster.berth.sandbox.restart(&mut cluster.schedulers[0]);
    cluster.until_status("the host is back", |it| it.hosts[0].state == Presence::Ready).await;
    cluster.run("cluster resume").await.ok();
    cluster.deploy("after", "").await;

    cluster.berth.sandbox.restart(&mut cluster.schedulers[1]);
    assert!(!cluster.schedulers[1].exit().await.success());
    assert_has(&cluster.schedulers[1].log(), "this member was removed");
    assert_eq!(cluster.status().await.schedulers.len(), 1);
    assert_eq!(cluster.deployment("m").await.replicas[0].pid, pid);
}

#[tokio::test]
async fn a_bad_backup_or_passphrase_is_refused_and_overwrites_nothing() {
    let mut cluster = Cluster::start(1, &[]).await;
    cluster.sandbox.write("passphrase", "a long passphrase");
    cluster.run(&format!("cluster backup backup {PASSPHRASE}")).await.ok();
    cluster.schedulers[0].kill();
    let restore = async |file, dir| {
        cluster.run(&format!("cluster restore {file} --data-dir {dir} {PASSPHRASE}")).await
    };
    assert_has(&restore("backup", "s0").await.failed(), "already holds a scheduler");
    let whole = std::fs::read(cluster.sandbox.path("backup")).unwrap();
    std::fs::write(cluster.sandbox.path("cut"), &whole[..whole.len() - 1]).unwrap();
    assert_has(&restore("cut", "new").await.failed(), "it is damaged");
    cluster.sandbox.write("passphrase", "another passphrase");
    assert_has(&restore("backup", "new").await.failed(), "the passphrase is wrong");
    assert!(!cluster.sandbox.path("new/raft.redb").exists());
}

#[tokio::test]
async fn a_damaged_log_is_named_and_never_half_read() {
    let mut cluster = Cluster::start(1, &[]).await;
    cluster.try_apply(&cluster.sandbox.spec("needle", ""), "--detach").await.ok();
    cluster.schedulers[0].stop(Signal::SIGTERM).await;
    let path = cluster.sandbox.path("s0/raft.redb");
    let whole = std::fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    for at in (0..whole.len()).filter(|at| whole[*at..].starts_with(b"needle")) {
        flipped[at] ^= 1;
    }
    let scrambled =
        whole.iter().enumerate().map(|(at, byte)| if at < 4096 { *byte } else { !byte }).collect();
    for damaged in [flipped, scrambled, whole[..whole.len() / 2].to_vec(), vec![7; 100]] {
        std::fs::write(&path, damaged).unwrap();
        let words = format!("scheduler --data-dir s0 --listen {}", cluster.scheduler_address(0));
        let error = cluster.run(&words).await.failed();
        assert!(error.starts_with("error: ") && error.contains("raft.redb"), "{error}");
    }
}
