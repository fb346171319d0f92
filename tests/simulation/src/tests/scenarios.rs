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

/// While it hears the agents but not the leader, a scheduler misses the new replicas' load.
#[test]
fn a_scheduler_that_was_behind_does_not_shrink_when_it_takes_over() -> Result<(), Violation> {
    let (mut takeovers, mut seeds) = (0, 0..200);
    // Who wins the election is chance.
    while takeovers < 3 {
        let seed = seeds.next().expect("the laggard takes over now and then");
        let mut world = World::new(Setup { seed, ..Setup::default() }, 3, 3);
        world.converge()?;
        deploy(&mut world, Service::OneGpu, 1, 6)?;
        let leader = world.leader().expect("it has converged");
        let laggard = *world.schedulers.keys().find(|id| **id != leader).expect("there are three");
        world.demand.insert(Service::OneGpu, 6);
        world.inject_for(20_000, Fault::Partition(vec![(leader, laggard)]));
        world.run_for(20_200)?;
        world.inject(&Fault::Crash(vec![leader]));
        world.converge()?;
        takeovers += u32::from(world.leader() == Some(laggard));
    }
    Ok(())
}

/// The agent stalls before any supervisor has answered it, so it knows nothing of their load.
#[test]
fn replicas_that_were_just_adopted_do_not_count_as_idle() -> Result<(), Violation> {
    let mut world = World::new(Setup::default(), 1, 3);
    world.demand.insert(Service::OneGpu, 6);
    deploy(&mut world, Service::OneGpu, 1, 6)?;
    world.run_for(12_000)?;
    let host = *world.hosts.keys().next().expect("there are three");
    let (restart, stall) = (Fault::Crash(vec![host]), Fault::Pause(host));
    for _ in 0..4 {
        world.inject(&restart);
        world.recover(restart.clone());
        world.inject(&stall);
        world.run_for(3000)?;
    }
    world.recover(stall);
    assert_eq!(world.state().deployments[&Service::OneGpu.key()].desired, 6);
    world.converge()
}
