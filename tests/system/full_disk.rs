//! A scheduler whose disk fills up.

use std::process::Command;

use crate::harness::{Cluster, Sandbox, Traffic, assert_has, until};

/// `s0` keeps its data on a small file system of its own.
async fn with_small_disk(schedulers: usize) -> (Cluster, Unmount) {
    let sandbox = Sandbox::new();
    let dir = sandbox.path("s0");
    std::fs::create_dir(&dir).unwrap();
    let mount =
        Command::new("mount").args(["-t", "tmpfs", "-o", "size=16m", "none"]).arg(&dir).status();
    assert!(mount.unwrap().success());
    (Cluster::start_in(sandbox, schedulers, &["a"]).await, Unmount(dir))
}

struct Unmount(std::path::PathBuf);

impl Drop for Unmount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn fill(cluster: &Cluster) {
    assert!(std::fs::write(cluster.sandbox.path("s0/filler"), vec![1; 17 << 20]).is_err());
}

/// Each has a value that is large and new, so the log soon needs more room.
async fn write(cluster: &Cluster) -> crate::harness::Output {
    let value: String = std::iter::repeat_with(fastrand::alphanumeric).take(16_000).collect();
    cluster.run_with_input(&format!("secret set s{}", fastrand::u32(..)), &value).await
}

#[tokio::test]
async fn a_full_disk_is_named_and_needs_only_space() {
    let (cluster, _disk) = with_small_disk(1).await;
    cluster.deploy("m", "").await;
    let traffic = Traffic::start(&cluster.caller().await, "/e/m/", 1).await;
    fill(&cluster);
    let refused = until("a write fails", async || write(&cluster).await, |it| !it.succeeded).await;
    assert_has(&refused.stderr, "No space left on device");
    assert_has(&cluster.run("delete m").await.failed(), "nothing was changed");
    assert_has(&cluster.status().await.warnings[0], "raft.redb");

    cluster.sandbox.remove("s0/filler");
    cluster.until_status("the warning is gone", |it| it.warnings.is_empty()).await;
    cluster.deploy("after", "").await;
    traffic.assert_no_failure().await;
}

#[tokio::test]
async fn a_leader_with_a_full_disk_steps_aside_and_catches_up_later() {
    let (mut cluster, _disk) = with_small_disk(3).await;
    fill(&cluster);
    let has_filled =
        async || (write(&cluster).await, cluster.schedulers[0].log().contains("No space left"));
    until("its disk is full", has_filled, |it| it.1).await;
    cluster.deploy("m", "").await;

    cluster.sandbox.remove("s0/filler");
    cluster.schedulers[1].kill();
    cluster.until_status("it has a majority again", |it| !it.stale && it.warnings.is_empty()).await;
    cluster.deploy("after", "").await;
}
