//! Tokens and certificates.

use berth_model::ids::Address;
use berth_wire::disk::Record;
use berth_wire::identity::Identity;
use berth_wire::protocol::{Hello, Purpose};
use berth_wire::quic::Dialer;

use crate::harness::{Cluster, Dev, assert_has};

#[tokio::test]
async fn every_call_but_the_health_check_needs_a_token() {
    let dev = Dev::start("").await;
    dev.deploy("m", "").await;
    let mut stranger = dev.caller().await;
    stranger.token = "berth-guess".into();
    for path in [
        "/e/m/",
        "/e/unknown/",
        "/api/v1/status",
        "/api/v1/deployments/m",
        "/api/v1/deployments/m/logs",
    ] {
        assert_eq!(stranger.get(path).await.0, 401, "{path}");
    }
    for (method, path) in [("POST", "apply"), ("POST", "join-tokens"), ("DELETE", "deployments/m")]
    {
        let request = stranger.request(method, &format!("/api/v1/{path}"), Default::default());
        assert_eq!(stranger.send(request).await.status(), 401, "{path}");
    }
    assert_eq!(stranger.get("/healthz").await, (200, "ok\n".into()));
}

#[tokio::test]
async fn a_join_token_works_once_for_its_role_and_not_after_it_expires() {
    let cluster = Cluster::start(1, &[]).await;
    let expiring = cluster.run("token join --role agent --ttl 1s").await.ok();
    let issued = std::time::Instant::now();
    let join = async |dir: &str, token: &str| {
        cluster.run(&format!("agent --zone a --data-dir {dir} --join {token}")).await.failed()
    };
    let token = cluster.join_token("agent").await;
    let first =
        cluster.sandbox.start("first", &format!("agent --zone a --data-dir first --join {token}"));
    first.until_logged("joined the cluster").await;
    assert_has(&join("second", &token).await, "unknown, spent or expired");
    assert_has(&join("second", &cluster.join_token("gateway").await).await, "--role agent");
    assert_has(&join("second", &token[..200]).await, "cut short");
    crate::harness::until_true("it has expired", || issued.elapsed().as_secs() >= 1).await;
    assert_has(&join("second", &expiring).await, "unknown, spent or expired");
}

#[tokio::test]
async fn a_certificate_allows_only_its_own_role_in_its_own_cluster() {
    let (cluster, other) = tokio::join!(Cluster::start(1, &["a"]), Cluster::start(1, &["a"]));
    let identity =
        |cluster: &Cluster| Identity::load(&cluster.sandbox.path("a0")).unwrap().unwrap();
    let (agent, foreign) = (identity(&cluster), identity(&other));
    let address = Address::parse(&cluster.scheduler_address(0), 0).unwrap();
    let ask = async |credential, purpose| {
        let dialer = Dialer::new(agent.ca(), credential).unwrap();
        dialer.subscribe(&address, &Hello { epoch: 1, purpose }).await.map(drop)
    };
    assert!(ask(Some(agent.credential()), Purpose::Raft(address.clone())).await.is_err());
    assert!(ask(Some(agent.credential()), Purpose::Routes).await.is_err());
    assert!(ask(agent.supervisor_credential(), Purpose::Assignments).await.is_err());
    assert!(ask(Some(foreign.credential()), Purpose::Assignments).await.is_err());
    assert!(ask(None, Purpose::Assignments).await.is_err());
    ask(Some(agent.credential()), Purpose::Assignments).await.unwrap();
}
