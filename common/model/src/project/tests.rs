use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::spec::{Artifact, Container, Model};

fn path(text: &str) -> StoragePath {
    text.parse().unwrap()
}

fn settings() -> ProjectSettings {
    let key = |text: &str| BucketLogin::Key(Secret(text.into()));
    let bucket = |prefix, login, endpoint: Option<&str>| {
        (path(prefix), BucketAccess { login, endpoint: endpoint.map(Into::into), region: None })
    };
    let registry = |host: &str| (host.parse().unwrap(), Secret(host.into()));
    ProjectSettings {
        registries: ["ghcr.io", "index.docker.io", "reg.example:5000"].map(registry).into(),
        buckets: BTreeMap::from([
            bucket("gs://b", key("whole"), None),
            bucket("gs://b/team/", key("team"), None),
            bucket("gs://b/team/vm", BucketLogin::HostIdentity, None),
            bucket("s3://b/m", key("minio"), Some("https://minio.example")),
        ]),
        storage_roots: ["gs://b/team", "/data/"].map(path).into(),
        ..ProjectSettings::default()
    }
}

fn at(from: &str) -> Artifact {
    Artifact { from: from.into(), ..Artifact::default() }
}

/// What the artifact would be fetched with, and from which server.
fn lent_for(artifact: Artifact) -> String {
    let mut model = Model { artifacts: [("A".into(), artifact)].into(), ..Model::default() };
    let loan = settings().lend(&mut model);
    let Artifact { credentials, endpoint, .. } = &model.artifacts["A"];
    let key = credentials.as_ref().and_then(|name| loan.credentials.get(name));
    let key = key.map(|key| String::from_utf8(key.0.clone()).unwrap());
    let identity = loan.host_identity.contains("A").then(|| "identity".into());
    [key, identity, endpoint.clone()].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_longest_prefix_of_whole_segments_gives_the_login() {
    for (from, expected) in [
        ("gs://b/other", "whole"),
        ("gs://b/team", "team"),
        ("gs://b/team/m/", "team"),
        ("gs://b/team-2/m", "whole"),
        ("gs://b/team/vm/m", "identity"),
        ("gs://b/team/vmware", "team"),
        ("gs://b2/team", ""),
        ("s3://b/m/1", "minio https://minio.example"),
        ("s3://b/", ""),
        ("https://b/team/m", ""),
    ] {
        assert_eq!(lent_for(at(from)), expected, "{from}");
    }
}

#[test]
fn nothing_is_lent_for_a_server_or_a_secret_that_the_spec_chose() {
    let through = |from, server: &str| Artifact { endpoint: Some(server.into()), ..at(from) };
    for from in ["gs://b/team", "gs://b/team/vm", "s3://b/m"] {
        assert_eq!(lent_for(through(from, "https://other.example")), "https://other.example");
        assert_eq!(lent_for(Artifact { credentials: "own".parse().ok(), ..at(from) }), "");
    }
    assert!(lent_for(through("s3://b/m", "https://minio.example")).starts_with("minio"));
}

#[test]
fn a_spec_that_uses_the_name_of_a_loan_does_not_get_it() {
    let mut model = Model { artifacts: [("A".into(), at("gs://b"))].into(), ..Model::default() };
    let usual = settings().lend(&mut model.clone()).credentials.into_keys().next().unwrap();
    let web = Artifact { credentials: Some(usual.clone()), ..at("https://other.example/file") };
    model.artifacts.insert("B".into(), web);
    let lent = settings().lend(&mut model).credentials;
    assert!(lent.len() == 1 && !lent.contains_key(&usual));
}

#[test]
fn an_image_gets_the_login_of_its_own_registry_only() {
    for (image, expected) in [
        ("ghcr.io/team/m:1", Some("ghcr.io")),
        ("GHCR.io:443/m", Some("ghcr.io")),
        ("vllm/vllm-openai:v1", Some("index.docker.io")),
        ("ubuntu:24.04", Some("index.docker.io")),
        ("reg.example:5000/m", Some("reg.example:5000")),
        ("reg.example/m", None),
        ("ghcr.io.other.example/m", None),
        ("other.example/ghcr.io/m", None),
        ("localhost/m", None),
    ] {
        let container = Some(Container { image: image.into(), ..Container::default() });
        let lent = settings().lend(&mut Model { container, ..Model::default() }).credentials;
        assert_eq!(lent.into_values().next(), expected.map(|it| Secret(it.into())), "{image}");
    }
    for bad in ["https://ghcr.io", "ghcr.io/team", "team", ""] {
        assert!(bad.parse::<Registry>().is_err(), "{bad}");
    }
}

#[test]
fn a_storage_root_holds_only_what_is_under_it() {
    let is_allowed = |text: &str| text.parse().is_ok_and(|it| settings().root_of(&it).is_ok());
    for inside in ["gs://b/team", "gs://b/team/in/a.jsonl", "/data/a", "file:///data/out/"] {
        assert!(is_allowed(inside), "{inside}");
    }
    for outside in ["gs://b", "gs://b/team2", "s3://b/team", "/database", "/data/../etc", "data"] {
        assert!(!is_allowed(outside), "{outside}");
    }
}

#[test]
fn removing_what_is_not_set_is_refused() {
    let remove = |root| settings().changed(&ProjectChange::StorageRoot(path(root), false));
    assert!(remove("gs://b/tean").unwrap_err().to_string().contains("gs://b/tean does not exist"));
    assert_eq!(remove("gs://b/team/").unwrap().storage_roots, [path("/data")].into());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn paths_and_registries_read_back_as_they_are_stored(
        place in "(gs://|s3://|file://|)(/|b|\\.\\.?|é| ){0,6}",
        host in "(localhost|a\\.b\\.?|A\\.|\\[::1\\]|::1|docker\\.io)(:443|:80|)",
    ) {
        if let Ok(place) = place.parse::<StoragePath>() {
            prop_assert!(!place.as_str().split('/').any(|segment| segment == ".."));
            prop_assert_eq!(place.as_str().parse(), Ok(place.clone()));
        }
        if let Ok(host) = host.parse::<Registry>() {
            prop_assert_eq!(host.as_str().parse(), Ok(host.clone()));
        }
    }
}
