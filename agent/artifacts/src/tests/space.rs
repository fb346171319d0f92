use std::fs;

use berth_model::units::{Memory, Timestamp};

use super::server::{Reply, Server};
use super::{Host, assert_has, content, quick, unrestricted};
use crate::Rules;
use crate::room::{Disk, MAX_ENTRIES, Shortage, Usage, evictions};

const HOUR: u64 = 3_600_000;
const NOW: Timestamp = Timestamp(100 * HOUR);
const ROOMY: Disk = Disk { size: 2000, free: 2000 };

fn of_250_bytes() -> Rules {
    Rules { capacity: Some(Memory(250)), ..unrestricted() }
}

fn complete(bytes: u64, hour: u64) -> Usage {
    Usage { bytes, present: bytes, complete: true, held: false, used: Timestamp(hour * HOUR) }
}

fn new(bytes: u64) -> Usage {
    Usage { bytes, ..Usage::default() }
}

#[test]
fn the_least_recently_used_go_first_and_no_more_than_must() {
    let others = [complete(300, 3), complete(300, 2), Usage { held: true, ..complete(300, 1) }];
    assert_eq!(evictions(new(100), &others, None, ROOMY, NOW), Ok(vec![]));
    assert_eq!(evictions(new(101), &others, None, ROOMY, NOW), Ok(vec![1]));
    assert_eq!(evictions(new(700), &others, None, ROOMY, NOW), Ok(vec![1, 0]));
}

#[test]
fn the_disk_keeps_a_reserve_and_room_for_fetches_under_way() {
    let under_way = Usage { bytes: 300, present: 100, held: true, ..Usage::default() };
    let (others, disk) = ([under_way, complete(50, 1)], Disk { size: 2000, free: 400 });
    assert_eq!(evictions(new(100), &others, None, disk, NOW), Ok(vec![]));
    assert_eq!(evictions(new(150), &others, None, disk, NOW), Ok(vec![1]));
    let [needed, room, reserve] = [151, 150, 100].map(Memory);
    assert_eq!(
        evictions(new(151), &others, None, disk, NOW),
        Err(Shortage::DiskFull { needed, room, reserve })
    );
    let resumed = Usage { present: 400, ..new(500) };
    assert_eq!(evictions(resumed, &others, None, disk, NOW), Ok(vec![]));
}

#[test]
fn partial_downloads_count_and_expire() {
    let partial = |hour| Usage { complete: false, present: 1, ..complete(300, hour) };
    let others = [complete(1, 1), partial(75), partial(77)];
    assert_eq!(evictions(new(1), &others, None, ROOMY, NOW), Ok(vec![1]));
    assert_eq!(evictions(new(701), &others, None, ROOMY, NOW), Ok(vec![1, 0, 2]));
}

#[test]
fn entries_are_bounded_in_number() {
    assert_eq!(evictions(new(1), &[complete(0, 1); MAX_ENTRIES], None, ROOMY, NOW), Ok(vec![0]));
}

#[tokio::test]
async fn held_entries_stay_and_a_full_cache_says_so() {
    let (host, server) = (Host::with(of_250_bytes(), quick()), Server::start().await);
    let [a, b, c] = ["a", "b", "c"].map(|key| server.put(key, content(1, 100)));
    let (first, second) = (host.fetch(&a).await, host.fetch(&b).await);
    assert_has(&host.refusal(&c).await, "the cache is full");
    let released = second.path().to_owned();
    drop(second);
    assert_has(&host.refusal(&server.put("d", content(1, 251))).await, "raise --cache-size");
    assert!(released.exists() && server.reads().len() == 2);
    host.fetch(&c).await;
    assert!(first.path().exists() && !released.exists() && host.entries().len() == 2);
}

#[tokio::test]
async fn a_file_of_unknown_size_stops_at_the_cap() {
    let (host, server) = (Host::with(of_250_bytes(), quick()), Server::start().await);
    server.behave(|_| Reply::Chunked);
    assert_has(&host.refusal(&server.put("w", content(1, 251))).await, "raise --cache-size");
    assert!(host.entries().is_empty());
}

#[tokio::test]
async fn an_adopted_replicas_files_are_held_even_if_their_record_is_damaged() {
    let (host, server) = (Host::with(of_250_bytes(), quick()), Server::start().await);
    let [a, b] = ["a", "b"].map(|key| server.put(key, content(1, 200)));
    let path = host.fetch(&a).await.path().to_owned();
    fs::write(host.entries()[0].join("record"), "damaged").unwrap();
    let host = host.restart(of_250_bytes()).await;
    assert!(host.cache.hold(host.dir.path()).is_none());
    let held = host.cache.hold(&path).unwrap();
    assert_has(&host.refusal(&b).await, "the cache is full");
    drop(held);
    host.fetch(&b).await;
    assert!(host.cache.hold(&path).is_none() && !path.exists());
}

#[tokio::test]
async fn a_half_removed_entry_is_cleared_and_strangers_files_are_not() {
    let (host, server) = (Host::new(), Server::start().await);
    let artifact = server.put("w", "abc");
    host.fetch(&artifact).await;
    let entry = host.entries().remove(0);
    let (removed, stranger) = (entry.with_extension("removed"), entry.with_file_name("notes"));
    fs::rename(&entry, &removed).unwrap();
    fs::create_dir(&stranger).unwrap();
    let host = host.restart(unrestricted()).await;
    assert_eq!(host.read(&artifact).await, b"abc");
    assert!(!removed.exists() && stranger.exists());
}
