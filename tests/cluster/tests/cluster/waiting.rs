//! The bounds on a gateway's queue.

use berth_proxy::body::{self, Body, BoxError};
use bytes::Bytes;
use http_body_util::Channel;
use hyper::body::Incoming;
use tokio::task::JoinSet;

use crate::harness::{Caller, Dev, PATIENCE, assert_has};

/// The stream fills `m`'s only slot, until the file `finish` is written.
async fn saturated() -> (Dev, Caller, Incoming) {
    let dev = Dev::start("--cpus 2").await;
    dev.deploy("m", "concurrencyLimit: 1").await;
    let caller = dev.caller().await;
    let stream = caller.open_stream("m").await;
    (dev, caller, stream)
}

/// Sends them all on one HTTP/2 connection, where another deployment must still be served.
async fn overfill(bodies: impl Iterator<Item = Body>) -> String {
    let (dev, caller, _stream) = saturated().await;
    dev.deploy("other", "").await;
    let mut connection = caller.connect_http2().await;
    let mut post = |name: &str, body| {
        let url = format!("https://gateway/e/{name}/echo");
        connection.send_request(caller.request("POST", &url, body))
    };
    let mut waiting: JoinSet<_> = bodies.map(|body| post("m", body)).collect();
    let first = tokio::time::timeout(PATIENCE, waiting.join_next()).await.expect("all may wait");
    let refusal = first.unwrap().unwrap().unwrap();
    assert_eq!(refusal.status(), 429);
    assert!(refusal.headers()["retry-after"].to_str().unwrap().parse::<u32>().unwrap() >= 1);

    let served = post("other", body::boxed("x".repeat(1 << 20)));
    let served = tokio::time::timeout(PATIENCE, served).await.expect("it is starved").unwrap();
    assert_eq!(Caller::text(served.into_body()).await.len(), 1 << 20);
    waiting.shutdown().await;
    dev.until_waiting("m", 0).await;
    Caller::text(refusal.into_body()).await
}

#[tokio::test]
async fn too_many_waiting_requests_are_refused() {
    let refusal = overfill(std::iter::repeat_with(Body::default).take(2049)).await;
    assert_has(&refusal, "2048 requests are already waiting");
}

#[tokio::test]
async fn waiting_uploads_are_bounded_in_memory_and_starve_nobody() {
    let mut unfinished = Vec::new();
    let upload = |index| {
        let (sender, body) = Channel::<Bytes, BoxError>::new(1);
        unfinished.push(sender);
        // A few fill their windows, which together are larger than a connection's usually is.
        if index < 8 { body::boxed("x".repeat(1 << 20)) } else { body::boxed(body) }
    };
    assert_has(&overfill((0..400).map(upload)).await, "fill their 256 MiB of memory");
}

#[tokio::test]
async fn small_bodies_of_unknown_length_count_at_their_real_size() {
    let (dev, caller, _stream) = saturated().await;
    let (mut connection, mut waiting) = (caller.connect_http2().await, JoinSet::new());
    for batch in 1..=3 {
        for _ in 0..200 {
            let (mut sender, body) = Channel::<Bytes, BoxError>::new(1);
            sender.send_data("hello".into()).await.unwrap();
            let request = caller.request("POST", "https://gateway/e/m/", body::boxed(body));
            waiting.spawn(connection.send_request(request));
        }
        dev.until_waiting("m", batch * 200).await;
    }
}

#[tokio::test]
async fn an_upload_larger_than_the_queue_can_wait_and_others_arrive_whole() {
    let (dev, caller, _stream) = saturated().await;
    let sent = Bytes::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(2_000_000));
    let whole = caller.post_many(2, "/e/m/echo", sent.clone());
    dev.until_waiting("m", 2).await;
    let (mut upload, body) = Channel::<Bytes, BoxError>::new(1);
    upload.send_data(sent.clone()).await.unwrap();
    let mut huge = caller.request("POST", "/e/m/echo", body::boxed(body));
    huge.headers_mut().insert("content-length", (1u64 << 40).into());
    let huge = caller.connect().await.unwrap().send_request(huge);
    dev.until_waiting("m", 3).await;

    dev.sandbox.write("m/finish", "");
    assert!(whole.join_all().await == vec![(200, sent); 2]);
    assert_eq!(tokio::time::timeout(PATIENCE, huge).await.unwrap().unwrap().status(), 200);
}
