use berth_adaptive::{Fleet, Learner, Second};

use crate::*;

fn trained(seed: u64) -> World {
    let mut world = small_world(120, seed);
    world.run(DAY / 2, rough(20.0));
    world
}

#[test]
fn a_checkpoint_reads_back_the_same_and_tolerates_other_versions() {
    let saved = trained(1).learner.save();
    assert_eq!(Learner::restore(&saved).unwrap().save(), saved);
    let later = saved.replacen('{', r#"{"added":[1],"#, 1);
    assert_eq!(Learner::restore(&later).unwrap().save(), saved);
    assert_eq!(Learner::restore("{}"), Some(Learner::default()));
    for broken in ["", "null", &saved[..saved.len() / 2], r#"{"budget":{"debt":"much"}}"#] {
        assert_eq!(Learner::restore(broken), None);
    }
}

#[test]
fn a_checkpoint_stays_small_after_days_of_surges() {
    let mut world = small_world(30, 2);
    let spike = |second: u64| {
        second % 600 / 30 == fastrand::Rng::with_seed(second / 600).u64(..20)
            && (second / 600).is_multiple_of(4)
    };
    world.run(5 * DAY, |second| if spike(second) { 40.0 } else { 2.0 });
    assert!(world.learner.save().len() < 16_000);
}

#[test]
fn it_carries_on_from_a_checkpoint_that_is_days_old() {
    let (mut restarted, mut unbroken) = (trained(3), trained(3));
    restarted.learner = Learner::restore(&restarted.learner.save()).unwrap();
    restarted.now += 3 * DAY;
    let (restarted, unbroken) =
        (restarted.run(3 * HOUR, rough(20.0)), unbroken.run(3 * HOUR, rough(20.0)));
    assert!(restarted.late_share() < 0.02, "{restarted:?}");
    assert!(
        (restarted.mean_replicas() / unbroken.mean_replicas() - 1.0).abs() < 0.1,
        "{restarted:?} {unbroken:?}"
    );
}

#[test]
fn it_does_not_shrink_on_the_first_readings_after_a_break() {
    let World { mut learner, goal, now, .. } = trained(4);
    let fleet = Fleet { ready: 30, starting: &[] };
    let lull = Second { ready: 30, ..Second::default() };
    let counts: Vec<_> = (0..10 * MINUTE)
        .map(|second| {
            learner.observe(now + HOUR + second, &lull, &goal);
            learner.advise(&fleet, &goal).map_or(30, |advice| advice.replicas)
        })
        .collect();
    assert!(counts[..45].iter().all(|count| *count == 30) && counts[599] < 30, "{counts:?}");
}

#[test]
fn skipped_and_repeated_seconds_change_little() {
    let (mut shaky, mut steady) = (trained(5), trained(5));
    // The clock repeats a second, steps back, and jumps ahead.
    shaky.clock_error = |now| [0, 0, 1, 1, 5, 5, 5, 0][(now / 7 % 8) as usize];
    let (shaky, steady) = (shaky.run(6 * HOUR, rough(20.0)), steady.run(6 * HOUR, rough(20.0)));
    assert!(shaky.late_share() < 0.02, "{shaky:?}");
    assert!(
        (shaky.mean_replicas() / steady.mean_replicas() - 1.0).abs() < 0.05,
        "{shaky:?} {steady:?}"
    );
}
