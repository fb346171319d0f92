//! A run of random faults and commands, followed by healing.

use std::ops::Range;
use std::panic::catch_unwind;

use berth_model::limits::LOST_AFTER;

use crate::clock::Millis;
use crate::network::Weather;
use crate::{Check, Fault, Program, Service, Setup, Violation, World};

const STORM: Millis = 18_000;
const OUTAGE_PERCENT: u32 = 12;
const LULL: Millis = LOST_AFTER.as_millis() as Millis + 1000;
const SECOND_STORM: Millis = 8000;
const BRIEF: Range<Millis> = 0..1500;
const LONG: Range<Millis> = 1500..9000;
const OUTLASTING_A_WINDOW: Range<Millis> = 8000..16_000;

/// Returns the world once it has converged. A panic in the product is a violation too.
pub fn run_with_faults(setup: Setup) -> Result<World, Violation> {
    catch_unwind(|| storm_and_heal(setup)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(Violation::new(Check::Panic, text.unwrap_or_default()))
    })
}

fn storm_and_heal(setup: Setup) -> Result<World, Violation> {
    let schedulers = [1, 3, 5][setup.seed as usize % 3];
    let mut world = World::new(setup, schedulers, 3);
    for service in Service::ALL {
        world.apply_at_random(service, Program::Serves);
        world.demand.insert(service, world.env.random.u32(2..=5));
    }
    // The others keep their load, so any shrinking of theirs is a mistake.
    let mut changing = Service::ALL.to_vec();
    world.env.random.shuffle(&mut changing);
    changing.truncate(world.env.random.usize(2..=changing.len()));
    if world.env.chance(30) {
        let weather = Weather::random(&mut world.env.random);
        world.inject_for(STORM, Fault::Weather(weather));
    }
    storm(&mut world, STORM, &changing)?;
    // A host is lost only under a leader that lasts, so the faults let up for that long.
    if world.env.chance(OUTAGE_PERCENT)
        && let Some(outage) = world.random_outage()
    {
        let span = LULL + world.env.random.u64(..SECOND_STORM);
        world.inject_for(span, outage);
        world.run_for(LULL)?;
        storm(&mut world, SECOND_STORM, &changing)?;
    }
    world.demand.values_mut().for_each(|demand| *demand = 1);
    world.converge()?;
    Ok(world)
}

fn storm(world: &mut World, length: Millis, changing: &[Service]) -> Result<(), Violation> {
    // Some runs are calm enough for whole scaling windows, and others have hardly a quorum.
    let (fault_percent, act_percent) = (world.env.random.u32(7..45), world.env.random.u32(10..50));
    let end = world.env.now + length;
    while world.env.now < end {
        let pause = world.env.random.u64(..400);
        world.run_for(pause)?;
        if world.env.chance(act_percent) {
            // In bursts, so that commands overlap each other and the next fault.
            (0..world.env.random.u32(1..=2)).for_each(|_| world.act_at_random(changing));
            let pause = world.env.random.u64(..40);
            world.run_for(pause)?;
        }
        if world.env.chance(fault_percent)
            && let Some(fault) = world.random_fault()
        {
            let span = match fault {
                Fault::Blindness(_) => OUTLASTING_A_WINDOW,
                _ if world.env.chance(60) => BRIEF,
                _ => LONG,
            };
            let span = world.env.random.u64(span).min(end.saturating_sub(world.env.now));
            world.inject_for(span, fault);
        }
    }
    // Every fault is due to end by now.
    world.run_for(0)
}

/// Calls `run` for every seed, on all cores, and returns the results in order of seed.
pub fn sweep<T: Send>(seeds: Range<u64>, run: impl Fn(u64) -> T + Sync) -> Vec<(u64, T)> {
    let remaining = std::sync::Mutex::new(seeds);
    let next = || remaining.lock().expect("no run holds the lock").next();
    let work = || Vec::from_iter(std::iter::from_fn(next).map(|seed| (seed, run(seed))));
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("runs catch panics")).collect()
    });
    results.sort_by_key(|(seed, _)| *seed);
    results
}
