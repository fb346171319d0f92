//! What the cluster's ports do with callers that are wrong, broken or silent.

use berth_model::assignment::Assignments;
use berth_model::command::{CLUSTER_VERSION, SchedulerRecord};
use berth_model::ids::Address;
use berth_model::report::{HostReport, Life, ReplicaReport};
use berth_wire::codec;
use berth_wire::disk::Record;
use berth_wire::identity::{Credential, Identity};
use berth_wire::protocol::{Answer, Down, Hello, Purpose, Subscription};
use berth_wire::quic::{self, Call, Dialer};
use berth_wire::tls::LiveCertificate;
use tokio::io::AsyncReadExt;

use crate::harness::{Cluster, PATIENCE, assert_has};

fn agent_of(cluster: &Cluster) -> Identity {
    Identity::load(&cluster.sandbox.path("a0")).unwrap().unwrap()
}

fn address_of(cluster: &Cluster) -> Address {
    Address::parse(&cluster.scheduler_address(0), 0).unwrap()
}

fn subscription() -> Subscription {
    Subscription { name: "a0".parse().unwrap(), instance: [0; 32] }
}

async fn call(
    cluster: &Cluster,
    own: Option<Credential>,
    purpose: Purpose,
) -> Result<Call, String> {
    let dialer =
        Dialer::new(agent_of(cluster).ca(), own.map(|own| LiveCertificate::new(own).unwrap()));
    let connection = dialer.unwrap().connect(&address_of(cluster)).await.unwrap();
    match quic::greet(connection, &Hello { epoch: 1, purpose }).await {
        Ok((call, Answer::Welcome)) => Ok(call),
        Ok((_, answer)) => Err(answer.trouble()),
        Err(error) => Err(format!("{error:#}")),
    }
}

#[tokio::test]
async fn a_certificate_allows_only_its_own_role_in_its_own_cluster() {
    let (cluster, other) = tokio::join!(Cluster::start(1, &["a"]), Cluster::start(1, &["a"]));
    let (agent, foreign) = (agent_of(&cluster), agent_of(&other));
    let raft =
        Purpose::Raft(SchedulerRecord { address: address_of(&cluster), version: CLUSTER_VERSION });
    let renew = Purpose::Renew {
        keys: agent.keys.public().unwrap(),
        public_names: Vec::new(),
        signature: vec![1; 70],
    };
    for (own, purpose, expected) in [
        (Some(agent.credential()), raft, "does not allow that"),
        (Some(agent.credential()), Purpose::Routes(subscription()), "does not allow that"),
        (None, Purpose::Assignments(subscription()), "does not allow that"),
        (None, renew, "does not allow that"),
        (agent.supervisor_credential(), Purpose::Assignments(subscription()), "certificate"),
        (Some(foreign.credential()), Purpose::Assignments(subscription()), "UnknownIssuer"),
    ] {
        assert_has(&call(&cluster, own, purpose).await.err().unwrap(), expected);
    }
    let wrong_ca = Dialer::new(foreign.ca(), None).unwrap().connect(&address_of(&cluster)).await;
    assert_has(&wrong_ca.unwrap_err().to_string(), "UnknownIssuer");
}

#[tokio::test]
async fn garbled_oversized_and_cut_off_frames_end_only_their_own_connection() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    cluster.agents[0].kill();
    for (bytes, expected) in [
        (&[0, 0, 0, 2, 255, 255][..], "undecodable data"),
        (&[255; 4], "is over the limit"),
        (&[0, 0, 0, 9, 1], "a frame was cut off"),
    ] {
        let own = Some(agent_of(&cluster).credential());
        let mut call = call(&cluster, own, Purpose::Assignments(subscription())).await.unwrap();
        call.send.write_all(bytes).await.unwrap();
        call.send.finish().unwrap();
        assert_has(&call.connection.closed().await.to_string(), expected);
    }
    cluster.berth.sandbox.restart(&mut cluster.agents[0]);
    cluster.deploy("m", "").await;
}

#[tokio::test]
async fn an_agent_of_format_1_is_heard_and_sent_what_it_can_read() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    cluster.deploy("m", "").await;
    cluster.agents[0].kill();
    let agent = agent_of(&cluster);
    let own = LiveCertificate::new(agent.credential()).unwrap();
    let dialer = Dialer::up_to_format(1, agent.ca(), Some(own)).unwrap();
    let hello = Hello { epoch: 1, purpose: Purpose::Assignments(subscription()) };
    let connection = dialer.connect(&address_of(&cluster)).await.unwrap();
    let (mut call, _) = quic::greet(connection, &hello).await.unwrap();
    let assigned: Assignments = loop {
        let down = codec::read_in(1, &mut call.receive, codec::SMALL_FRAME).await.unwrap();
        if let Down::Update(assigned) = down {
            break assigned;
        }
    };

    let life = Life { restarts: 77, ..Life::default() };
    let replica = ReplicaReport { life, ..ReplicaReport::default() };
    let report = HostReport {
        inventory: cluster.export().await.0.hosts[&agent.id()].inventory.clone(),
        stamp: assigned.stamp,
        usage: Default::default(),
        replicas: assigned.replicas.into_keys().map(|id| (id, replica.clone())).collect(),
        jobs: None,
    };
    call.send.write_all(&codec::frame_in(1, &report)).await.unwrap();
    cluster.until("m", "its report shows", |it| it.replicas[0].restarts == 77).await;
}

#[tokio::test]
async fn silent_callers_are_hung_up_on_and_hold_up_nobody() {
    let cluster = Cluster::start(1, &["a"]).await;
    let dialer = Dialer::new(agent_of(&cluster).ca(), None).unwrap();
    let after_handshake = dialer.connect(&address_of(&cluster)).await.unwrap();
    let mut before_tls =
        tokio::net::TcpStream::connect(cluster.scheduler_address(0)).await.unwrap();
    let after_tls = cluster.caller().await.connect().await.unwrap();
    cluster.deploy("m", "").await;
    let hung_up = async { tokio::join!(after_handshake.closed(), before_tls.read_u8()) };
    assert!(tokio::time::timeout(PATIENCE, hung_up).await.unwrap().1.is_err());
    crate::harness::until_true("the last is closed", || after_tls.is_closed()).await;
}

#[tokio::test]
async fn every_api_error_is_json_and_a_misspelt_option_is_one() {
    let cluster = Cluster::start(1, &[]).await;
    let caller = cluster.caller().await;
    for (path, expected) in
        [("status?projet=x", 400), ("deployments/-", 400), ("apply", 405), ("nothing", 404)]
    {
        let (status, text) = caller.get(&format!("/api/v1/{path}")).await;
        assert_eq!(status, expected, "{text}");
        serde_json::from_str::<berth_model::api::ErrorBody>(&text).unwrap();
    }
}
