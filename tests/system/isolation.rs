//! What other hosts, and model servers themselves, cannot reach.

use tokio::net::TcpStream;

use crate::cluster_of_hosts;
use crate::harness::assert_has;

#[tokio::test]
async fn a_model_on_another_host_is_reachable_only_through_a_gateway() {
    let mut cluster = cluster_of_hosts(1, &["a"]).await;
    let gateway = cluster.add_gateway().await;
    cluster.deploy("m", "").await;
    let (seen, host) = (gateway.describe("/e/m/").await, cluster.sandbox.ip_of("a0"));
    assert_eq!(cluster.status().await.hosts[0].address, host);
    assert!(
        TcpStream::connect(format!("{host}:{}", seen["env"]["PORT"].as_str().unwrap()))
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_root_agents_replica_has_its_own_cgroup_and_can_read_no_key() {
    let cluster = cluster_of_hosts(1, &["a"]).await;
    let root = cluster.sandbox.path("");
    let script = format!(
        "cd {}; grep ^0:: /proc/self/cgroup; \
         cat a0/identity a0/assignments a0/replicas/$BERTH_REPLICA/launch s0/identity s0/raft.redb \
         s0/admin-token s0/client.toml 2>&1 | grep -c 'Permission denied'; exit 1",
        root.display()
    );
    let spec = serde_json::json!({"name": "m", "command": ["sh", "-c", script]});
    let error = cluster.try_apply(&spec.to_string(), "").await.failed();
    assert_has(&error, "/berth/berth-");
    assert_has(&error, "/model\n  | 7\n");
}

#[tokio::test]
async fn a_host_process_is_held_to_its_stated_cpu_and_memory() {
    let cluster = cluster_of_hosts(1, &["a"]).await;
    cluster.sandbox.write("m/cpu", "1000");
    cluster.deploy("m", "resources: {cpu: 0.1}").await;
    let is_capped = |percent| (90.0..=110.0).contains(&percent);
    cluster.until("m", "it uses its limit", |it| it.cpu_percent.is_some_and(is_capped)).await;

    cluster.sandbox.write("big/hog", "");
    let spec = cluster.sandbox.spec("big", "resources: {memory: 64Mi}");
    assert_has(
        &cluster.try_apply(&spec, "").await.failed(),
        "ran out of memory at its limit of 64Mi",
    );
}
