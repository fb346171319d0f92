use crate::*;

fn assert_capacity(world: &World, expected: f64) {
    let learned = world.advice.as_ref().unwrap().capacity;
    assert!(
        (0.8..1.15).contains(&(learned / expected)),
        "{:?} serves {expected}, not {learned}",
        world.server
    );
}

#[test]
fn capacity_follows_the_service_time_as_it_drifts() {
    let mut world = small_world(30, 1);
    for service in [1.0, 3.0, 0.5] {
        world.service = service;
        world.run(30 * MINUTE, |_| 10.0);
        assert!(world.run(2 * HOUR, |_| 10.0).late_share() < 0.01);
        assert_capacity(&world, 4.0 / service);
    }
}

#[test]
fn capacity_is_that_of_a_full_replica_when_the_server_slows_as_it_fills() {
    for (server, slots, service, capacity) in
        [(Server::Batch(16.0), 32, 4.0, 2.72), (Server::Workers(4), 16, 1.0, 4.0)]
    {
        let mut world = World::new(goal(Some(slots), 30), server, service, 2);
        world.run(HOUR, wave(20.0));
        let totals = world.run(6 * HOUR, wave(20.0));
        assert!(totals.late_share() < 0.01, "{server:?} {totals:?}");
        assert_capacity(&world, capacity);
    }
}

#[test]
fn with_no_concurrency_limit_the_queue_inside_is_found_whatever_utilization_says() {
    for (server, service, capacity, busy_reads) in [
        (Server::Workers(8), 2.0, 4.0, Some(1.0)),
        (Server::Workers(8), 2.0, 4.0, None),
        (Server::Workers(1), 0.3, 3.1, Some(0.1)),
        (Server::Shared, 0.3, 3.1, Some(1.0)),
    ] {
        let mut world = World::new(goal(None, 30), server, service, 3);
        world.busy_reads = busy_reads;
        world.run(HOUR, wave(20.0));
        let totals = world.run(3 * HOUR, wave(20.0));
        assert!(totals.late_share() < 0.02, "{server:?} {totals:?}");
        assert!(totals.mean_replicas() < 1.6 * 20.0 / capacity, "{server:?} {totals:?}");
        assert_capacity(&world, capacity);
    }
}

#[test]
fn requests_that_outlast_minutes_get_replicas_before_the_first_one_ends() {
    let mut world = World::new(goal(Some(2), 30), Server::Workers(2), 600.0, 4);
    world.run(5 * MINUTE, |_| 0.05);
    assert!(world.count() >= 5, "{:?}", world.advice);
    world.run(3 * HOUR, |_| 0.05);
    let totals = world.run(DAY / 2, |_| 0.05);
    assert!(totals.late_share() < 0.02 && totals.mean_replicas() < 30.0, "{totals:?}");
}
