//! Going to zero, and the requests that wake a deployment.

use std::time::{Duration, Instant};

use berth_model::api::DeploymentStatus;
use berth_proxy::body::{self, Body};
use bytes::Bytes;
use http_body_util::Full;
use nix::sys::signal::Signal;

use crate::harness::{
    Berth, Caller, Cluster, Dev, PATIENCE, assert_has, counts, until, until_true,
};

const IDLE: Duration = Duration::from_secs(2);
const NOT_READY: &str =
    "Model is not yet ready for inference. Please wait and then try your request again";

fn spec(cold: &str) -> String {
    format!("scaling: {{min: 0, zero: {{idle: {}s, minUptime: 0s, cold: {cold}}}}}", IDLE.as_secs())
}

async fn deploy_until_zero(berth: &Berth, cold: &str) {
    berth.deploy("m", &spec(cold)).await;
    berth.until_at_zero("m").await;
}

fn has_started_for(seconds: u64) -> impl Fn(&DeploymentStatus) -> bool {
    move |it| it.replicas.first().is_some_and(|replica| replica.age_seconds >= seconds)
}

/// Returns its `Retry-After`.
async fn assert_rejected(caller: &Caller, body: Body) -> u64 {
    let (head, answer) = caller.send(caller.request("POST", "/e/m/", body)).await.into_parts();
    let error: serde_json::Value = serde_json::from_str(&Caller::text(answer).await).unwrap();
    assert_eq!((head.status.as_u16(), error["error"].as_str()), (429, Some(NOT_READY)));
    head.headers["retry-after"].to_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn held_requests_at_two_gateways_cause_one_wake_and_outlast_a_slow_start() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let gateways = [cluster.add_gateway().await, cluster.caller().await];
    deploy_until_zero(&cluster, "hold").await;
    cluster.sandbox.write("m/loading", "");
    let held = gateways.map(|gateway| gateway.post_many(20, "/e/m/echo", "hello".into()));
    cluster.until_waiting("m", 40).await;
    cluster.until("m", "it has loaded for long", has_started_for(2 * IDLE.as_secs())).await;
    cluster.sandbox.remove("m/loading");
    for requests in held {
        assert_eq!(requests.join_all().await, vec![(200, "hello".into()); 20]);
    }
    assert_eq!(counts(&cluster.until_at_zero("m").await), [1, 0, 1, 0]);
}

#[tokio::test]
async fn rejected_requests_cause_one_wake_and_learn_when_to_return() {
    let dev = Dev::start("").await;
    dev.sandbox.write("m/loading", "");
    dev.try_apply(&dev.sandbox.spec("m", &spec("reject")), "--detach").await.ok();
    dev.until("m", "its start is slow", has_started_for(3)).await;
    dev.sandbox.remove("m/loading");
    let startup = dev.until_at_zero("m").await.startup_seconds.unwrap();
    assert!(startup >= 3.0, "{startup}");

    dev.sandbox.write("m/loading", "");
    let caller = dev.caller().await;
    let told = assert_rejected(&caller, Body::default()).await;
    assert!((told as f64 - startup).abs() <= 1.0, "{told} s for a start of {startup} s");
    let crowd = caller.post_many(20, "/e/m/", "hello".into()).join_all().await;
    assert!(crowd.iter().all(|(status, _)| *status == 429), "{crowd:?}");
    let upload = body::boxed(Full::new(Bytes::from(vec![0; 20 << 20])));
    assert_rejected(&caller, upload).await;
    // Nothing asks for it meanwhile, and yet its idle timer does not run.
    dev.until("m", "it is overdue", has_started_for(told + 1)).await;
    assert_eq!(assert_rejected(&caller, Body::default()).await, 1);

    dev.sandbox.remove("m/loading");
    until("it answers", async || caller.get("/e/m/").await, |(status, _)| *status == 200).await;
    assert_eq!(counts(&dev.until_at_zero("m").await), [1, 0, 1, 0]);
}

#[tokio::test]
async fn a_long_request_keeps_it_up_and_idleness_counts_from_its_end() {
    let dev = Dev::start("").await;
    deploy_until_zero(&dev, "hold").await;
    let stream = dev.caller().await.open_stream("m").await;
    let busy = dev.until("m", "the request is long", has_started_for(3 * IDLE.as_secs())).await;
    assert_eq!(counts(&busy), [1, 0, 1]);
    let ending = Instant::now();
    dev.sandbox.write("m/finish", "");
    assert_eq!(Caller::text(stream).await, "last\n");
    dev.until_at_zero("m").await;
    assert!(ending.elapsed() >= IDLE, "{:?}", ending.elapsed());
}

#[tokio::test]
async fn abandoned_cut_and_unauthorized_requests_do_not_keep_it_up() {
    let dev = Dev::start("").await;
    dev.deploy("m", &format!("concurrencyLimit: 1\n{}", spec("hold"))).await;
    let mut caller = dev.caller().await;
    let stream = caller.open_stream("m").await;
    let waiting = [0, 100, 200_000].map(|size| caller.post_many(2, "/e/m/", vec![0; size].into()));
    dev.until_waiting("m", 6).await;
    drop(waiting);
    dev.until_waiting("m", 0).await;
    drop(stream);

    caller.token = "wrong".into();
    let after_a_stranger = async || {
        assert_eq!(caller.get("/e/m/").await.0, 401);
        dev.deployment("m").await
    };
    until("it is at zero", after_a_stranger, |it| it.desired == 0).await;
}

#[tokio::test]
async fn a_request_that_waits_for_the_last_replica_is_held_or_rejected_and_wakes_it() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let gateway = cluster.add_gateway().await;
    for cold in ["hold", "reject"] {
        cluster.deploy(cold, &spec(cold).replace("minUptime: 0s", "minUptime: 1h")).await;
    }
    let last = cluster.deployment("reject").await.replicas.remove(0).id;
    let saved = || std::fs::read(cluster.sandbox.path("g0/routes")).unwrap_or_default();
    until_true("routes are saved", || String::from_utf8_lossy(&saved()).contains(last.as_str()))
        .await;
    cluster.gateways[0].kill();
    for cold in ["hold", "reject"] {
        cluster.deploy(cold, &spec(cold)).await;
    }
    for cold in ["hold", "reject"] {
        cluster.until_at_zero(cold).await;
    }

    // It comes back with routes to replicas that have gone, and at first hears of no others.
    cluster.schedulers[0].send(Signal::SIGSTOP);
    cluster.berth.sandbox.restart(&mut cluster.gateways[0]);
    cluster.gateways[0].until_logged("serving").await;
    let [held, rejected] =
        ["/e/hold/echo", "/e/reject/echo"].map(|path| gateway.post_many(1, path, "hello".into()));
    cluster.gateways[0].until_logged("cannot reach replica").await;
    cluster.schedulers[0].send(Signal::SIGCONT);
    assert_eq!(held.join_all().await, [(200, "hello".into())]);
    assert_eq!(rejected.join_all().await[0].0, 429);
    cluster.until("reject", "it has woken", |it| counts(it).starts_with(&[1, 0, 1])).await;
}

#[tokio::test]
async fn requests_at_the_moment_of_going_to_zero_are_all_answered() {
    let dev = Dev::start("--cpus 2").await;
    let caller = dev.caller().await;
    dev.deploy("m", &spec("hold")).await;
    for _ in 0..3 {
        // Without pauses, so that they find the replica draining or just gone.
        let look =
            async { while caller.describe("/api/v1/deployments/m").await["desired"] != 0 {} };
        tokio::time::timeout(PATIENCE, look).await.expect("it never went to zero");
        let answers = caller.post_many(4, "/e/m/echo", "hello".into());
        assert_eq!(answers.join_all().await, vec![(200, "hello".into()); 4]);
    }
}

#[tokio::test]
async fn a_held_request_is_told_when_its_deployment_is_deleted() {
    let dev = Dev::start("").await;
    deploy_until_zero(&dev, "hold").await;
    dev.sandbox.write("m/loading", "");
    let held = dev.caller().await.post_many(2, "/e/m/", Bytes::new());
    dev.until_waiting("m", 2).await;
    dev.run("delete m").await.ok();
    for (status, text) in held.join_all().await {
        assert_eq!(status, 503);
        assert_has(str::from_utf8(&text).unwrap(), "undeployed or deleted");
    }
}
