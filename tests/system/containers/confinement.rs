//! What a container may use, and who can reach it.

use std::process::Command;

use super::engine::HOST;
use super::{Kind, Site, on_both_engines};
use crate::harness::{Sandbox, assert_has, until};

on_both_engines!(
    no_other_host_or_container_can_reach_in,
    limits_hold_and_a_cache_outlives_a_rollout
);

async fn no_other_host_or_container_can_reach_in(kind: Kind) {
    let site = Site::start(kind, "").await;
    let replicas = site.deploy("m", "scaling: {min: 2}").await.replicas;
    let find_ip = "ip -4 -o addr show eth0 | awk '{print $4}' | cut -d/ -f1";
    let ip = site.inside(replicas[0].pid, find_ip).await.ok().trim().to_owned();
    let network = site.sandbox.network.as_ref().unwrap();
    let (neighbour, host) = (network.namespace_file("neighbour"), network.ip_of(HOST));
    site.engine.sh(&format!("nsenter --net={neighbour} ip route add {ip} via {host}")).await;
    let sibling = format!("/proc/{}/ns/net", replicas[1].pid.unwrap());
    let reaches = async |namespace: &str, address: &str| {
        let mut dial = Command::new("nsenter");
        dial.arg(format!("--net={namespace}"));
        dial.args([
            "timeout",
            "2",
            "bash",
            "-c",
            &format!("exec 3<>/dev/tcp/{}", address.replace(':', "/")),
        ]);
        Sandbox::run(dial).await.succeeded
    };
    let server = format!("{ip}:8080");
    let intruders = async || [reaches(&neighbour, &server).await, reaches(&sibling, &server).await];

    // So that only berth's rules stand in the way, and not the engine's.
    site.engine
        .sh("iptables -I FORWARD -j ACCEPT; sysctl -qw net.bridge.bridge-nf-call-iptables=0 || :")
        .await;
    assert_eq!(intruders().await, [false, false]);
    assert!(reaches(&network.namespace_file(HOST), &server).await);
    assert!(reaches(&sibling, &site.scheduler_address(0)).await, "it can call out");
    assert_eq!(site.inside(replicas[0].pid, "ip -6 -o addr").await.ok(), "");

    // Without them both get in, which shows that the test can tell. The agent puts them back.
    site.agents[0].send(nix::sys::signal::Signal::SIGSTOP);
    site.engine.sh("nft list tables | grep berth_ | sed 's/^/delete /' | nft -f -").await;
    until("both get in", intruders, |reached| *reached == [true, true]).await;
    site.agents[0].send(nix::sys::signal::Signal::SIGCONT);
    until("both are shut out again", intruders, |reached| *reached == [false, false]).await;
}

async fn limits_hold_and_a_cache_outlives_a_rollout(kind: Kind) {
    let site = Site::start(kind, "").await;
    let spec = |version| {
        format!("  V: {version}\ncache: [/var/hub]\nresources: {{cpu: 0.5, memory: 96Mi}}")
    };
    let pid = site.deploy("m", &spec(1)).await.replicas[0].pid;
    assert_has(&site.inside(pid, "grep /dev/shm /proc/1/mounts").await.ok(), "size=49152k");
    let quota = "cat /sys/fs/cgroup/cpu/cpu.cfs_quota_us || cat /sys/fs/cgroup/cpu.max";
    assert!(site.inside(pid, quota).await.ok().starts_with("50000"));
    let status = procfs::process::Process::new(pid.unwrap() as i32).unwrap().status().unwrap();
    let (net_raw, sys_admin) = (1 << 13, 1 << 21);
    assert_eq!((status.capbnd.unwrap() & (net_raw | sys_admin), status.nonewprivs), (0, Some(1)));
    assert_has(&site.inside(pid, "touch /control/x").await.failed(), "Read-only");

    site.inside(pid, "echo kept >/var/hub/file").await.ok();
    site.deploy("m", &spec(2)).await;
    let replaced = site.until("m", "the old one is gone", |it| it.replicas.len() == 1).await;
    assert_eq!(site.inside(replaced.replicas[0].pid, "cat /var/hub/file").await.ok(), "kept\n");

    site.sandbox.write("m/hog", "");
    let failure = site.try_apply(&site.spec("m", &spec(3)), "").await.failed();
    assert_has(&failure, "ran out of memory at its limit of 96Mi");
}
