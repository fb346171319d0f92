use berth_model::units::{Memory, Timestamp};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::listing::{Item, Listing};
use crate::room::{Disk, Usage, evictions};
use crate::sources::aws_keys::AwsKeys;

fn usage() -> impl Strategy<Value = Usage> {
    (0..100u64, 0..100u64, any::<[bool; 2]>(), 0..50u64).prop_map(
        |(bytes, part, [complete, held], used)| {
            let present = if complete { bytes } else { part.min(bytes) };
            Usage { bytes, present, complete, held, used: Timestamp(used) }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn evictions_spare_the_held_and_leave_room(
        wanted in usage(),
        others in vec(usage(), 0..8),
        capacity in 0..600u64,
        free in 0..300u64,
    ) {
        let fits_beside = |kept: Vec<&Usage>| {
            let sum = |bytes: fn(&Usage) -> u64| kept.iter().map(|it| bytes(it)).sum::<u64>();
            let freed = others.iter().map(|it| it.present).sum::<u64>() - sum(|it| it.present);
            let promised = 50 + sum(|it| if it.held { it.bytes - it.present } else { 0 });
            sum(|it| it.bytes) + wanted.bytes <= capacity
                && wanted.bytes - wanted.present <= (free + freed).saturating_sub(promised)
        };
        let disk = Disk { size: 1000, free };
        match evictions(wanted, &others, Some(Memory(capacity)), disk, Timestamp(50)) {
            Ok(evicted) => {
                prop_assert!(evicted.iter().all(|index| !others[*index].held));
                let kept = (0..others.len()).filter(|index| !evicted.contains(index));
                prop_assert!(fits_beside(kept.map(|index| &others[index]).collect()));
            }
            Err(_) => prop_assert!(!fits_beside(others.iter().filter(|it| it.held).collect())),
        }
    }

    #[test]
    fn pieces_cover_a_file_exactly(size in 0..100u64, step in 1..30u64, ranged: bool) {
        let file = Item { size: Some(size), ranged, ..Item::default() };
        let mut reached = None;
        for piece in Listing::of_one("w", file).unwrap().pieces(step) {
            prop_assert_eq!(piece.start, reached.unwrap_or(0));
            reached = piece.end;
        }
        prop_assert_eq!(reached, Some(size));
    }

    #[test]
    fn a_listing_stays_inside_its_entry(path in "(m|/|\\.\\.|\\.|a){0,6}") {
        let file = Item { path: path.clone().into(), ..Item::default() };
        if Listing::new("m", vec![file], Vec::new()).is_ok() {
            prop_assert!(path.starts_with('m') && path.split('/').all(|part| part != ".."));
        }
    }

    #[test]
    fn any_secret_gives_keys_that_fit_a_header_or_a_message(
        text in "(aws_access_key_id=|aws_secret_access_key=|\\[default\\]|[\\[\n:=, \"{}é\u{7}x]){0,12}",
    ) {
        match text.parse::<AwsKeys>() {
            Ok(keys) => prop_assert!(http::HeaderValue::try_from(keys.id).is_ok()),
            Err(failure) => prop_assert!(failure.to_string().starts_with("its secret")),
        }
    }
}
