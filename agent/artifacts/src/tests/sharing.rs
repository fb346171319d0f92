use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use berth_model::spec::Download;
use futures_util::future::join_all;

use super::server::{Reply, Server, status};
use super::{Host, PIECE, assert_has, content, quick, unrestricted, until};
use crate::tuning::Tuning;

#[tokio::test]
async fn replicas_that_ask_at_once_share_one_fetch() {
    let (host, server) = (Host::new(), Server::start().await);
    let artifact = server.put("w", content(1, 4 * PIECE));
    let all = join_all((0..8).map(|_| host.fetch(&artifact))).await;
    let for_another = host.fetch_as("other", &artifact, None).await.unwrap();
    assert!(all.iter().all(|held| held.path() == for_another.path()));
    assert_eq!(server.reads().len(), 4);
    assert_eq!(host.cache.downloads(), [Download::of(&artifact.from)].into());
}

#[tokio::test]
async fn a_waiter_takes_over_from_a_cancelled_fetch() {
    let (host, server) = (Host::new(), Server::start().await);
    let artifact = server.put("w", "abc");
    let mut first = Some(Reply::Silence);
    server.behave(move |seen| first.take_if(|_| seen.is_read()).unwrap_or(Reply::Normal));
    let has_seen = |count| {
        until({
            let server = &server;
            move || (server.seen().len() >= count).then_some(())
        })
    };
    let cancelled = async {
        tokio::select! {
            held = host.fetch(&artifact) => panic!("{held:?} cannot be complete"),
            () = has_seen(3) => {}
        }
    };
    let waiter = async {
        has_seen(2).await;
        host.read(&artifact).await
    };
    assert_eq!(tokio::join!(cancelled, waiter).1, b"abc");
}

#[tokio::test]
async fn a_new_version_leaves_the_held_one_alone() {
    let (host, server) = (Host::new(), Server::start().await);
    let artifact = server.put("w", "old");
    let old = host.fetch(&artifact).await;
    server.put("w", "new");
    assert_eq!(host.read(&artifact).await, b"new");
    assert_eq!(fs::read(old.path()).unwrap(), b"old");
}

#[tokio::test]
async fn the_last_copy_stands_in_for_an_unreachable_source_only() {
    let server = Server::start().await;
    for kind in 0..3 {
        let host = Host::new();
        server.behave(|_| Reply::Normal);
        let artifact = &server.put_for_each_source("w", "old")[kind];
        let old = host.fetch(artifact).await;
        // Copies are ordered by the millisecond.
        let then = berth_wire::clock::wall_now();
        until(|| (berth_wire::clock::wall_now() > then).then_some(())).await;
        server.put("w", "new");
        host.fetch(artifact).await;
        drop(old);
        let host = host.restart(unrestricted()).await;

        server.behave(|_| status(503));
        assert_eq!(host.read(artifact).await, b"new");
        assert_eq!(server.seen().len(), 1);
        assert_has(&host.fetch_as("other", artifact, None).await.unwrap_err(), "answered 503");
        for (code, cause) in [(403, "access is refused"), (404, "does not exist")] {
            server.behave(move |_| status(code));
            assert_has(&host.refusal(artifact).await, cause);
        }
    }
}

#[tokio::test]
async fn a_silent_source_is_not_waited_for_when_there_is_a_copy() {
    let (first_answer, stall) = (Duration::from_millis(10), Duration::from_secs(3600));
    let host = Host::with(unrestricted(), Tuning { first_answer, stall, ..quick() });
    let server = Server::start().await;
    let artifact = server.put("w", "abc");
    host.fetch(&artifact).await;
    server.behave(|_| Reply::Silence);
    let read = tokio::time::timeout(Duration::from_secs(60), host.read(&artifact)).await;
    assert_eq!(read.unwrap(), b"abc");
}

#[tokio::test]
async fn a_project_that_may_only_list_gets_nothing_of_anothers() {
    let (host, server) = (Host::new(), Server::start().await);
    server.put("m/w", "private");
    let artifact = server.bucket("s3://b/m/");
    server.behave(|seen| {
        match seen.is_read() && !seen.header("authorization").contains("OWNER/") {
            true => status(403),
            false => Reply::Normal,
        }
    });
    let _held = host.fetch_as("owner", &artifact, Some("OWNER:s")).await.unwrap();
    for secret in [None, Some("LISTER:s")] {
        assert_has(&host.fetch_as("other", &artifact, secret).await.unwrap_err(), "refused");
    }
}

#[tokio::test]
async fn other_users_can_read_an_entry_but_not_find_it() {
    let server = Server::start().await;
    server.put("m/sub/w", "abc");
    let (artifact, hosts) = (server.bucket("s3://b/m"), [Host::new(), Host::new()]);
    let file = hosts[0].fetch(&artifact).await.path().join("sub/w");
    let for_others = file.ancestors().take(7).map(|path| path.metadata().unwrap().mode() & 0o77);
    assert_eq!(for_others.collect::<Vec<_>>(), [0o44, 0o55, 0o55, 0o55, 0o11, 0o11, 0o11]);
    hosts[1].fetch(&artifact).await;
    assert_ne!(hosts[0].entries()[0].file_name(), hosts[1].entries()[0].file_name());
}

#[tokio::test]
async fn files_removed_by_hand_are_fetched_again() {
    let (host, server) = (Host::new(), Server::start().await);
    let artifact = server.put("w", "abc");
    fs::remove_file(host.fetch(&artifact).await.path()).unwrap();
    assert_eq!(host.read(&artifact).await, b"abc");
    fs::remove_dir_all(host.dir.path().join("cache/entries")).unwrap();
    assert_eq!(host.read(&artifact).await, b"abc");
}

#[test]
fn two_agents_cannot_share_a_folder() {
    let host = Host::new();
    let error = crate::Cache::open(&host.dir.path().join("cache"), unrestricted()).err().unwrap();
    assert_has(&format!("{error:#}"), "another agent has it");
}
