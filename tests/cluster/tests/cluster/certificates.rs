//! Renewal, and the operator's own certificate.

use std::time::Duration;

use berth_model::api::Presence;
use berth_model::routes::RouteTable;
use berth_model::units::Timestamp;
use berth_wire::authority::Authority;
use berth_wire::clock::wall_now;
use berth_wire::disk::Record;
use berth_wire::identity::Identity;
use berth_wire::tls::certificate_to_pem;

use crate::harness::{Caller, Cluster, Sandbox, Traffic, assert_has, until};

fn identity(cluster: &Cluster, member: &str) -> Identity {
    Identity::load(&cluster.sandbox.path(member)).unwrap().unwrap()
}

/// Gives a stopped member certificates that were issued `ago`.
fn age(cluster: &Cluster, authority: &Authority, member: &str, ago: Duration) {
    let mut identity = identity(cluster, member);
    let (keys, old) = (identity.keys.public().unwrap(), &mut identity.membership);
    let issued = Timestamp(wall_now().0 - ago.as_millis() as u64);
    old.certificates =
        authority.issue(old.role, &keys, &old.certificates.public_names, issued).unwrap();
    identity.save(&cluster.sandbox.path(member)).unwrap();
}

#[tokio::test]
async fn certificates_renew_under_load() {
    let mut sandbox = Sandbox::new();
    sandbox.env = vec![("BERTH_RENEW_AFTER".into(), "1s".into())];
    let mut cluster = Cluster::start_in(sandbox, 1, &["a"]).await;
    let gateway = cluster.add_gateway().await;
    cluster.deploy("m", "").await;
    let traffic = Traffic::start(&gateway, "/e/m/", 2).await;
    let shown = gateway.certificate().await;
    let since = wall_now();
    for member in ["s0", "a0", "g0"] {
        let issued = async || identity(&cluster, member).membership.certificates.issued;
        until("it has renewed", issued, |issued| *issued > since).await;
    }
    assert_ne!(gateway.certificate().await, shown);
    traffic.assert_no_failure().await;
}

#[tokio::test]
async fn a_cluster_whose_certificates_have_all_expired_recovers_and_restarts_no_model() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let gateway = cluster.add_gateway().await;
    let (state, key) = cluster.export().await;
    let authority = Authority::unseal(&state.sealed_ca_key, &key).unwrap();
    const OVER_A_YEAR: Duration = Duration::from_secs(400 * 24 * 3600);
    cluster.deploy("m", "").await;
    let saved = async || RouteTable::load(&cluster.sandbox.path("g0")).unwrap().unwrap_or_default();
    until("the gateway has saved the route", saved, |table| !table.endpoints.is_empty()).await;

    // With no scheduler to renew it, the supervisor is handed the expired certificate.
    for (member, service) in [("s0", 0), ("a0", 1), ("g0", 2)] {
        [&mut cluster.schedulers, &mut cluster.agents, &mut cluster.gateways][service][0].kill();
        age(&cluster, &authority, member, OVER_A_YEAR);
    }
    let Cluster { schedulers, agents, gateways, berth } = &mut cluster;
    berth.sandbox.restart(&mut agents[0]);
    agents[0].until_logged("cannot renew").await;
    berth.sandbox.restart(&mut gateways[0]);
    berth.sandbox.restart(&mut schedulers[0]);

    cluster.gateways[0].until_logged("renewed the certificate").await;
    gateway.describe("/e/m/").await;
    cluster.until_status("the host reports", |it| it.hosts[0].state == Presence::Ready).await;
    assert_eq!(cluster.until("m", "it is ready", |it| it.ready == 1).await.replicas[0].restarts, 0);
}

#[tokio::test]
async fn a_public_port_shows_the_operators_certificate_and_follows_its_files() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    cluster.deploy("m", "").await;
    let (address, token) = (cluster.scheduler_address(0), cluster.env("BERTH_TOKEN").await);
    let install_new = |sandbox: &Sandbox| {
        let made = rcgen::generate_simple_self_signed([sandbox.ip_of("s0")]).unwrap();
        sandbox.write("cert.pem", &certificate_to_pem(made.cert.der()).replace('\n', "\r\n"));
        sandbox.write(
            "key.pem",
            &pem::encode(&pem::Pem::new("PRIVATE KEY", made.signing_key.serialize_der())),
        );
        Caller::new(&address, Some(made.cert.der()), &token)
    };
    let first = install_new(&cluster.sandbox);
    cluster
        .berth
        .sandbox
        .restart_with(&mut cluster.schedulers[0], "--tls-cert cert.pem --tls-key key.pem");
    assert!(
        !cluster.status().await.hosts.is_empty(),
        "the CLI still gets the cluster's certificate"
    );
    first.describe("/e/m/").await;
    let second = install_new(&cluster.sandbox);
    until("the new one is shown", async || second.connect().await.is_ok(), |it| *it).await;

    let swapped = "gateway --data-dir g --listen 127.0.0.1:0 --tls-cert key.pem --tls-key cert.pem";
    assert_has(&cluster.run(swapped).await.failed(), "there is no PEM certificate");
}
