use berth_model::access::Secret;
use berth_model::command::{Command, Rejection};
use berth_model::ids::{Name, NodeId};
use berth_model::report::{Condition, Life};
use berth_model::spec::Download;
use berth_model::state::Phase;

use super::fleet::{Fleet, key, spec};

pub const PRIVATE: &str = "image: {name: registry.example/m, credentials: {secret: login}}";

pub fn set_login(value: &str) -> Command {
    Command::SetSecret(key("login"), Some(Secret(value.into())))
}

#[test]
fn a_container_needs_an_engine_and_waits_with_the_hosts_own_words() {
    let mut fleet = Fleet::of(&[("a", 0)]);
    fleet.change_host(0, |host| host.engine = Err("dockerd is not running".into()));
    fleet.apply("plain", "");
    fleet.apply("m", "image: m:1");
    assert_eq!(fleet.layout("plain"), [1]);
    assert!(
        fleet
            .pending("m")
            .ends_with("1 host that cannot run containers (h0: dockerd is not running)")
    );
    fleet.change_host(0, |host| host.engine = Ok("Podman".into()));
    fleet.settle();
    assert_eq!(fleet.layout("m"), [1]);
}

#[test]
fn a_host_that_holds_the_downloads_is_preferred_after_spread_and_packing() {
    let mut fleet = Fleet::of(&[("a", 0), ("a", 0), ("a", 0), ("b", 0)]);
    for (host, held) in [(1, &["m:1"][..]), (2, &["m:1", "s3://models/m", "other:1"])] {
        let downloads = held.iter().map(|name| Download::of(name)).collect();
        fleet.host_use.entry(NodeId(host)).or_default().downloads = downloads;
    }
    let model = "image: m:1; artifacts: {WEIGHTS: 's3://models/m'}";
    fleet.apply("m", model);
    assert!(fleet.replicas("m")[0].reason.contains("already holds its image and files"));
    fleet.apply("m", &format!("{model}; scaling: {{min: 2}}"));
    assert_eq!(fleet.layout("m"), [0, 0, 1, 1]);

    fleet.host_use.remove(&NodeId(2));
    fleet.apply("next", "image: m:1; spread: none");
    assert_eq!(fleet.layout("next"), [0, 0, 1, 0]);
}

#[test]
fn a_credential_must_exist_and_a_new_value_reaches_hosts_without_a_restart() {
    let mut fleet = Fleet::of(&[("a", 0), ("a", 0)]);
    let apply =
        Command::Apply { project: Name::default_project(), specs: vec![spec("m", PRIVATE)] };
    assert_eq!(fleet.try_commit(apply), Err(Rejection::NoSuchSecret(key("login"))));
    fleet.commit(set_login("old"));
    fleet.apply("m", PRIVATE);
    let delete = Command::SetSecret(key("login"), None);
    assert_eq!(fleet.try_commit(delete.clone()), Err(Rejection::SecretInUse(key("m"))));

    let (before, sent) =
        (fleet.deployment("m").clone(), fleet.state.assignments(NodeId(0)).unwrap());
    assert_eq!(fleet.try_commit(set_login("new")).unwrap().hosts, [NodeId(0)].into());
    fleet.settle();
    let resent = fleet.state.assignments(NodeId(0)).unwrap();
    assert!(resent.stamp > sent.stamp && *fleet.deployment("m") == before);
    assert!(
        resent.replicas.values().flat_map(|it| it.credentials.values()).eq([&Secret("new".into())])
    );

    fleet.apply("m", "image: public:1");
    fleet.commit(delete);
}

#[test]
fn switching_logging_reaches_hosts_and_restarts_nothing_and_so_does_a_rollback() {
    let mut fleet = Fleet::of(&[("a", 0), ("b", 0)]);
    fleet.apply("m", "");
    let id = fleet.replicas("m")[0].id.clone();
    let mut last = fleet.state.assignments(NodeId(0)).unwrap().stamp;
    let mut newly_told = |fleet: &Fleet| {
        let sent = fleet.state.assignments(NodeId(0)).unwrap();
        assert!(sent.stamp > std::mem::replace(&mut last, sent.stamp));
        sent.replicas[&id].logging
    };
    fleet.apply("m", "logging: false");
    assert!(!newly_told(&fleet));

    fleet.newcomers = Life { condition: Condition::Starting, ..Life::default() };
    fleet.apply("m", "scaling: {min: 2}; deployTimeout: 5s");
    assert!(newly_told(&fleet));
    fleet.run(6);
    assert!(matches!(fleet.deployment("m").phase, Phase::RolledBack(_)) && !newly_told(&fleet));
}
