//! Each checker must catch a bug that is planted in the drivers, in the ordinary random runs.

use crate::{Bug, Check, Setup, run_with_faults};

fn is_caught(bug: Bug, check: Check) -> bool {
    (0..1000).any(|seed| {
        let result = run_with_faults(Setup { seed, planted: Some((bug, check)), digest: false });
        result.is_err_and(|violation| {
            println!("seed {seed}: {violation}");
            violation.check == check
        })
    })
}

macro_rules! planted {
    ($($name:ident: $bug:ident => $check:ident,)+) => {$(
        #[test]
        fn $name() {
            assert!(is_caught(Bug::$bug, Check::$check));
        }
    )+};
}

planted! {
    acknowledging_before_the_sync_loses_a_change: AcknowledgesBeforeSync => Durability,
    retrying_in_doubt_doubles_a_change: RetriesInDoubt => AtMostOnce,
    confirming_alone_reads_the_past: ConfirmsAlone => Freshness,
    a_garbled_image_forks_the_state: GarblesSerial => Agreement,
    a_lost_ledger_does_not_add_up: LosesLedgers => Ledgers,
    a_revived_template_is_a_leak: RevivesTemplate => Templates,
    assuming_an_exit_uses_a_device_twice: AssumesExit => Usage,
    assuming_an_exit_releases_too_early: AssumesExit => Release,
    unsaved_assignments_revive_a_released_replica: SkipsSavingAssignments => Release,
    zero_for_unknown_shrinks_a_busy_deployment: ReportsUnknownAsZero => Shrinking,
    skipping_the_introduction_never_converges: SkipsIntroduction => Convergence,
}
