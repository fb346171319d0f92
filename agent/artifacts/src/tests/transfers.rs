use std::time::Duration;

use berth_model::ids::Name;
use berth_model::spec::Artifact;
use berth_wire::disk::Record;
use tokio::sync::watch;

use super::server::{Reply, Server, status};
use super::{Host, PIECE, assert_has, content, quick, unrestricted, until};
use crate::Progress;
use crate::entry::Facts;
use crate::tuning::Tuning;

/// Gets two pieces of five onto the disk, and is then cancelled.
async fn interrupt(host: &Host, server: &Server, artifact: &Artifact) {
    server.behave(|seen| if seen.reads_from(2 * PIECE) { Reply::Silence } else { Reply::Normal });
    let has_two = || {
        let saved = host.entries().first().and_then(|entry| Facts::load(entry).unwrap())?;
        (saved.done.len() == 2 && server.reads().len() == 5).then_some(())
    };
    tokio::select! {
        held = host.fetch(artifact) => panic!("{held:?} cannot be complete"),
        () = until(has_two) => {}
    }
    assert!(host.cache.downloads().is_empty() && !host.entries()[0].join("files").exists());
    server.behave(|_| Reply::Normal);
}

#[tokio::test]
async fn files_of_any_size_arrive_whole_from_every_source() {
    let (host, server) = (Host::new(), Server::start().await);
    for size in [0, 1, PIECE - 1, PIECE, PIECE + 1, 20 * PIECE + 7] {
        for artifact in server.put_for_each_source("m/w.bin", content(1, size)) {
            let held = host.fetch(&artifact).await;
            assert!(held.path().ends_with("w.bin"));
            assert!(std::fs::read(held.path()).unwrap() == content(1, size), "{size} {artifact:?}");
        }
    }
}

#[tokio::test]
async fn a_broken_connection_carries_on_from_where_it_broke() {
    let (host, server) = (Host::new(), Server::start().await);
    for artifact in server.put_for_each_source("w", content(1, 2 * PIECE)) {
        server.behave(|_| Reply::CutAfter(PIECE / 10));
        assert!(host.read(&artifact).await == content(1, 2 * PIECE));
        assert_eq!(server.reads().len(), 20);
    }
}

#[tokio::test]
async fn a_stalled_transfer_is_taken_up_again() {
    let tuning = Tuning { stall: Duration::from_millis(300), retries: 10, ..quick() };
    let (host, server) = (Host::with(unrestricted(), tuning), Server::start().await);
    let mut stalls = [Reply::StallAfter(10), Reply::Silence].into_iter();
    server.behave(move |seen| {
        seen.is_read().then(|| stalls.next()).flatten().unwrap_or(Reply::Normal)
    });
    assert!(host.read(&server.put("w", content(1, PIECE))).await == content(1, PIECE));
    assert!(server.reads().len() >= 3);
}

#[tokio::test]
async fn a_restarted_agent_fetches_only_what_is_missing() {
    let server = Server::start().await;
    for artifact in server.put_for_each_source("w", content(1, 5 * PIECE)) {
        let host = Host::new();
        interrupt(&host, &server, &artifact).await;
        let host = host.restart(unrestricted()).await;
        assert!(host.read(&artifact).await == content(1, 5 * PIECE));
        assert!(server.reads().iter().all(|seen| seen.reads_from(2 * PIECE)));
    }
}

#[tokio::test]
async fn pieces_that_were_recorded_but_are_gone_are_fetched_again() {
    let (host, server) = (Host::new(), Server::start().await);
    let artifact = server.put("w", content(1, 5 * PIECE));
    interrupt(&host, &server, &artifact).await;
    std::fs::remove_file(host.entries()[0].join("partial/w")).unwrap();
    assert!(host.read(&artifact).await == content(1, 5 * PIECE));
}

#[tokio::test]
async fn a_part_of_an_old_version_is_never_resumed() {
    let (host, server) = (Host::new(), Server::start().await);
    let artifact = server.put("w", content(1, 5 * PIECE));
    interrupt(&host, &server, &artifact).await;
    server.put("w", content(2, 5 * PIECE));
    assert!(host.read(&artifact).await == content(2, 5 * PIECE));
}

#[tokio::test]
async fn a_source_that_changes_midway_is_fetched_afresh() {
    let server = Server::start().await;
    for (kind, new_size) in [(0, 5 * PIECE), (1, 5 * PIECE), (2, 5 * PIECE), (0, 10), (1, 10)] {
        let host = Host::with(unrestricted(), Tuning { workers: 1, ..quick() });
        let artifacts = server.put_for_each_source("w", content(1, 5 * PIECE));
        let mut new = Some(content(2, new_size));
        server.behave(move |seen| {
            new.take_if(|_| seen.reads_from(3 * PIECE)).map_or(Reply::Normal, Reply::Replaced)
        });
        assert!(host.read(&artifacts[kind]).await == content(2, new_size));
        assert_eq!(host.entries().len(), 1);
    }
}

#[tokio::test]
async fn a_source_that_never_rests_fails() {
    let (host, server) = (Host::new(), Server::start().await);
    server.behave(|_| Reply::Replaced(content(1, 10)));
    assert_has(&host.refusal(&server.put("w", "x")).await, "keeps changing");
    assert!(host.entries().is_empty());
}

#[tokio::test]
async fn an_outage_keeps_what_was_fetched() {
    let host = Host::with(unrestricted(), Tuning { workers: 1, ..quick() });
    let server = Server::start().await;
    let artifact = server.put("w", content(1, 5 * PIECE));
    server.behave(|seen| if seen.reads_from(4 * PIECE) { status(503) } else { Reply::Normal });
    assert_has(&host.refusal(&artifact).await, "answered 503");
    server.behave(|_| Reply::Normal);
    assert!(host.read(&artifact).await == content(1, 5 * PIECE));
    assert_eq!(server.reads().len(), 1);
}

#[tokio::test]
async fn a_stated_checksum_must_match() {
    const OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let (host, server) = (Host::new(), Server::start().await);
    let artifact = Artifact { sha256: Some(OF_ABC.into()), ..server.put("m/w", "abd") };
    assert_has(&host.refusal(&artifact).await, &format!("not the {OF_ABC} in the spec"));
    assert!(host.entries().is_empty());
    server.put("m/w", "abc");
    assert_eq!(host.read(&artifact).await, b"abc");
    let folder = Artifact { sha256: artifact.sha256, ..server.bucket("s3://b/m") };
    assert_has(&host.refusal(&folder).await, "it is a folder");
}

#[tokio::test]
async fn progress_is_told_as_it_is_made() {
    let (host, server) = (Host::new(), Server::start().await);
    let (artifact, project) = (server.put("w", content(1, 3 * PIECE)), Name::default_project());
    server.behave(|seen| if seen.reads_from(PIECE) { Reply::Silence } else { Reply::Normal });
    let (sender, mut told) = watch::channel(Progress::default());
    let at =
        |pieces: usize| Progress { done: (pieces * PIECE) as u64, total: Some(3 * PIECE as u64) };
    tokio::select! {
        held = host.cache.fetch(&project, &artifact, None.into(), sender.clone()) => panic!("{held:?}"),
        _ = told.wait_for(|progress| *progress == at(1)) => {}
    }
    server.behave(|_| Reply::Normal);
    // An agent spawns its fetches.
    let cache = host.cache.clone();
    let fetch =
        tokio::spawn(async move { cache.fetch(&project, &artifact, None.into(), sender).await });
    fetch.await.unwrap().unwrap();
    assert_eq!(*told.borrow(), at(3));
}
