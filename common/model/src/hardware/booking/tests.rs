use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::hardware::{Mig, Shape, Slicing};

/// An A100 40GB's profiles, as (name, size, starts, most). The first five are the classic ones.
const SHAPES: [(&str, u32, &[u32], u32); 7] = [
    ("1g.5gb", 1, &[0, 1, 2, 3, 4, 5, 6], 7),
    ("2g.10gb", 2, &[0, 2, 4], 3),
    ("3g.20gb", 4, &[0, 4], 2),
    ("4g.20gb", 4, &[0], 1),
    ("7g.40gb", 8, &[0], 1),
    ("1g.10gb", 2, &[0, 2, 4, 6], 4),
    ("1g.5gb+me", 1, &[0, 1, 2, 3, 4, 5, 6], 1),
];

fn card_id(card: usize) -> DeviceId {
    DeviceId(format!("GPU-{card}").into())
}

fn partition_id(start: u32) -> DeviceId {
    DeviceId(format!("MIG-{start}").into())
}

fn slice(shape: usize, start: u32) -> Part {
    let (profile, size, ..) = SHAPES[shape];
    Part::Slice(Slice { profile: profile.parse().unwrap(), start, size })
}

fn partition(shape: usize, start: u32, managed: bool) -> Partition {
    let (uuid, profile) = (partition_id(start), SHAPES[shape].0.parse().unwrap());
    Partition { uuid, profile, start: Some(start), memory: None, managed, fault: None }
}

/// One card that berth manages for each list of partitions.
fn host(shapes: usize, cards: &[&[Partition]]) -> Inventory {
    let shapes = SHAPES[..shapes].iter().map(|(profile, size, starts, most)| Shape {
        profile: profile.parse().unwrap(),
        memory: Memory::gib(1),
        size: *size,
        starts: starts.to_vec(),
        most: *most,
    });
    let geometry = Geometry { compute_slices: 7, shapes: shapes.collect() };
    let gpus = cards.iter().enumerate().map(|(card, partitions)| Gpu {
        slicing: Slicing::Managed(geometry.clone()),
        mig: (!partitions.is_empty())
            .then(|| Mig { compute_slices: 7, partitions: partitions.to_vec() }),
        ..Gpu::new(card_id(card), "a100-40gb".parse().unwrap(), None)
    });
    Inventory {
        zone: "a".parse().unwrap(),
        address: "127.0.0.1".parse().unwrap(),
        cpu: Cpu::cores(8),
        memory: Memory::gib(8),
        gpus: gpus.collect(),
        simulated: true,
        ports: 1,
        engine: Err(String::new()),
    }
}

fn of_first_card(parts: impl IntoIterator<Item = Part>) -> Booking {
    let claims = parts.into_iter().map(|part| Claim { gpu: card_id(0), part });
    Booking { claims: claims.collect(), ..Booking::default() }
}

fn fits(host: &Inventory, part: &Part, held: &[Part]) -> bool {
    of_first_card([part.clone()]).check_fit(host, &of_first_card(held.to_vec())).is_ok()
}

#[test]
fn the_five_classic_a100_profiles_give_19_maximal_layouts() {
    let host = host(5, &[&[]]);
    // Illegal positions are tried too.
    let all: Vec<_> = (0..5).flat_map(|shape| (0..8).map(move |at| slice(shape, at))).collect();
    let (mut seen, mut unexplored, mut maximal) = (BTreeSet::new(), vec![Vec::new()], 0);
    while let Some(layout) = unexplored.pop() {
        let additions: Vec<_> = all.iter().filter(|part| fits(&host, part, &layout)).collect();
        maximal += usize::from(additions.is_empty());
        for part in additions {
            let mut larger = [&layout[..], std::slice::from_ref(part)].concat();
            larger.sort();
            unexplored.extend(seen.insert(larger.clone()).then_some(larger));
        }
    }
    assert_eq!(maximal, 19);
}

#[test]
fn a_faulty_slice_that_is_still_claimed_counts_once() {
    let faulty = Partition { fault: Some("a stranger".into()), ..partition(0, 0, true) };
    let held: Vec<_> = (0..6).map(|start| slice(0, start)).collect();
    assert!(fits(&host(5, &[&[faulty]]), &slice(0, 6), &held));
}

#[test]
fn a_claimed_slice_is_not_booked_again_as_the_operators_partition() {
    let mut host = host(5, &[&[partition(1, 2, false)]]);
    host.gpus[0].slicing = Slicing::NotAllowed;
    let operators = Part::Partition(partition_id(2));
    assert!(fits(&host, &operators, &[slice(1, 4)]) && !fits(&host, &operators, &[slice(1, 2)]));
}

#[test]
fn a_card_that_cannot_be_sliced_now_serves_only_as_it_is() {
    let mut host = host(5, &[&[partition(1, 2, true)]]);
    assert!(fits(&host, &Part::Whole, &[]));
    host.gpus[0].slicing = Slicing::Blocked("reset needed".into());
    let offered = [Part::Whole, slice(1, 0), slice(1, 2)].map(|part| fits(&host, &part, &[]));
    assert_eq!(offered, [false, false, true]);
}

/// Paints every claim onto its card's thousandths and memory slices, where the code under test
/// compares claims in pairs. Card 1 has the operator's `2g.10gb` at 0, and card 2 is faulty.
fn oracle(bookings: &[Booking]) -> bool {
    let claims: Vec<_> = bookings.iter().flat_map(|booking| &booking.claims).collect();
    let is_legal = |card: usize| {
        let (mut thousandths, mut cells, mut counts) = (0, [0; 16], [0; SHAPES.len()]);
        let mut on_operators = 0;
        for claim in claims.iter().filter(|claim| claim.gpu == card_id(card)) {
            match &claim.part {
                _ if card >= 2 => return false,
                Part::Whole => thousandths += 1000,
                Part::Share(share) => thousandths += share.0,
                Part::Partition(uuid) if card == 1 && *uuid == partition_id(0) => on_operators += 1,
                Part::Partition(_) => return false,
                Part::Slice(it) => {
                    let shape = SHAPES.iter().position(|row| row.0 == it.profile.as_str()).unwrap();
                    if !SHAPES[shape].2.contains(&it.start) {
                        return false;
                    }
                    counts[shape] += 1;
                    (it.start..it.start + it.size).for_each(|cell| cells[cell as usize] += 1);
                }
            }
        }
        if card == 1 {
            (cells[0], cells[1], counts[1]) = (cells[0] + 1, cells[1] + 1, counts[1] + 1);
        }
        (thousandths == 0 || (thousandths <= 1000 && cells == [0; 16]))
            && on_operators <= 1
            && cells.iter().all(|users| *users <= 1)
            && counts.iter().zip(SHAPES).all(|(count, shape)| *count <= shape.3)
    };
    (0..4).all(is_legal)
        && bookings.iter().map(|it| it.cpu.0).sum::<u64>() <= 8000
        && bookings.iter().map(|it| it.memory.0).sum::<u64>() <= 8 << 30
}

fn any_booking() -> impl Strategy<Value = Booking> {
    let part = prop_oneof![
        1 => Just(Part::Whole),
        4 => prop::sample::select(&[1, 250, 333, 334, 500, 999][..]).prop_map(|it| Part::Share(Share(it))),
        1 => (0..2u32).prop_map(|start| Part::Partition(partition_id(start))),
        8 => (0..SHAPES.len(), 0..8u32).prop_map(|(shape, start)| slice(shape, start)),
    ];
    let card = prop_oneof![8 => 0..2usize, 1 => 2..4usize];
    let claim = (card, part).prop_map(|(card, part)| Claim { gpu: card_id(card), part });
    (0..3u64, 0..3u64, prop::collection::vec(claim, 1..3)).prop_map(|(cores, gib, claims)| {
        Booking { cpu: Cpu::cores(cores), memory: Memory::gib(gib), claims }
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_booking_fits_exactly_when_the_host_can_serve_all_at_once(
        steps in prop::collection::vec((any_booking(), prop::bool::weighted(0.15)), 1..60),
    ) {
        let mut host = host(SHAPES.len(), &[&[], &[partition(1, 0, false)], &[]]);
        host.gpus[2].fault = Some("lost".into());
        let (mut held, mut taken) = (Vec::<Booking>::new(), Booking::default());
        for (booking, release_first) in steps {
            if release_first && !held.is_empty() {
                taken.remove(&held.remove(0));
            }
            held.push(booking.clone());
            let fits = booking.check_fit(&host, &taken).is_ok();
            prop_assert_eq!(fits, oracle(&held), "{:?}", held);
            if fits { taken.add(&booking) } else { drop(held.pop()) }
        }
        held.iter().for_each(|booking| taken.remove(booking));
        prop_assert_eq!(taken, Booking::default());
    }
}
