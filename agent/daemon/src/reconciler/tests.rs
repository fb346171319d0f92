use std::collections::BTreeSet;

use berth_model::assignment::Assignment;
use berth_model::hardware::{DeviceId, Gpu};
use berth_model::units::{Cpu, Memory};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const REPLICAS: u64 = 6;
const GPUS: u64 = 3;
const CORES: u64 = 2;

fn id(number: u64) -> ReplicaId {
    format!("r{number}").parse().unwrap()
}

fn gpu(number: u64) -> DeviceId {
    DeviceId(format!("GPU-{}", number % GPUS).into())
}

/// Replicas 0 and 3 want the same GPU, and no three fit the CPUs.
fn booking(number: u64) -> Booking {
    Booking {
        cpu: Cpu::cores(1),
        memory: Memory::gib(1),
        claims: vec![berth_model::hardware::Claim::whole(gpu(number))],
    }
}

fn assignments(revision: u64, numbers: impl IntoIterator<Item = u64>) -> Assignments {
    let assign = |number| {
        (id(number), Assignment::new("p".parse().unwrap(), booking(number), &Template::default()))
    };
    let replicas = numbers.into_iter().map(assign).collect();
    Assignments { stamp: Stamp { epoch: 1, revision }, replicas, ..Assignments::default() }
}

fn inventory() -> Inventory {
    let kind = || "l4".parse().unwrap();
    let card = |uuid| Gpu::new(uuid, kind(), None);
    Inventory {
        zone: "a".parse().unwrap(),
        address: "host".parse().unwrap(),
        cpu: Cpu::cores(CORES),
        memory: Memory::gib(8),
        gpus: (0..GPUS).map(gpu).map(card).collect(),
        simulated: true,
        ports: 1000,
        engine: Ok("Docker".into()),
    }
}

fn started(assigned: Assignments, adopted: &[u64]) -> Reconciler {
    Reconciler::new(inventory(), assigned, adopted.iter().map(|n| (id(*n), booking(*n))))
}

fn launch(number: u64) -> Effect {
    Effect::Launch(id(number), booking(number), Box::default())
}

fn after(reconciler: &mut Reconciler, event: Event) -> Vec<Effect> {
    reconciler.handle(event);
    reconciler.converge(Timestamp(0))
}

fn reported(reconciler: &Reconciler) -> BTreeMap<ReplicaId, ReplicaReport> {
    reconciler.report(HostUse::default(), |_| ReplicaUse::default()).replicas
}

#[test]
fn a_gpu_is_given_again_only_after_its_last_user_has_exited() {
    let mut reconciler = started(assignments(1, [0]), &[0]);
    let replacement = Event::Assigned(assignments(2, [3]));
    assert_eq!(after(&mut reconciler, replacement), [Effect::Drain(id(0))]);
    let waiting = Condition::Waiting("GPU-0 is still in use".into());
    assert_eq!(reported(&reconciler)[&id(3)].life.condition, waiting);
    let exit = Event::Exited(id(0), None);
    assert_eq!(after(&mut reconciler, exit), [Effect::Forget(id(0)), launch(3)]);
}

#[test]
fn an_adopted_replica_is_unknown_until_it_is_heard_from_or_drained() {
    let mut reconciler = started(assignments(1, [0]), &[0, 1]);
    assert_eq!(reconciler.converge(Timestamp(0)), [Effect::Drain(id(1))]);
    assert!(reported(&reconciler).keys().eq([&id(1)]));
    assert!(reconciler.handle(Event::Status(id(0), Life::default())));
    assert!(reported(&reconciler).keys().eq([&id(0), &id(1)]));
}

#[test]
fn silence_and_older_assignments_stop_nothing() {
    let mut reconciler = started(Assignments::default(), &[0]);
    assert_eq!(reconciler.converge(Timestamp(0)), []);
    assert_eq!(after(&mut reconciler, Event::Assigned(assignments(5, [0]))), []);
    assert_eq!(after(&mut reconciler, Event::Assigned(assignments(4, []))), []);
    assert_eq!(reconciler.stamp().revision, 5);
}

#[test]
fn a_failed_launch_is_tried_again_after_a_pause_unless_the_host_is_closing() {
    let mut reconciler = started(assignments(1, [0]), &[]);
    assert_eq!(reconciler.converge(Timestamp(0)), [launch(0)]);
    assert_eq!(after(&mut reconciler, Event::Exited(id(0), Some(Failure::without_log("no")))), []);
    let (mut closing, later) = (reconciler.clone(), Timestamp(0) + RELAUNCH_PAUSE);
    assert_eq!(reconciler.converge(later), [launch(0)]);
    assert_eq!(reported(&reconciler)[&id(0)].life.condition, Condition::Broken);
    closing.handle(Event::Closing);
    assert_eq!(closing.converge(later), []);
}

#[test]
fn an_unknown_field_refuses_only_its_own_replica() {
    let mut assigned = assignments(1, [0, 1]);
    assigned.replicas.get_mut(&id(0)).unwrap().template_json = r#"{"newer": 1}"#.into();
    let mut reconciler = started(assigned, &[]);
    assert_eq!(reconciler.converge(Timestamp(0)), [launch(1)]);
    assert_eq!(reported(&reconciler)[&id(0)].life.condition, Condition::Broken);
}

#[derive(Clone, Debug)]
enum Action {
    Assign(u64, BTreeSet<u64>),
    Status(u64),
    Exit(u64),
    RestartAgent,
}

fn action() -> impl Strategy<Value = Action> {
    let set = prop::collection::btree_set(0..REPLICAS, 0..4);
    prop_oneof![
        3 => (1..30u64, set).prop_map(|(revision, set)| Action::Assign(revision, set)),
        2 => (0..REPLICAS).prop_map(Action::Status),
        4 => (0..REPLICAS).prop_map(Action::Exit),
        1 => Just(Action::RestartAgent),
    ]
}

/// What is really running, kept apart from the reconciler's own records.
#[derive(Default)]
struct Host {
    saved: Assignments,
    alive: BTreeMap<ReplicaId, Booking>,
    draining: BTreeSet<ReplicaId>,
    unheard: BTreeSet<ReplicaId>,
}

impl Host {
    fn has_room_for(&self, booking: &Booking) -> bool {
        let gpu_is_free = self.alive.values().all(|other| other.claims != booking.claims);
        gpu_is_free && (self.alive.len() as u64) < CORES
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Launch(id, booking, _) => {
                assert!(self.saved.replicas.contains_key(&id) && self.has_room_for(&booking));
                self.alive.insert(id, booking);
            }
            Effect::Drain(id) => {
                assert!(!self.saved.replicas.contains_key(&id));
                self.draining.insert(id);
            }
            Effect::Forget(id) => assert!(!self.alive.contains_key(&id)),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn what_fits_runs_the_rest_drains_and_all_of_it_is_reported(
        actions in prop::collection::vec(action(), 1..40),
    ) {
        let (mut host, mut now) = (Host::default(), Timestamp(0));
        let mut reconciler = started(Assignments::default(), &[]);
        for action in actions {
            match action {
                Action::Assign(revision, numbers) => {
                    let heard = assignments(revision, numbers);
                    if heard.stamp > host.saved.stamp {
                        host.saved = heard.clone();
                    }
                    reconciler.handle(Event::Assigned(heard));
                }
                Action::Status(number) => {
                    if host.alive.contains_key(&id(number)) {
                        host.unheard.remove(&id(number));
                        reconciler.handle(Event::Status(id(number), Life::default()));
                    }
                }
                Action::Exit(number) => {
                    host.unheard.remove(&id(number));
                    host.alive.remove(&id(number));
                    host.draining.remove(&id(number));
                    reconciler.handle(Event::Exited(id(number), None));
                }
                Action::RestartAgent => {
                    host.draining.clear();
                    host.unheard = host.alive.keys().cloned().collect();
                    let (saved, launched) = (host.saved.clone(), host.alive.clone());
                    reconciler = Reconciler::new(inventory(), saved, launched);
                }
            }
            now = now + RELAUNCH_PAUSE;
            reconciler.converge(now).into_iter().for_each(|effect| host.carry_out(effect));

            let assigned = &host.saved.replicas;
            let known = assigned.keys().filter(|id| !host.unheard.contains(*id));
            let unwanted = host.alive.keys().filter(|id| !assigned.contains_key(*id));
            let expected: BTreeSet<_> = known.chain(unwanted).collect();
            prop_assert!(reported(&reconciler).keys().eq(expected));
            for id in host.alive.keys() {
                prop_assert!(assigned.contains_key(id) || host.draining.contains(id));
            }
            for (id, Assignment { booking, .. }) in assigned {
                prop_assert!(host.alive.contains_key(id) || !host.has_room_for(booking));
            }
        }
    }
}
