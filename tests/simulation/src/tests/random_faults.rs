use std::ops::Range;

use crate::{Happening, Setup, Tally, run_with_faults, sweep};

/// `BERTH_SEEDS` is one seed, or `FIRST..END`.
fn seeds() -> Range<u64> {
    let text = std::env::var("BERTH_SEEDS").unwrap_or("0..200".into());
    let number = |text: &str| text.parse::<u64>().expect("BERTH_SEEDS is like 17 or 0..1000");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// Per hundred runs: about half of what is usual.
const LEAST_ACTIVITY: [(Happening, u64); 29] = [
    (Happening::ScaleToZero, 10),
    (Happening::Wake, 4),
    (Happening::Election, 170),
    (Happening::Compaction, 1500),
    (Happening::CatchUpBySnapshot, 35),
    (Happening::LostWrite, 40),
    (Happening::AcknowledgedWrite, 2000),
    (Happening::UnconfirmedWrite, 10),
    (Happening::ScaleUp, 380),
    (Happening::ScaleDown, 230),
    (Happening::FailedDeploy, 90),
    (Happening::Release, 1200),
    (Happening::SharePlaced, 390),
    (Happening::SlicePlaced, 390),
    (Happening::Setback, 240),
    (Happening::Evacuation, 6),
    (Happening::Adoption, 110),
    (Happening::HostLoss, 4),
    (Happening::Replacement, 10),
    (Happening::HostReturn, 3),
    (Happening::Cordon, 25),
    (Happening::Drain, 25),
    (Happening::Uncordon, 50),
    (Happening::Pause, 25),
    (Happening::Resume, 25),
    (Happening::HandOver, 55),
    (Happening::LeaderRemoval, 25),
    (Happening::FollowerRemoval, 20),
    (Happening::HostRemoval, 40),
];

#[test]
fn every_promise_holds() {
    let results = sweep(seeds(), |seed| {
        run_with_faults(Setup { seed, ..Setup::default() }).map(|world| world.tally().clone())
    });
    assert!(!results.is_empty(), "BERTH_SEEDS names no seed");
    let (mut tally, mut failures) = (Tally::default(), Vec::new());
    for (seed, result) in &results {
        match result {
            Ok(run) => tally.absorb(run),
            Err(violation) => failures.push(format!("BERTH_SEEDS={seed} {violation}")),
        }
    }
    println!("{tally:?}");
    assert!(failures.is_empty(), "{} runs failed:\n{}", failures.len(), failures.join("\n"));
    for (what, per_hundred) in LEAST_ACTIVITY {
        let (count, least) = (tally.count(what), results.len() as u64 / 100 * per_hundred);
        assert!(count >= least, "too little happened: {what:?} {count} times, of {least}");
    }
}

#[test]
fn a_run_replays_from_its_seed() {
    let digest = || {
        let world = run_with_faults(Setup { seed: 2, digest: true, ..Setup::default() });
        world.unwrap().digest().unwrap()
    };
    assert_eq!(digest(), digest());
}
