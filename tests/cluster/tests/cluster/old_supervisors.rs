//! Supervisors outlive their agents' upgrades.

use std::path::Path;

use berth_supervisor::protocol::{FromAgent, Status, control_socket};
use berth_wire::codec;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};

use crate::harness::{Cluster, is_running};
use crate::metrics::until_why;

/// Stops at a frame that is not of the format that it reads.
async fn translate<T: Serialize + DeserializeOwned>(
    (read_as, mut from): (u8, OwnedReadHalf),
    (write_as, mut to): (u8, OwnedWriteHalf),
) {
    while let Ok(message) = codec::read_in::<T>(read_as, &mut from, codec::REPORT_FRAME).await {
        let _ = to.write_all(&codec::frame_in(write_as, &message)).await;
    }
}

/// Hides the supervisor in `dir` behind a socket that speaks only format 1.
async fn disguise_as_format_1(dir: &Path) {
    let (format, socket) = (berth_model::format::LATEST, dir.join(control_socket(1)));
    let real = dir.join(control_socket(format));
    let (from_real, to_real) = UnixStream::connect(&real).await.unwrap().into_split();
    std::fs::remove_file(real).unwrap();
    let listener = UnixListener::bind(socket).unwrap();
    tokio::spawn(async move {
        let (from_agent, to_agent) = listener.accept().await.unwrap().0.into_split();
        tokio::select! {
            () = translate::<FromAgent>((1, from_agent), (format, to_real)) => {}
            () = translate::<Status>((format, from_real), (1, to_agent)) => {}
        }
    });
}

#[tokio::test]
async fn one_of_format_1_is_adopted_and_stopped_and_why_says_what_it_cannot_do() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let replica = cluster.deploy("m", "").await.replicas.remove(0);
    cluster.agents[0].kill();
    disguise_as_format_1(&cluster.sandbox.path(&format!("a0/replicas/{}", replica.id))).await;
    cluster.berth.sandbox.restart(&mut cluster.agents[0]);

    cluster.deploy("m", "scaling: {max: 2, concurrency: {}}").await;
    until_why(&cluster, "m", "limit holds for each gateway separately").await;
    let scraped = "{metrics: {q: {target: 1, replica: {series: q}}}}";
    let same = cluster.deploy("m", &format!("scaling: {{max: 2, utilization: {scraped}}}")).await;
    until_why(&cluster, "m", "cannot scrape until the replica is replaced").await;
    assert_eq!(same.replicas[0].pid, replica.pid);

    cluster.run("delete m").await.ok();
    assert!(!is_running(replica.pid.unwrap()));
}
