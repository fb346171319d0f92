//! Stories with one fault at a time.

use std::collections::BTreeSet;

use crate::{Fault, Program, Service, Setup, Violation, World};

fn deploy(world: &mut World, service: Service, release: u32, max: u32) -> Result<(), Violation> {
    world.call_and_wait(service.apply(Program::Serves, release, 3, max))?.expect("it is accepted");
    world.converge()
}

fn survive_losing_the_leader(seed: u64) -> Result<World, Violation> {
    let mut world = World::new(Setup { seed, digest: true, ..Setup::default() }, 3, 3);
    world.converge()?;
    deploy(&mut world, Service::OneGpu, 1, 3)?;
    let first_replicas: BTreeSet<_> = world.state().replicas.keys().cloned().collect();
    let zones = world.state().replicas.values().map(|replica| world.state().zone_of(replica));
    assert_eq!(BTreeSet::from_iter(zones).len(), 3);

    let leader = world.leader().expect("it has converged");
    let crash = Fault::Crash(vec![leader]);
    world.inject(&crash);
    deploy(&mut world, Service::Partition, 1, 3)?;
    deploy(&mut world, Service::OneGpu, 2, 3)?;
    assert_ne!(world.leader(), Some(leader));

    world.recover(crash);
    world.converge()?;
    assert_eq!(world.state().replicas.len(), 6);
    assert!(first_replicas.iter().all(|id| !world.state().replicas.contains_key(id)));
    Ok(world)
}

#[test]
fn a_cluster_survives_losing_its_leader_and_replays_from_its_seed() {
    let digest = |seed| survive_losing_the_leader(seed).unwrap().digest().unwrap();
    let first = digest(1);
    assert_eq!(first, digest(1));
    assert_ne!(first, digest(2));
}
