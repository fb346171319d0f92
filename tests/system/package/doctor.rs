//! `berth doctor` against a real cluster, with and without a firewall in the way.

use crate::cluster_of_hosts;
use crate::harness::{Cluster, Output, Sandbox, assert_has};

const CLIENT: &str = "s0/client.toml";

async fn run_on(cluster: &Cluster, host: &str, program: &str, words: &str, config: &str) -> Output {
    let mut command = cluster.sandbox.network.as_ref().unwrap().command_on(host, program.as_ref());
    command.args(words.split(' ')).current_dir(cluster.sandbox.path(""));
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin").env("BERTH_CONFIG", config);
    Sandbox::run(command).await
}

/// On the gateway's host. An empty `config` leaves it only the data directory.
async fn doctor(cluster: &Cluster, config: &str) -> Output {
    let berth = env!("CARGO_BIN_EXE_berth-under-test");
    run_on(cluster, "g0", berth, "doctor --data-dir g0", config).await
}

async fn drop_incoming(cluster: &Cluster, host: &str, packets: &str) {
    let table = format!(
        "table inet test {{ chain input {{ type filter hook input priority 0; {packets} drop; }}; }}"
    );
    run_on(cluster, host, "nft", &table, "").await.ok();
}

#[tokio::test]
async fn the_doctor_passes_a_sound_cluster_and_names_each_blocked_port() {
    let mut cluster = cluster_of_hosts(1, &["a", "b"]).await;
    cluster.deploy("m", "scaling: {min: 1, max: 1}").await;
    cluster.add_gateway().await;
    let report = doctor(&cluster, CLIENT).await.ok();
    for line in ["g0 is writable", "within 5s", "completes a QUIC handshake", "reached 2 of 2"] {
        assert_has(&report, line);
    }
    let report = doctor(&cluster, "").await.ok();
    for line in ["not checked: set BERTH_CONFIG", "completes a QUIC handshake", "reached 1 of 1"] {
        assert_has(&report, line);
    }

    let from_gateway = format!("ip saddr {}", cluster.sandbox.ip_of("g0"));
    drop_incoming(&cluster, "s0", &format!("{from_gateway} udp dport 7400")).await;
    for host in ["a0", "a1"] {
        drop_incoming(&cluster, host, &format!("{from_gateway} tcp dport 21000-21999")).await;
    }
    let blocked = doctor(&cluster, CLIENT).await;
    assert_has(&blocked.stdout, "fix: check that it is running, and allow UDP port 7400");
    for host in ["a0", "a1"] {
        let ip = cluster.sandbox.ip_of(host);
        assert_has(&blocked.stdout, &format!("fix: allow TCP to the agent's --port-range on {ip}"));
    }
    assert_has(&blocked.failed(), "3 checks failed");
}

#[tokio::test]
async fn the_doctor_reports_damaged_files_and_goes_on() {
    let cluster = cluster_of_hosts(1, &[]).await;
    cluster.sandbox.write("g0/identity", "garbage");
    let output = doctor(&cluster, "missing.toml").await;
    for line in ["g0/identity: it is damaged", "cannot read missing.toml", "cgroups"] {
        assert_has(&output.stdout, line);
    }
    assert!(output.stdout.contains("FAIL  data") && !output.succeeded, "{output:#?}");
}
