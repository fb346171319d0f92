//! Scaling on what gateways count: requests running and waiting, and requests a minute.

use std::time::{Duration, Instant};

use berth_model::api::DeploymentStatus;
use bytes::Bytes;

use crate::harness::{Caller, Cluster, Dev, Traffic, assert_has, counts, last_resize, pids};

#[tokio::test]
async fn waiting_requests_add_replicas_one_by_one_and_idle_ones_go() {
    let dev = Dev::start("--cpus 8").await;
    let rule = "{up: 0.75, down: 0.5, upDelay: 1s, downDelay: 2s}";
    dev.deploy("m", &format!("scaling: {{max: 6, concurrency: {rule}}}")).await;
    // One waits at first, since the limit is 1. Two on three replicas are between the thresholds.
    let requests = dev.caller().await.post_many(2, "/e/m/stream", Bytes::new());
    let has_settled = |it: &DeploymentStatus| {
        it.ready == 3 && it.waiting == Some(0.0) && it.reason.contains("between 0.5 and 0.75")
    };
    let grown = dev.until("m", "it has settled", has_settled).await;
    // The load is a measured mean, so its digits vary.
    assert_has(last_resize(&grown), "running or waiting / (2 replicas x limit 1)");
    assert_has(last_resize(&grown), "at or above 0.75 for 1s of 1s -> 3");

    dev.sandbox.write("m/finish", "");
    assert_eq!(requests.join_all().await, vec![(200, "first\nlast\n".into()); 2]);
    let shrunk = dev.until("m", "it has shrunk", |it| it.replicas.len() == 1).await;
    assert_eq!(counts(&shrunk), [1, 2, 3, 2, 1]);
}

#[tokio::test]
async fn the_implied_limit_holds_across_two_gateways_and_each_request_counts_once() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let gateways = [cluster.add_gateway().await, cluster.add_gateway().await];
    cluster.deploy("m", "scaling: {concurrency: {up: 0.75}}").await;
    let stream = gateways[0].open_stream("m").await;
    // The second gateway takes the replica to be free, and is refused.
    let requests = gateways.each_ref().map(|it| it.post_many(10, "/e/m/", Bytes::new()));
    cluster
        .until("m", "one runs and the rest wait", |it| {
            (it.running, it.waiting, it.requests_per_second) == (Some(1.0), Some(20.0), Some(0.0))
        })
        .await;
    cluster.sandbox.write("m/finish", "");
    assert_eq!(Caller::text(stream).await, "last\n");
    for answers in requests {
        assert!(answers.join_all().await.iter().all(|(status, _)| *status == 200));
    }
    assert_eq!(gateways[1].describe("/e/m/").await["mostRunning"], 1);
}

#[tokio::test]
async fn requests_a_minute_grow_and_shrink_an_otherwise_idle_deployment() {
    let dev = Dev::start("--cpus 8").await;
    let rule = "{requestsPerMinute: 60, interval: 1s, window: 2s}";
    dev.deploy("m", &format!("scaling: {{max: 3, utilization: {rule}}}")).await;
    let traffic = Traffic::start(&dev.caller().await, "/e/m/", 1).await;
    let grown = dev.until("m", "it has grown", |it| it.ready == 3).await;
    assert_has(last_resize(&grown), "requests a minute / target 60");
    traffic.assert_no_failure().await;
    dev.until("m", "it has shrunk", |it| it.replicas.len() == 1).await;
}

#[tokio::test]
async fn a_new_leader_neither_shrinks_a_loaded_deployment_nor_delays_growth() {
    const UP_DELAY: Duration = Duration::from_secs(10);
    let mut cluster = Cluster::start(3, &["a"]).await;
    let gateway = cluster.add_gateway().await;
    let spec = |up: u64, down: u64| {
        format!("scaling: {{max: 2, concurrency: {{upDelay: {up}s, downDelay: {down}s}}}}")
    };
    cluster.deploy("loaded", &spec(1, 1)).await;
    cluster.deploy("growing", &spec(UP_DELAY.as_secs(), 60)).await;
    let _load = gateway.post_many(2, "/e/loaded/stream", Bytes::new());
    let before = cluster.until("loaded", "it has grown", |it| it.ready == 2).await;

    let leader = cluster.leader().await;
    let _growth = gateway.open_stream("growing").await;
    let has_waited_long =
        |it: &DeploymentStatus| (6..10).any(|n| it.reason.contains(&format!("for {n}s of 10s")));
    cluster.until("growing", "most of the delay has passed", has_waited_long).await;
    cluster.schedulers[leader].kill();
    let killed = Instant::now();
    cluster.until("growing", "it has grown", |it| it.desired == 2).await;
    // A leader that started the timer afresh would need longer.
    assert!(killed.elapsed() < UP_DELAY, "{:?}", killed.elapsed());

    let after = cluster.deployment("loaded").await;
    assert_eq!((counts(&after), pids(&after)), (vec![1, 2], pids(&before)));
}

#[tokio::test]
async fn changing_how_it_scales_restarts_no_replica() {
    let dev = Dev::start("--cpus 8").await;
    let before = pids(&dev.deploy("m", "scaling: {min: 2}").await);
    let traffic = Traffic::start(&dev.caller().await, "/e/m/", 3).await;
    for scaling in [
        "min: 1, max: 2, utilization: {requestsPerMinute: 60}, predict: true",
        "min: 0, max: 2, concurrency: {upDelay: 5s}, zero: {idle: 1m, cold: reject}",
        "min: 2, adaptive: {late: 1%, wait: 1s}",
        "min: 1, max: 2, schedules: [{min: 2}]",
    ] {
        let after = dev.deploy("m", &format!("scaling: {{{scaling}}}")).await;
        assert_eq!(pids(&after), before, "{scaling}");
        assert!(after.replicas.iter().all(|replica| !replica.outdated), "{scaling}");
    }
    traffic.assert_no_failure().await;
    assert_eq!(pids(&dev.deployment("m").await), before);
}
