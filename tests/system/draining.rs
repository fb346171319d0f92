//! Draining over a network that loses packets.

use std::time::Duration;

use tokio::net::TcpStream;

use crate::cluster_of_hosts;
use crate::harness::{Caller, until};

#[tokio::test]
async fn the_end_of_a_draining_replicas_answer_survives_a_short_partition() {
    let mut cluster = cluster_of_hosts(1, &["a"]).await;
    let gateway = cluster.add_gateway().await;
    let supervisor = cluster.deploy("m", "").await.replicas[0].address.clone().unwrap();
    let stream = gateway.open_stream("m").await;
    cluster.run("delete m --detach").await.ok();
    until("it drains", async || TcpStream::connect(&supervisor).await.is_err(), |it| *it).await;

    let network = cluster.sandbox.network.as_ref().unwrap();
    network.cut(&["a0"], &["g0"]);
    cluster.sandbox.write("m/finish", "");
    // The fault lasts past the gateway's next ping, which a closed socket answers with a reset.
    tokio::time::sleep(Duration::from_secs(6)).await;
    network.mend("g0");
    assert_eq!(Caller::text(stream).await, "last\n");
}
