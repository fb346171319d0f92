//! The path from client to model.

use berth_proxy::body::{self, Body, BoxError};
use bytes::Bytes;
use http_body_util::{BodyExt, Channel, Full};
use nix::sys::signal::Signal;
use tokio::task::JoinSet;

use crate::harness::{Caller, Cluster, Dev, Traffic, until};

#[tokio::test]
async fn the_model_sees_the_rest_of_the_path_and_never_the_token() {
    let dev = Dev::start("").await;
    dev.deploy("m", "").await;
    let log = dev.service.log();
    let plain = log.split("http://").nth(1).and_then(|rest| rest.split(' ').next()).unwrap();
    for caller in [dev.caller().await, Caller::new(plain, None, &dev.env("BERTH_TOKEN").await)] {
        let seen = caller.describe("/p/default/e/m/a%2Fb?x=1").await;
        assert_eq!(seen["target"], "/a%2Fb?x=1");
        let names: Vec<_> = seen["headers"].as_object().unwrap().keys().collect();
        assert_eq!(names, ["host", "x-forwarded-host", "x-forwarded-prefix"]);
        assert_eq!(caller.describe("/e/m").await["target"], "/");
        assert_eq!(caller.get("/p/other/e/m/").await.0, 404);
        // Were the model's mark believed, the gateway would try again for ever.
        assert_eq!(caller.get("/e/m/forge").await, (503, "forged".into()));
    }
}

#[tokio::test]
async fn bodies_stream_both_ways_at_once() {
    let dev = Dev::start("").await;
    dev.deploy("m", "").await;
    let caller = dev.caller().await;
    let (mut upload, body) = Channel::<Bytes, BoxError>::new(1);
    upload.send_data("0".into()).await.unwrap();
    let mut answer =
        caller.send(caller.request("POST", "/e/m/echo", body::boxed(body))).await.into_body();
    // Each chunk is sent only after the one before it has come back.
    for number in 0..5 {
        assert_eq!(Caller::chunk(&mut answer).await, number.to_string());
        upload.send_data((number + 1).to_string().into()).await.unwrap();
    }
    drop(upload);
    assert_eq!(Caller::text(answer).await, "5");
}

#[tokio::test]
async fn a_request_goes_to_the_least_loaded_replica_and_a_leaver_frees_its_slot() {
    let dev = Dev::start("--cpus 2").await;
    dev.deploy("m", "scaling: {min: 2}\nconcurrencyLimit: 2").await;
    let caller = dev.caller().await;
    let replica = async || caller.describe("/e/m/").await["env"]["BERTH_REPLICA"].clone();
    let first = replica().await;
    until("both replicas serve", replica, |other| *other != first).await;
    let mut streams = vec![caller.open_stream("m").await];
    let idle = replica().await;
    for _ in 0..5 {
        assert_eq!(replica().await, idle);
    }
    for _ in 0..3 {
        streams.push(caller.open_stream("m").await);
    }
    streams.pop();
    replica().await;
}

#[tokio::test]
async fn the_concurrency_limit_is_exact_across_gateways_and_refused_bodies_arrive_whole() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let gateways =
        [cluster.add_gateway().await, cluster.add_gateway().await, cluster.caller().await];
    cluster.deploy("m", "concurrencyLimit: 2").await;
    let mut traffic = Vec::new();
    let mut uploads = JoinSet::new();
    for gateway in &gateways {
        traffic.push(Traffic::start(gateway, "/e/m/", 2).await);
        for size in [1, 70_000, 300_000, 3_000_000] {
            let (gateway, sent) = (
                gateway.clone(),
                Bytes::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(size)),
            );
            uploads.spawn(async move {
                let answer = gateway
                    .send(gateway.request(
                        "POST",
                        "/e/m/echo",
                        body::boxed(Full::new(sent.clone())),
                    ))
                    .await;
                assert_eq!(answer.status(), 200);
                assert!(answer.collect().await.unwrap().to_bytes() == sent, "{size} bytes differ");
            });
        }
    }
    uploads.join_all().await;
    for each in traffic {
        each.assert_no_failure().await;
    }
    assert_eq!(gateways[0].describe("/e/m/").await["mostRunning"], 2);
}

#[tokio::test]
async fn a_stopping_gateway_finishes_its_streams() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let gateway = cluster.add_gateway().await;
    cluster.deploy("m", "").await;
    let stream = gateway.open_stream("m").await;
    let health = gateway.send(gateway.request("GET", "/healthz", Body::default())).await;
    assert_eq!(health.status(), 200);
    cluster.gateways[0].send(Signal::SIGTERM);
    until("it refuses connections", async || gateway.connect().await.is_err(), |it| *it).await;
    cluster.sandbox.write("m/finish", "");
    assert_eq!(Caller::text(stream).await, "last\n");
    assert!(cluster.gateways[0].exit().await.success());
}

#[tokio::test]
async fn a_get_with_a_streamed_body_and_split_cookies_arrive_whole() {
    let dev = Dev::start("").await;
    dev.deploy("m", "").await;
    let caller = dev.caller().await;
    let (mut upload, body) = Channel::<Bytes, BoxError>::new(1);
    upload.send_data("hello".into()).await.unwrap();
    drop(upload);
    let mut request = caller.request("GET", "/e/m/echo", body::boxed(body));
    request.headers_mut().insert("transfer-encoding", "chunked".parse().unwrap());
    assert_eq!(Caller::text(caller.send(request).await.into_body()).await, "hello");

    let mut request = caller.request("GET", "/e/m/", Body::default());
    request
        .headers_mut()
        .extend(["a=1", "b=2"].map(|value| (http::header::COOKIE, value.parse().unwrap())));
    assert!(Caller::text(caller.send(request).await.into_body()).await.contains("a=1; b=2"));
}
