//! Mistakes in files and flags.

use crate::harness::{Cluster, Dev, Sandbox, assert_has};

#[tokio::test]
async fn a_file_with_one_bad_spec_is_refused_whole() {
    let dev = Dev::start("").await;
    let good = dev.sandbox.spec("good", "");
    let error = dev
        .try_apply(&format!("{good}---\nname: bad\ncommand: [x]\nscalng: {{}}\n"), "")
        .await
        .failed();
    assert_has(&error, "specs/spec.yaml:9: ");
    assert_has(&error, "scaling");
    assert_eq!(dev.status().await.deployments, []);

    let as_windows_saves_it = format!("\u{feff}# note\n{good}---\n").replace('\n', "\r\n");
    assert_has(&dev.try_apply(&as_windows_saves_it, "").await.ok(), "good: 1 replica ready");
}

#[tokio::test]
async fn a_port_or_data_directory_in_use_is_named() {
    let cluster = Cluster::start(1, &[]).await;
    let same_dir = cluster.run("dev --data-dir s0 --http-port 0 --https-port 0").await.failed();
    assert_has(&same_dir, "the data directory s0 is in use by another berth process");
    let same_port =
        format!("scheduler --init --data-dir other --listen {}", cluster.scheduler_address(0));
    assert_has(&cluster.run(&same_port).await.failed(), "TCP port 7400");

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let error = cluster
        .run(&format!("dev --data-dir dev --http-port {port} --https-port 0"))
        .await
        .failed();
    assert_has(&error, &format!("TCP port {port} on 127.0.0.1 is already in use"));
    assert_has(&error, "--http-port");
}

#[tokio::test]
async fn a_flag_wins_over_a_variable_and_a_variable_over_the_file() {
    let mut sandbox = Sandbox::new();
    sandbox.write(
        "dev.toml",
        "\u{feff}cpus = 3\r\nmemory = '1Gi'\r\nport_range = '22000-22099'\r\nsimulate = ['a:l4:1']",
    );
    sandbox.env = vec![("BERTH_CPUS".into(), "5".into()), ("BERTH_MEMORY".into(), "2Gi".into())];
    let dev = Dev::start_in(sandbox, "--config dev.toml --cpus 7").await;
    let hosts = dev.status().await.hosts;
    let local = hosts.iter().find(|host| host.name.as_str() == "local").unwrap();
    assert_eq!((hosts.len(), local.cpus, local.memory_bytes), (2, 7.0, 2 << 30));

    for (content, expected) in [
        ("cpu = 3", "has no setting \"cpu\""),
        ("http-port = 70000", "70000"),
        ("demo = 'yes'", "true or false"),
        ("\njoin = berth-join-unquoted", "line 2"),
    ] {
        dev.sandbox.write("bad.toml", content);
        let error = dev.run("dev --config bad.toml").await.failed();
        assert_has(&error, "bad.toml");
        assert!(!error.contains("berth-join"), "{error}");
        assert_has(&error, expected);
    }
}
