use berth_model::spec::Artifact;

use super::server::{Reply, Server, status};
use super::{Host, assert_has, at, tree};
use crate::sources::bucket::Access;

#[tokio::test]
async fn a_prefix_becomes_a_folder() {
    let (host, server) = (Host::new(), Server::start().await);
    for key in ["m/", "m/1/", "m/sub/", "m/__init__.py"] {
        server.put(key, "");
    }
    for key in ["m/config.json", "m/sub/a b+%é#", "m2/other"] {
        server.put(key, key);
    }
    for from in ["s3://b/m", "s3://b/m/", "gs://b/m"] {
        let held = host.fetch(&server.bucket(from)).await;
        assert_eq!(tree(held.path()), ["1/", "__init__.py", "config.json", "sub/", "sub/a b+%é#"]);
        assert_eq!(std::fs::read(held.path().join("config.json")).unwrap(), b"m/config.json");
    }
    assert!(host.fetch(&server.bucket("s3://b")).await.path().join("m2/other").exists());
}

#[tokio::test]
async fn many_files_are_each_read_once() {
    let (host, server) = (Host::new(), Server::start().await);
    for number in 0..100 {
        server.put(&format!("m/{number}"), number.to_string());
    }
    let held = host.fetch(&server.bucket("s3://b/m/")).await;
    let is_right =
        |name: &&String| std::fs::read(held.path().join(name)).unwrap() == name.as_bytes();
    assert_eq!(
        (tree(held.path()).iter().filter(is_right).count(), server.reads().len()),
        (100, 100)
    );
}

#[tokio::test]
async fn keys_that_cannot_be_files_in_the_entry_are_refused() {
    let [long, longer, endless] =
        [256, 1024, 17 << 20].map(|bytes| format!("m/{}", "x".repeat(bytes)));
    for (key, cause) in [
        ("m/../../x", "cannot be used"),
        ("m//x", "cannot be used"),
        ("m/a/b", "both a file and a folder"),
        (&long, "cannot be a file's name"),
        (&longer, "over 1024 bytes"),
        (&endless, "length limit exceeded"),
    ] {
        let (host, server) = (Host::new(), Server::start().await);
        server.put("m/a", "abc");
        server.put(key, "abc");
        assert_has(&host.refusal(&server.bucket("s3://b/m/")).await, cause);
        assert!(host.entries().is_empty());
    }
}

#[tokio::test]
async fn missing_and_refused_are_told_apart() {
    let (host, server) = (Host::new(), Server::start().await);
    server.put("m/w", "abc");
    let missing = host.refusal(&server.bucket("s3://b/x")).await;
    assert_eq!(missing, "cannot fetch s3://b/x: there is no file at this address");
    server.behave(|_| status(403));
    assert_has(&host.refusal(&server.bucket("s3://b/m")).await, "403 Forbidden (Code403)");
    server.behave(|seen| if seen.path == "/b/m" { status(403) } else { Reply::Normal });
    host.fetch(&server.bucket("s3://b/m")).await;
}

#[test]
fn the_hosts_identity_needs_the_flag_and_never_goes_to_a_chosen_endpoint() {
    let usual = at("s3://b/m");
    let chosen = Artifact { endpoint: Some("https://store.example".into()), ..usual.clone() };
    assert!(matches!(Access::choose(&usual, None, true), Access::Host));
    assert!(matches!(Access::choose(&usual, None, false), Access::Anonymous));
    assert!(matches!(Access::choose(&chosen, None, true), Access::Anonymous));
    assert!(matches!(Access::choose(&usual, Some("s"), true), Access::Secret("s")));
}

#[tokio::test]
async fn without_credentials_nothing_is_signed() {
    let (host, server) = (Host::new(), Server::start().await);
    let [_, s3, gs] = server.put_for_each_source("w", "abc");
    tokio::join!(host.fetch(&s3), host.fetch(&gs));
    assert!(server.seen().iter().all(|seen| seen.header("authorization").is_empty()));
}

#[tokio::test]
async fn s3_credentials_are_read_in_their_usual_forms() {
    let (host, server) = (Host::new(), Server::start().await);
    let [_, artifact, _] = server.put_for_each_source("w", "abc");
    for (secret, token, region) in [
        ("ID:s/e+c=\n", "", "us-east-1"),
        (
            "AWS_ACCESS_KEY_ID=ID\r\nAWS_SECRET_ACCESS_KEY=s\r\nAWS_SESSION_TOKEN=t==",
            "t==",
            "us-east-1",
        ),
        (
            "export AWS_ACCESS_KEY_ID=\"ID\"\nexport AWS_SECRET_ACCESS_KEY='s'\nAWS_REGION=r",
            "",
            "r",
        ),
        ("[dev]\naws_access_key_id = ID\n# note\naws_secret_access_key = s\nregion = r", "", "r"),
        (
            "[a]\naws_access_key_id=NO\n[default]\naws_access_key_id=ID\naws_secret_access_key=s",
            "",
            "us-east-1",
        ),
        (
            r#"{"Credentials": {"AccessKeyId": "ID", "SecretAccessKey": "s", "SessionToken": "t"}}"#,
            "t",
            "us-east-1",
        ),
        ("\u{feff}Access key ID,Secret access key\r\nID,s\r\n", "", "us-east-1"),
    ] {
        server.behave(|_| Reply::Normal);
        host.fetch_as("p", &artifact, Some(secret)).await.unwrap();
        let seen = server.seen().remove(0);
        assert_has(seen.header("authorization"), "Credential=ID/");
        assert_has(seen.header("authorization"), &format!("/{region}/s3/"));
        assert_eq!(seen.header("x-amz-security-token"), token);
    }
}

#[tokio::test]
async fn unusable_credentials_are_explained_and_not_shown() {
    let (host, server) = (Host::new(), Server::start().await);
    let [_, s3, gs] = server.put_for_each_source("w", "abc");
    for (artifact, secret, cause) in [
        (&s3, "hunter2", "KEY_ID:SECRET_KEY"),
        (&s3, "", "KEY_ID:SECRET_KEY"),
        (&s3, "I\u{7}D:hunter2", "stray character"),
        (&s3, "[a]\nk=hunter2\n[b]\nk=v", "several profiles"),
        (&gs, "\"hunter2\"", "service account's JSON key"),
    ] {
        let message = host.fetch_as("p", artifact, Some(secret)).await.unwrap_err();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
    assert!(server.seen().is_empty());
}

#[tokio::test]
async fn a_buckets_region_is_found_unless_the_spec_states_another() {
    let (host, server) = (Host::new(), Server::start().await);
    let [_, artifact, _] = server.put_for_each_source("w", "abc");
    server.behave(|seen| match seen.header("authorization").contains("/eu-west-1/") {
        true => Reply::Normal,
        false => Reply::Status(301, "x-amz-bucket-region: eu-west-1".into()),
    });
    host.fetch_as("p", &artifact, Some("ID:s")).await.unwrap();
    let stated = Artifact { region: Some("us-east-2".into()), ..artifact };
    assert_has(&host.fetch_as("p", &stated, Some("ID:s")).await.unwrap_err(), "region: eu-west-1");
}
